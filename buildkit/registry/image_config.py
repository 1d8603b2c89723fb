"""The types of those fields of an image's config that we read."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from buildkit.errors import Failure
from buildkit.util import files


class _Settings(TypedDict, total=False):
    Labels: dict[str, str] | None
    Env: list[str] | None
    Cmd: list[str] | None
    Entrypoint: list[str] | None
    User: str | None
    WorkingDir: str | None


class _RootFs(TypedDict, total=False):
    diff_ids: list[str] | None


class _Config(TypedDict, total=False):
    config: _Settings | None
    rootfs: _RootFs | None


@cache
def _adapter() -> TypeAdapter[_Config]:
    return TypeAdapter(_Config)


def require_valid(config: Mapping[str, Any], digest: str) -> None:
    """Refuse a config in which one of these fields has the wrong type. A field may be absent or null."""
    try:
        _adapter().validate_python(config, strict=True)
    except ValidationError as error:
        raise Failure(
            f"the image's config {digest} is not valid ({files.first_problem(error)}).",
            "A container runtime would refuse it too. Build the image again with a tool that follows the OCI spec.",
        ) from None
