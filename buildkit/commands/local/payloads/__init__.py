"""Programs that `serve` runs inside the container, with the image's Python."""
