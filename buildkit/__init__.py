"""Build, test and publish Ray and KubeRay operator images for amd64 and arm64."""

__version__ = "0.1.0"
