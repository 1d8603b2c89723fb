"""A lock on disk: lock.json, and lists of names, versions and hashes beside it.

The lists are separate files so that a build step depends on its own list alone.
"""

import fnmatch
import hashlib
import json
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Generic, NotRequired, TypeVar

from packaging.utils import canonicalize_name
from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from buildkit.errors import BadInput
from buildkit.lock import conda_list, moves
from buildkit.lock.conda_list import CondaPackage
from buildkit.lock.entries import Entry, parse
from buildkit.util import files
from buildkit.util.arch import ARCHITECTURES, MACHINE
from buildkit.util.redact import without_login

FORMAT = 5
GENERATION = 1
"""Of the recipes. It rises whenever a release gives an unchanged lock another digest; see upgrade.py."""
LOCK = "lock.json"
CONDA = "conda.txt"
CONDA_PACKAGES = "conda-packages.txt"
DEPENDENCIES = "requirements-dependencies.txt"
RAY = "requirements-ray.txt"
EXTRA = "requirements-extra.txt"
SOURCE = "requirements-source.txt"
COMPILED = "requirements-compiled.txt"
PROJECT = "requirements-project.txt"
PYTHON_LISTS = (DEPENDENCIES, RAY, EXTRA, SOURCE, COMPILED, PROJECT)
VENDORED = "requirements-vendored.txt"
"""The wheels that replace Ray's vendored packages. Each origin has the folder `into`, and the version it `replaces`."""
SYSTEM = "system.txt"
APT = "apt.txt"
SIZES = "sizes.txt"
DIRECT = "direct.txt"
MODELS = "models.json"
LISTS = (CONDA, CONDA_PACKAGES, SYSTEM, APT, SIZES, DIRECT, MODELS, VENDORED, *PYTHON_LISTS)
TOOL_LISTS = ("requirements-tools-*.txt", "requirements-source-tools-*.txt")
"""Globs of the lists of what steps and checks need beside the image."""
_CONFLICT = re.compile(rb"^<{7} .*^>{7} ", re.M | re.S)


class BaseInputs(TypedDict):
    """What every lock depends on."""

    base: str


class BaseResolved(TypedDict):
    """What every lock pins."""

    base_digest: str | None
    glibc: str
    revision: NotRequired[Annotated[int, Field(ge=0, strict=True)]]
    revision_of: NotRequired[str]
    """The version that the lock's `revision` counts for. Another version starts again at revision 0."""
    source_consent: NotRequired[str]
    """A hash of the app's source, which a typed `lock --revision` allows to take the version's plain tags."""


@dataclass(frozen=True, order=True)
class SystemPackage:
    """One line of a list of system packages."""

    arch: str
    name: str
    version: str
    sha256: str


Asked = TypeVar("Asked", bound=Mapping[str, Any], covariant=True)
Found = TypeVar("Found", bound=Mapping[str, Any], covariant=True)


