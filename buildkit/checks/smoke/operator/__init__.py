"""The checks of an operator's image."""
