"""A conda environment as its file describes it, whichever tool's file that is."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import InvalidRequirement, Requirement

from buildkit.errors import BadInput
from buildkit.project.conda_environment import CondaEnvironment, ray_extras
from buildkit.project.wanted import Wanted, WantedIndex
from buildkit.util import redact, settings
from buildkit.util.arch import ARCHITECTURES, MACHINE

if TYPE_CHECKING:
    from rattler import MatchSpec

_HARMLESS_OPTIONS = re.compile(r"--(no-cache-dir|upgrade)|-U")


def match_spec(text: str, path: Path) -> "MatchSpec":
    """Parse a conda dependency of the file at `path`."""
    from rattler import MatchSpec  # slow to import
    from rattler.exceptions import InvalidMatchSpecError

    try:
        if "/" not in text.rpartition("::")[2]:
            return MatchSpec(text)
        reason = "a URL or path cannot be locked"
    except InvalidMatchSpecError as error:
        reason = str(error)
    cause = f"{path}: {redact.without_login(text)!r} is not a conda dependency ({reason})."
    raise BadInput(cause, "Name a package of a channel, like 'gdal>=3.8'.")


def name_of(spec: "MatchSpec") -> str:
    """Return the package that a conda dependency asks for."""
    return str(spec.name.normalized)


def for_architectures(lines: Mapping[str, Sequence[str]]) -> list[str]:
    """Join the requirements of each architecture. One that not all of them have gets a marker."""
    joined = []
    for line in dict.fromkeys(line for own in lines.values() for line in own):
        having = [arch for arch, own in lines.items() if line in own]
        requirement, _, marker = map(str.strip, line.partition(" ;" if "://" in line else ";"))
        condition = f"platform_machine == '{MACHINE[having[0]]}'" + (f" and ({marker})" if marker else "")
        joined.append(line if len(having) == len(lines) else f"{requirement} ; {condition}")
    return joined


@dataclass(frozen=True)
class Described:
    """One environment. Its lock is named here, and is not read."""

    conda: CondaEnvironment
    pip: Sequence[tuple[Path, int, str]] = field(default=(), repr=False)
    """The lines of its pip part, each with its file and its number there. The number is 0 if it is not known."""
    indexes: Sequence[WantedIndex] = ()
    """Those that are asked before the default one."""
    name: str = ""
    version: str = ""
    name_in_lock: str = "default"
    holds_project: bool = False
    """Whether its tool also locks the dependencies under [project]."""
    refusals: Sequence[BadInput] = ()
    """What it has that no image can follow. Only `lock` raises these, so that `init` can still write a matrix."""

    @property
    def architectures(self) -> list[str]:
        """Those of ours that it is meant for."""
        return [arch for arch in ARCHITECTURES if arch in self.conda.specs]

    @cached_property
    def specs(self) -> dict[str, list["MatchSpec"]]:
        """Its conda dependencies, for each architecture."""
        return {arch: [match_spec(text, self.conda.path) for text in own] for arch, own in self.conda.specs.items()}

    @property
    def python_bounds(self) -> list[str]:
        """As conda writes them."""
        specs = (spec for own in self.specs.values() for spec in own)
        return list(dict.fromkeys(spec.version for spec in specs if name_of(spec) == "python" and spec.version))

    def allows_python(self, python: str) -> bool:
        """Whether some patch of this Python will do."""
        from rattler import Version, VersionSpec

        bounds = list(map(VersionSpec, self.python_bounds))
        patches = [python] if python.count(".") == 2 else (f"{python}.{patch}" for patch in range(40))
        return any(all(each.matches(Version(patch)) for each in bounds) for patch in patches)

    def _ray(self, specs: Iterable["MatchSpec"]) -> Iterable[str]:
        for spec in specs:
            if (extras := ray_extras(name_of(spec))) is not None:
                bounds = re.sub(r"(^|,)(?=\d)", r"\1==", (spec.version or "").strip("*") and str(spec.version))
                try:
                    yield str(Requirement(f"ray[{','.join(extras)}]{bounds}"))
                except InvalidRequirement:
                    cause = f"{self.conda.path}: Ray comes from its wheel, and pip cannot read the bounds of '{spec}'."
                    raise BadInput(cause, "Write them as one range, like >=2.50,<2.59.") from None

    @property
    def ray(self) -> list[str]:
        """Ray's conda packages, as requirements on its wheel."""
        return for_architectures({arch: list(self._ray(own)) for arch, own in self.specs.items()})

    def add_indexes_to(self, wanted: Wanted) -> None:
        for index in self.indexes:
            name = wanted.add_index(index.url)
            wanted.indexes[name] = WantedIndex(
                wanted.indexes[name].url, (*wanted.indexes[name].packages, *index.packages)
            )

    def add_to(self, wanted: Wanted) -> None:
        """Add its pip part, and Ray."""
        self.add_indexes_to(wanted)
        wanted.named += self.ray
        for path, number, line in self.pip:
            if not _HARMLESS_OPTIONS.fullmatch(line):
                wanted.read_line(line, path, number)

    @cached_property
    def wanted(self) -> Wanted:
        """What it alone asks of pip."""
        self.add_to(found := Wanted())
        return found

    @property
    def requirements(self) -> list[Requirement]:
        """The named packages of its pip part, and Ray."""
        return list(map(Requirement, self.wanted.named))


def replaces_default(main: str, further: Iterable[str]) -> bool:
    """Whether pip, with this main index and these further ones, would never ask the public index."""
    return bool(main) and not any(map(settings.is_public_index, (main, *further)))
