"""What an image's name and labels say about the Ray that it holds."""

import re

from buildkit.images.scanned import ScannedImage
from buildkit.util import versions

_RAY_TAG = re.compile(
    r"(?P<version>\d+\.\d+\.\d+(?:rc\d+)?(?:\.[0-9a-f]{6})?|latest|nightly[\w.]*)(?:-py3(?P<minor>\d+))?(?P<rest>-.+)?"
)


def _tag(scanned: ScannedImage) -> re.Match[str] | None:
    """The tag, if it is spelt as Ray's are and belongs to a Ray image: an application's 1.4.2 is its own version."""
    source = scanned.source
    tag = _RAY_TAG.fullmatch(source.tag or "")
    if tag is None or "io.ray-buildkit.app" in scanned.labels:
        return None
    is_named_ray = source.repository.rpartition("/")[2] in ("ray", "ray-ml", "ray-llm")
    is_labelled_ray = scanned.labels.get("io.ray-buildkit.image", "").startswith("ray-")
    has_ray_suffix = bool(tag["minor"]) and tag["version"].startswith(("2.", "nightly"))
    return tag if is_named_ray or is_labelled_ray or has_ray_suffix else None


def says_ray(scanned: ScannedImage) -> bool:
    """Whether the image holds Ray, or is offered as if it did."""
    return bool(scanned.site or _tag(scanned) or "io.ray.ray-version" in scanned.labels)


def ray_version(scanned: ScannedImage) -> str | None:
    """The version that the matrix or the tag states."""
    tag = _tag(scanned)
    return scanned.source.version or (tag["version"] if tag and tag["version"] != "latest" else None)


def python_version(scanned: ScannedImage) -> str | None:
    """The minor version that the tag states."""
    tag = _tag(scanned)
    return f"3.{tag['minor']}" if tag and tag["minor"] else None


def unclaimed_version(scanned: ScannedImage) -> str | None:
    """A tag that reads as another Ray's version, in a repository whose name does not say Ray."""
    tag = _RAY_TAG.fullmatch(scanned.source.tag or "")
    if tag is None or _tag(scanned) or scanned.ours or not tag["version"].startswith("2."):
        return None
    return tag["version"] if versions.release_of(tag["version"]) != scanned.ray_version else None
