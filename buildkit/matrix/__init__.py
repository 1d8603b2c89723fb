"""matrix.yaml -> validated values."""

from buildkit.matrix.model import DEFAULT_REGISTRY, Matrix, json_schema
from buildkit.matrix.read import MatrixFile, load

__all__ = ["DEFAULT_REGISTRY", "Matrix", "MatrixFile", "json_schema", "load"]
