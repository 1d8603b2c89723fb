"""The checks of an image that holds Ray."""
