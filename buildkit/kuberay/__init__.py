"""What KubeRay does with an image, by version."""
