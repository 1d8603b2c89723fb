"""The name by which lock/ still asks git."""

from buildkit.project.git import ignored_among

__all__ = ["ignored_among"]
