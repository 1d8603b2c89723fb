"""The recipe of an image with Ray, with or without an app's project."""
