"""What every mapping in the matrix has in common."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator


class Section(BaseModel):
    """A mapping in the matrix."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        """An empty key means its default. Keys that start with `x-` only hold anchors."""
        if not isinstance(data, dict):
            return {} if data is None else data
        return {
            key: value
            for key, value in data.items()
            if not key.startswith("x-") and (value is not None or key not in cls.model_fields)
        }
