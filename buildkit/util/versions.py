"""Ray's spellings of a version: 2.61.0, 2.62.0rc1, 2.61.0.57eb44, nightly, nightly.261224.57eb44."""

import re

from packaging.version import InvalidVersion, Version

_NIGHTLY = re.compile(r"nightly(?:\.\d{6}\.(?P<commit>[0-9a-f]{6}))?")
_COMMIT = re.compile(r"(?P<release>\d+\.\d+\.\d+)\.(?P<commit>[0-9a-f]{6})")
# Python's rules would also take a commit of digits alone, and the pre-release v1.7.0-1.
_FINAL = re.compile(r"v\d{1,3}|v?\d+(?:\.\d+){1,3}(?:\.post\d+)?")


def parse(text: str) -> Version | None:
    """None for what is no version."""
    try:
        return Version(text)
    except InvalidVersion:
        return None


def normalize_ray(text: str) -> str:
    """The spelling that tags have."""
    text = text.strip().lower().removeprefix("v")
    if is_nightly(text) or _COMMIT.fullmatch(text):
        return text
    version = parse(text)
    if version is None or version.local or version.epoch or len(version.release) not in (2, 3):
        raise ValueError(f"{text!r} is not a Ray version. Write X.Y.Z, X.Y.Z.sha6, nightly or nightly.YYMMDD.sha6.")
    return f"{version.major}.{version.minor}.{version.micro}" + str(version)[len(version.base_version) :]


def normalize_python(text: str) -> str:
    """`3.11` from 3.11, py311 or python3.11. A patch number is kept."""
    match = re.fullmatch(r"(?:python|py|cp|v)?[ -]?3\.?(\d{1,2})(\.\d{1,2})?", text.strip().lower())
    if not match or int(match[1]) < 9:
        raise ValueError(f"{text!r} is not a Python version from 3.9 on. Write it like 3.12.")
    return f"3.{int(match[1])}{match[2] or ''}"


def python_minor(python: str) -> str:
    """3.12 of 3.12.13."""
    return ".".join(python.split(".")[:2])


def is_nightly(version: str) -> bool:
    """Dated or not."""
    return bool(_NIGHTLY.fullmatch(version))


def commit_of(version: str) -> str | None:
    """The six digits of a commit, if the version has them."""
    match = _COMMIT.fullmatch(version) or _NIGHTLY.fullmatch(version)
    return match["commit"] if match else None


def release_of(version: str) -> str:
    """The version without its commit."""
    match = _COMMIT.fullmatch(version)
    return match["release"] if match else version


def final(version: str) -> Version | None:
    """The version, if it is a final release: the only kind that `latest` may stand for."""
    return parse(version) if _FINAL.fullmatch(version) and not commit_of(version) else None


def is_newer(one: str, other: str) -> bool:
    """False where the two cannot be compared."""
    if is_nightly(one) and is_nightly(other):
        return bool(commit_of(other)) and one[:14] > other[:14]
    left, right = parse(release_of(one)), parse(release_of(other))
    return bool(left and right and left > right)
