"""A Ray driver. Its files are sent as one text, so they share one namespace."""
