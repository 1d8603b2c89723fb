"""Tags as Ray spells them: <version>[-pyXY][-<flavor>][-aarch64]."""

import re
from collections.abc import Iterable, Sequence
from itertools import product

from buildkit.util import arch, versions

AARCH64 = arch.AARCH64
_MOVING = ("latest", "nightly")
_SHORTEST_COMMIT = 4
_USUAL_COMMIT = 7
_REVISED = re.compile(rf"(.+)-r\d+(?:{AARCH64})?")


def python_tag(python: str) -> str:
    """`py312` for 3.12."""
    return "py" + versions.python_minor(python).replace(".", "")


def aliases(all_versions: Iterable[str]) -> dict[str, str]:
    """The moving name that a version also answers to: `latest`, or `nightly`."""
    listed = list(all_versions)
    found = {}
    if finals := {final: version for version in listed if (final := versions.final(version))}:
        found[finals[max(finals)]] = "latest"
    if "nightly" not in listed and (dated := [version for version in listed if versions.is_nightly(version)]):
        found[max(dated)] = "nightly"
    return found


def ray_tags(
    names: Iterable[str], python: str, flavor: str, *, default_python: bool, default_gpu: bool
) -> tuple[str, ...]:
    """Every spelling, the most exact first."""
    pythons = [f"-{python_tag(python)}", *([""] if default_python else [])]
    flavors = [f"-{flavor}", *([""] if flavor == "cpu" else []), *(["-gpu"] if default_gpu else [])]
    return tuple(dict.fromkeys("".join(parts) for parts in product(names, pythons, flavors)))


def is_moving(tag: str, *, of_ray: bool) -> bool:
    """Whether the tag follows new versions. Only Ray's own images spell such a name out, as in `latest-py312`."""
    return (tag.partition("-")[0] if of_ray else tag.removesuffix(AARCH64)) in _MOVING


def revised_name(tag: str) -> str | None:
    """Return `1.4.2` for `1.4.2-r1` or `1.4.2-r1-aarch64`, and None for a tag that has no -rN."""
    found = _REVISED.fullmatch(tag)
    return found[1] if found else None


def names_revision(tag: str, version: str) -> bool:
    """Whether a tag that the user chose would pass for a revision of this version, or of another."""
    name = revised_name(tag)
    return bool(name and tag != version and (name == version or versions.parse(name)))


def names_commit(tag: str, commit: str) -> bool:
    """Whether a tag reads as this commit, as `sha-1a2b3c4` does."""
    words = re.findall(rf"[0-9a-f]{{{_SHORTEST_COMMIT},}}", tag.lower())
    return commit[:_USUAL_COMMIT] in tag.lower() or any(map(commit.startswith, words))


def split(spellings: Sequence[str], architectures: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The plain tags and the -aarch64 tags that an image with these architectures gets."""
    return (
        tuple(spellings) if "amd64" in architectures else (),
        tuple(tag + AARCH64 for tag in spellings) if "arm64" in architectures else (),
    )


def counterpart(tag: str) -> str:
    """The same tag with -aarch64, or without it."""
    return tag.removesuffix(AARCH64) if tag.endswith(AARCH64) else tag + AARCH64


def revised(tag: str, revision: int) -> str:
    """An exact tag with -rN, which stands before -aarch64."""
    plain = tag.removesuffix(AARCH64)
    return f"{plain}-r{revision}{tag.removeprefix(plain)}"