@dataclass(frozen=True)
class Lock(Generic[Asked, Found]):
    """One image's pins. Its kind gives the types of both parts, and `typed` holds a file to them."""

    inputs: Asked
    """What was asked for. The lock is current while the matrix asks for the same."""
    resolved: Found
    lists: Mapping[str, str] = field(default_factory=dict)
    generation: int = GENERATION
    """That of the recipes which it was made for."""

    def entries(self, names: Iterable[str] = PYTHON_LISTS) -> list[Entry]:
        """The Python packages of some lists."""
        return [entry for name in names for entry in parse(self.lists.get(name, ""))]

    def pins(self, names: Iterable[str] = PYTHON_LISTS, arch: str | None = None) -> dict[str, str]:
        """Their versions. Where the architectures differ, `arch` says whose."""
        wanted = (each for each in self.entries(names) if arch is None or each.applies_to(MACHINE[arch]))
        return {entry.name: entry.version for entry in wanted if entry.version}

    def tool_lists(self) -> list[str]:
        """The names of the lists of what steps and checks need beside the image."""
        return sorted(name for pattern in TOOL_LISTS for name in fnmatch.filter(self.lists, pattern))

    def _tool_versions(self) -> dict[str, str]:
        found: dict[str, set[str]] = defaultdict(set)
        for entry in self.entries(self.tool_lists()):
            found[entry.name].add(entry.origin.get("commit") or entry.version)
        return {name: " / ".join(sorted(each)) for name, each in found.items() if any(each)}

    def differences(self) -> dict[str, tuple[str, str]]:
        """The packages of which amd64 and arm64 have different versions."""
        one, other = (self.pins(arch=arch) | self.supplied_by_conda(arch) for arch in ARCHITECTURES)
        return {name: (version, other[name]) for name, version in one.items() if other.get(name, version) != version}

    def conda_packages(self, names: Iterable[str] = (CONDA, CONDA_PACKAGES)) -> list[CondaPackage]:
        """Python or Go with its libraries, also for a builder's architecture, and the packages that were asked for."""
        return [package for name in names for package in conda_list.parse(self.lists.get(name, ""))]

    def supplied_by_conda(self, arch: str) -> dict[str, str]:
        """The versions of the Python packages that come from conda."""
        own = (package for package in self.conda_packages([CONDA_PACKAGES]) if package.arch == arch)
        return {name: version for package in own for name, version in package.supplies.items()}

    def system_packages(self) -> list[SystemPackage]:
        """Those that the image adds to its base. None, in a lock that was made without them."""
        return [SystemPackage(*line.split()[:4]) for name in (SYSTEM, APT) for line in self._lines(name)]

    def wheel_sizes(self, arch: str) -> dict[str, int]:
        """The bytes of each package's wheel for one architecture."""
        rows = map(str.split, self._lines(SIZES))
        return {name: int(size) for row_arch, name, size in rows if row_arch == arch}

    def direct(self) -> set[str]:
        """The packages that the matrix or a project names itself, and the projects."""
        return set(self._lines(DIRECT))

    def _lines(self, name: str) -> list[str]:
        return self.lists.get(name, "").splitlines()

    def _native_versions(self) -> dict[str, str]:
        """System and conda packages. One that holds a Python package of another name is listed under both."""
        found: dict[str, dict[str, str]] = defaultdict(dict)
        for package in self.system_packages():
            found[f"apt:{package.name}"][package.arch] = package.version
        own = [each for each in self.conda_packages() if each.arch in self.inputs.get("architectures", ())]
        names = {canonicalize_name(each.name) for each in own}
        for each in own:
            found[f"conda:{each.name}"][each.arch] = f"{each.version} {each.build}"
            for name in each.supplies.keys() - names:
                found[f"conda:{name}"][each.arch] = each.supplies[name]
        return {name: " / ".join(dict.fromkeys(each[arch] for arch in sorted(each))) for name, each in found.items()}

    def _model_versions(self) -> dict[str, str]:
        """Each model's commit, or the hash of its one file."""
        pins = json.loads(self.lists.get(MODELS, "{}"))
        return {
            moves.MODEL + path: pin.get("commit") or f"sha256:{pin['files'][0]['sha256']}" for path, pin in pins.items()
        }

    def _of_vendored(self, version_of: Callable[[Entry], str]) -> dict[str, str]:
        found: dict[str, list[str]] = defaultdict(list)
        for entry in filter(version_of, self.entries([VENDORED])):
            found[moves.VENDORED + entry.name].append(version_of(entry))
        return {name: " / ".join(dict.fromkeys(each)) for name, each in found.items()}

    def replacements(self) -> dict[str, str]:
        """The versions that take the place of Ray's vendored packages."""
        return self._of_vendored(lambda entry: entry.version)

    def shipped_versions(self) -> dict[str, str]:
        """The versions that Ray's wheel has of those."""
        return self._of_vendored(lambda entry: entry.origin["replaces"])

    def versions(self) -> dict[str, str]:
        """Everything that an upgrade can move."""
        tools = {key: self.resolved.get(key) for key in ("python", "go", "commit", "base_digest")}
        pins = self.pins()
        apart = {name: " / ".join(both) for name, both in self.differences().items() if name in pins}
        commits = {
            each.name: f"{each.version} at {each.origin['commit']}" for each in self.entries() if "git" in each.origin
        }
        pinned = self._tool_versions() | {key: value for key, value in tools.items() if value}
        return pinned | self._native_versions() | pins | apart | commits | self._model_versions() | self.replacements()


