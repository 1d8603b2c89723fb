"""A small Ray Serve application."""
