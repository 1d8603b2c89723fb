"""The one gateway to Docker."""