AnyLock = Lock[Mapping[str, Any], Mapping[str, Any]]


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def write(folder: Path, lock: AnyLock) -> None:
    """The lists go first, so that a lock that was cut short reads as edited."""
    for name, text in lock.lists.items():
        files.write_atomic(folder / name, text)
    hashes = {name: _hash(text) for name, text in lock.lists.items()}
    parts = {"generation": lock.generation, "inputs": lock.inputs, "resolved": lock.resolved, "lists": hashes}
    files.write_json(folder / LOCK, {"format": FORMAT, **parts})
    of_tools = (path.name for pattern in TOOL_LISTS for path in folder.glob(pattern))
    for name in {*LISTS, *of_tools} - lock.lists.keys():
        (folder / name).unlink(missing_ok=True)


def _remedy(folder: Path) -> str:
    """The files of a lock belong together, so they must all come from one commit."""
    return (
        f"Take the whole folder from the branch that has the latest patch, with `git checkout BRANCH -- "
        f"{shlex.quote(str(folder))}`. Then run `ray-buildkit lock`, which keeps those versions and that revision. "
        "Do not delete the lock: a new one loses both."
    )


def _refuse_conflicts(folder: Path) -> None:
    """Refuse a lock that has git's conflict markers in lock.json or in one of its lists."""
    for path in (folder / LOCK, *sorted(folder.glob("*.txt"))):
        if path.is_file() and _CONFLICT.search(path.read_bytes()):
            raise BadInput(f"{path} has a merge conflict.", _remedy(folder))


def _from_earlier_format(document: dict[str, Any]) -> dict[str, Any]:
    """Convert a lock of formats 1 to 4. All of them are of generation 0."""
    inputs = dict(document["inputs"])
    if isinstance(inputs.get("source"), str):  # format 1 may hold the end of a login in the operator's URL
        inputs["source"] = without_login(inputs["source"])
    return {**document, "generation": 0, "inputs": inputs}


def read(folder: Path) -> tuple[AnyLock | None, list[str]]:
    """The lock, and those of its lists that are missing or were edited."""
    _refuse_conflicts(folder)
    if not (folder / LOCK).exists():
        return None, []
    document = files.read_versioned(folder / LOCK, FORMAT, _remedy(folder))
    if not all(isinstance(document.get(key), dict) for key in ("inputs", "resolved", "lists")):
        raise BadInput(f"{folder / LOCK} is not a whole lock.", _remedy(folder))
    if not all(re.fullmatch(r"\w[\w.-]*", name) for name in document["lists"]):
        raise BadInput(f"{folder / LOCK} names a list outside its folder.", _remedy(folder))
    if int(document["format"]) < FORMAT:
        document = _from_earlier_format(document)
    generation = document.get("generation")
    if type(generation) is not int:
        raise BadInput(f"{folder / LOCK} is not a whole lock.", _remedy(folder))
    if generation > GENERATION:
        raise BadInput(f"{folder / LOCK} was made by a newer release of ray-buildkit.", "Upgrade ray-buildkit.")
    present = (name for name in document["lists"] if (folder / name).is_file())
    lists = {name: (folder / name).read_text("utf-8", "replace") for name in present}
    edited = [name for name, digest in document["lists"].items() if _hash(lists.get(name, "")) != digest]
    return Lock(document["inputs"], document["resolved"], lists, generation), edited


def typed(folder: Path, lock: AnyLock, inputs: type, resolved: type) -> AnyLock:
    """Refuse a lock that lacks a key of these types, or has one of another type."""
    try:
        asked, found = _adapter(inputs).validate_python(lock.inputs), _adapter(resolved).validate_python(lock.resolved)
        return replace(lock, inputs=asked, resolved=found)
    except ValidationError as error:
        raise BadInput(
            f"{folder / LOCK} is not a whole lock ({files.first_problem(error)}).", _remedy(folder)
        ) from None


@cache
def _adapter(shape: type) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def revision(folder: Path, version: str | None = None) -> int:
    """The revision of the lock in a folder. It is 0 if there is no lock, or if it counts for another `version`.

    This does not read the lock's lists, but a lock that cannot be read is refused.
    """
    _refuse_conflicts(folder)
    if not (folder / LOCK).exists():
        return 0
    resolved = files.read_versioned(folder / LOCK, FORMAT, _remedy(folder)).get("resolved")
    if not isinstance(resolved, dict) or (version and resolved.get("revision_of", version) != version):
        return 0
    found = resolved.get("revision")
    return found if type(found) is int and found > 0 else 0
