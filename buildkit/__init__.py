"""Build, test and publish Ray and KubeRay operator images for amd64 and arm64. `buildkit.api` is the way in."""

__version__ = "0.3.0"
