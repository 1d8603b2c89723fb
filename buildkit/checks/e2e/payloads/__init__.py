"""Programs that run inside a Ray Pod, on the image's own Python."""
