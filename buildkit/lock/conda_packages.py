"""The conda packages of one image: solved together with its Python for all architectures, and before any wheel."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from rattler import MatchSpec, PackageRecord, RepoDataRecord, Version
from rattler.exceptions import InvalidMatchSpecError, SolverError
from rattler.package import BuildString

from buildkit.errors import BadInput, first_few
from buildkit.lock import conda_activation, conda_contents, conda_list, cuda, files, moves
from buildkit.lock.conda import NO_ICU, UNUSED, Conda, Solution, listing, package_of
from buildkit.lock.conda_contents import PackageContents
from buildkit.lock.conda_list import CondaPackage, name_in
from buildkit.lock.files import BaseResolved
from buildkit.lock.inputs import RayInputs, RayLock
from buildkit.lock.moves import Moves
from buildkit.lock.workspace import Workspace
from buildkit.matrix.plan.images import RayImage
from buildkit.project import readers
from buildkit.project.conda_environment import RAY_PACKAGES, CondaRecord, ray_extras
from buildkit.project.readers.locked import applies
from buildkit.util import tasks, versions
from buildkit.util.arch import ARCHITECTURES, CONDA_SUBDIR, marker_environment
from buildkit.util.redact import without_login

_SAYS_CUDA = ("__cuda", "cuda-version", "cudatoolkit")
_MOST_WISHES = 100


@dataclass(frozen=True)
class CondaLock:
    """The conda half of a lock."""

    python: str
    lists: Mapping[str, str]
    activation: Mapping[str, str | None] = field(default_factory=dict)
    supplied: Mapping[str, Mapping[str, Path]] = field(default_factory=dict)
    """For each architecture, the Python packages that conda supplies, each with a wheel that stands in for it."""


def _name(record: PackageRecord) -> str:
    return record.name.normalized


def _path(record: RepoDataRecord) -> str:
    return f"{record.subdir}/{record.file_name}"


def _python_of(records: Sequence[RepoDataRecord]) -> RepoDataRecord:
    return next(record for record in records if _name(record) == "python")


def _needed_by_python(records: Sequence[RepoDataRecord]) -> list[str]:
    """The packages of the Python layer. Some locks list pip among those that Python depends on."""
    by_name, names = {_name(record): record for record in records}, ["python"]
    for name in names:
        needed = dict.fromkeys(map(name_in, by_name[name].depends))
        names += [each for each in needed if each in by_name and each not in (*names, *UNUSED, "pip")]
    return names


def _overwritten(records: Sequence[RepoDataRecord], contents: Mapping[str, PackageContents]) -> dict[str, list[str]]:
    """For each package, the earlier ones whose files it replaces, or whose links it writes through."""
    owners: dict[str, tuple[str, str]] = {}
    found: dict[str, list[str]] = {}
    paths = {_name(record): contents[_path(record)].paths for record in records}
    for name in map(_name, PackageRecord.sort_topologically(sorted(records, key=_name))):
        own = {re.sub(r"^lib/python3[^/]*/(?=site-packages/)", "", path): each for path, each in paths[name].items()}
        losers = {owners[path][0] for path, each in own.items() if path in owners and owners[path][1] != each}
        folders = {parent for path in {path.rpartition("/")[0] for path in own} for parent in _with_parents(path)}
        found[name] = sorted(losers | {owners[folder][0] for folder in folders & owners.keys()})
        owners |= {path: (name, each) for path, each in own.items()}
    return found


def _with_parents(folder: str) -> list[str]:
    return [folder, *map(str, PurePosixPath(folder).parents)]


class CondaPackages:
    """One image's solving. `old` is the lock to keep pins from."""

    def __init__(
        self, project: Workspace, conda: Conda, image: RayImage, old: RayLock | None, moving: Moves, base: BaseResolved
    ) -> None:
        self._project, self._conda, self._image, self._moves = project, conda, image, moving
        self._glibc, self._base_digest = base["glibc"], base["base_digest"]
        self._old = None if moving.everything else old
        self._reader = readers.of(app) if (app := image.project) else None
        self._environment = image.conda_environment
        self._locked = self._environment.locked if self._environment else None
        self._contents: dict[str, PackageContents] = {}
        self._cuda: str | None = None
        self._limits: list[str] = []
        self._solution: Solution = {}

    def lock(self, inputs: RayInputs, patches: Sequence[str]) -> CondaLock:
        """`patches` are those of the Pythons that the image's nodes should be able to join."""
        self._require_followed()
        if kept := self._kept(inputs):
            return kept
        self._require_movable()
        self._cuda = self._cuda_version()
        self._settle(patches)
        solution = self._solution
        for arch, records in solution.items():
            self._require_usable(arch, records)
        left_out = (*RAY_PACKAGES, *(UNUSED if self._is_python_alone else ()))
        return self._locked_as({arch: [r for r in own if _name(r) not in left_out] for arch, own in solution.items()})

    # What is asked for.

    def _parsed(self, text: str) -> MatchSpec:
        try:
            spec = MatchSpec(text)
        except InvalidMatchSpecError as error:
            cause = f"{self._image.id}: {without_login(text)!r} is not a conda package ({error})."
            raise BadInput(cause, "Write it like gdal or gdal>=3.8.") from None
        if spec.channel:
            self._require_channels([spec.channel.base_url], f"{name_in(spec)} is asked of")
        if "://" in text.rpartition("::")[2] or spec.file_name:
            raise BadInput(f"{self._image.id}: {name_in(spec)} is asked for as a file.", "Give its name and version.")
        return MatchSpec(text.rpartition("::")[2]) if spec.channel else spec

    def _require_channels(self, channels: Sequence[str], said: str) -> None:
        if others := [each for each in channels if each != "nodefaults" and not self._conda.is_own(each)]:
            named = f"channel{'s' if others[1:] else ''} {first_few([*map(without_login, others)], 12)}"
            raise BadInput(
                f"{self._image.id}: {said} the conda {named}. Only conda-forge is followed.",
                "Remove all channels but conda-forge, and take their packages from there or with pip. If one is a "
                "mirror of conda-forge, name it under indexes.conda in the matrix.",
            )

    @cached_property
    def _specs(self) -> dict[str, list[MatchSpec]]:
        """For each architecture, all that the matrix and a project with no lock ask for."""
        own = self._environment.specs if self._environment and self._locked is None else {}
        return {
            arch: [*map(self._parsed, (*own.get(arch, ()), *self._image.contents.conda))]
            for arch in self._image.architectures
        }

    def _require_followed(self) -> None:
        image, environment = self._image, self._environment
        for spec in (each for specs in self._specs.values() for each in specs if name_in(each) in RAY_PACKAGES):
            if not spec.matches(self._rays[name_in(spec)]):
                cause = f"{image.id} has Ray {image.ray_version}, which does not meet the conda package {spec}."
                raise BadInput(cause, "Make the two agree. Ray itself always comes from its wheel.")
        if environment is None:
            return
        if self._locked is None:
            self._require_channels(environment.channels, f"{environment.path} names")
        if Version(needed := environment.system.get("__glibc", "0")) > Version(self._glibc):
            cause = f"{image.id}: {environment.path} requires glibc {needed}, and {image.base} has {self._glibc}."
            raise BadInput(cause, "Choose a newer base.")
        for arch in sorted(set(image.architectures) - set(environment.specs if self._locked is None else self._locked)):
            then = f" and run `{environment.lock_command}`" if environment.lock_file else ""
            raise BadInput(
                f"{image.id}: {environment.lock_file or environment.path} is not for {CONDA_SUBDIR[arch]}.",
                f"Add that to the project's platforms{then}, or leave {arch} out of 'architectures'.",
            )

    def _cuda_version(self) -> str | None:
        """The driver's CUDA that packages may count on. The machine that locks has no say."""
        specs = (spec for own in self._specs.values() for spec in own if name_in(spec) in _SAYS_CUDA)
        if stated := re.search(r"\d+(\.\d+)?", " ".join(spec.version or "" for spec in specs)):
            return stated[0]
        if self._environment and "__cuda" in self._environment.system:
            return self._environment.system["__cuda"]
        if named := re.search(r"\bcu(?:da)?(\d\d)\.?(\d)?\b", self._image.flavor):
            return ".".join(filter(None, named.groups()))
        return cuda.version_in_base(self._project.bases, self._image.base, self._base_digest)

    @property
    def _system(self) -> dict[str, str]:
        own = self._environment.system if self._environment else {}
        system = {"__linux": own.get("__linux"), "__glibc": self._glibc, "__cuda": self._cuda}
        return {name: version for name, version in system.items() if version}

    @property
    def _is_python_alone(self) -> bool:
        """Such an image is made like one that asks nothing of conda, with a trimmed Python and pip from its wheel."""
        specs = (spec for own in self._specs.values() for spec in own if str(spec) != "pip")
        return self._locked is None and all(name_in(spec) in ("python", *RAY_PACKAGES) for spec in specs)

    @cached_property
    def _rays(self) -> dict[str, RepoDataRecord]:
        """Empty packages that stand for Ray's wheel, for the packages that depend on Ray."""
        version = str(versions.parse(versions.release_of(self._image.ray_version)) or "3.0.0.dev0")
        return {name: self._record("noarch", f"{name}-{version}-wheel.conda") for name in RAY_PACKAGES}

    def _record(self, subdir: str, file_name: str, depends: Sequence[str] = (), sha256: str = "") -> RepoDataRecord:
        name, version, build = conda_list.parts_of(file_name)
        digest = bytes.fromhex(sha256) or None
        package = PackageRecord(name, version, BuildString(build), 0, subdir, depends=list(depends), sha256=digest)
        return RepoDataRecord(package, file_name, f"{self._conda.url}{subdir}/{file_name}", self._conda.url)

    def _python_bounds(self, arch: str) -> dict[str, SpecifierSet]:
        """What the matrix and the project allow of each Python package, whether a wheel or conda will supply it."""
        environment, found = marker_environment(arch, self._image.python), dict[str, SpecifierSet]()
        asked = readers.wanted_by(self._project.root, self._image.contents, self._image.project)
        listed = [*map(Requirement, [*asked.named, *asked.constraints])]
        if self._reader:
            pinned = (each for each in self._reader.expected(environment).items() if len(each[1]) == 1)
            listed += [*self._reader.requirements, *(Requirement(f"{name}=={min(own)}") for name, own in pinned)]
        for each in (each for each in listed if applies(each.marker, environment)):
            name = canonicalize_name(each.name)
            found[name] = found.get(name, SpecifierSet()) & each.specifier
        return found

    def _out_of_bounds(self, packages: Sequence[CondaPackage]) -> Iterator[tuple[CondaPackage, str, SpecifierSet]]:
        bounds = {arch: self._python_bounds(arch) for arch in self._image.architectures}
        for package in packages:
            for name, version in package.supplies.items():
                if not (allowed := bounds[package.arch].get(name, SpecifierSet())).contains(version, prereleases=True):
                    yield package, name, allowed

    # The project's own lock.

    @cached_property
    def _pinned(self) -> dict[str, list[RepoDataRecord]]:
        """Its packages, but for Ray's. The channel's record is taken where there is one, since it says more."""
        found = {}
        for arch in self._image.architectures:
            named = {conda_list.parts_of(each.file_name)[0]: each for each in self._own_records(arch)}
            offered = {_path(record): record for record in self._conda.records(list(named), arch)} if named else {}
            own = (each for name, each in named.items() if name not in RAY_PACKAGES)
            found[arch] = [self._as_locked(each, offered.get(f"{each.subdir}/{each.file_name}")) for each in own]
        return found

    def _own_records(self, arch: str) -> Sequence[CondaRecord]:
        return (self._locked or {}).get(arch, ())

    def _as_locked(self, locked: CondaRecord, offered: RepoDataRecord | None) -> RepoDataRecord:
        assert self._environment
        lock_file, path = self._environment.lock_file, f"{locked.subdir}/{locked.file_name}"
        if not locked.channel.endswith("/conda-forge"):  # any mirror will do here, since the hash must match
            self._require_channels([locked.channel], f"{lock_file} takes {locked.file_name} from")
        remedy = f"Check where it comes from. If the channel is right, run `{self._environment.lock_command}`."
        if not re.fullmatch(r"[\w-]+/[\w.-]+-[\w.+!]+-[\w.+]+\.(conda|tar\.bz2)", path, re.ASCII):
            raise BadInput(f"{lock_file} has {path!r}, which is not the name of a conda package.", remedy)
        if offered is None:
            if not re.fullmatch(r"[0-9a-f]{64}", locked.sha256):
                raise BadInput(f"{lock_file} has no SHA-256 of {path}, and the channel does not list it.", remedy)
            return self._record(locked.subdir, locked.file_name, locked.depends, locked.sha256)
        own, theirs = (locked.sha256, offered.sha256) if locked.sha256 else (locked.md5, offered.md5)
        if own and own != (theirs or b"").hex():
            raise BadInput(f"the conda channel has another {path} than {lock_file} names.", remedy)
        offered.depends = list(locked.depends or offered.depends)  # the channel may have corrected them since
        return offered

    # Solving.

    def _kept(self, inputs: RayInputs) -> CondaLock | None:
        """The old packages, if nothing that decides them has changed."""
        old, keys = self._old, ("conda", "python", "base", "architectures", "ray", "extras")
        if not old or self._moves.has_python or any(old.inputs.get(key) != inputs.get(key) for key in keys):
            return None
        packages = old.conda_packages([files.CONDA_PACKAGES])
        lists = {name: old.lists[name] for name in (files.CONDA, files.CONDA_PACKAGES) if name in old.lists}
        if len(lists) < 2 or old.resolved["glibc"] != self._glibc or any(self._out_of_bounds(packages)):
            return None
        return CondaLock(old.resolved["python"], lists, old.resolved.get("activation", {}), self._supplied(packages))

    @cached_property
    def _moving(self) -> set[str]:
        """The packages that the user has named. A Python package stands for the conda package that holds it."""
        named = {name.removeprefix(moves.CONDA) for name in self._moves.names if name.startswith(moves.CONDA)}
        named |= {each.name for each in (self._old.conda_packages() if self._old else ()) if named & set(each.supplies)}
        return named | (self._moves.names & {moves.PYTHON})

    def _require_movable(self) -> None:
        for name in sorted(self._moving & {_name(record) for own in self._pinned.values() for record in own}):
            assert self._environment
            raise BadInput(
                f"{self._image.id} takes {name} from its project's {self._environment.lock_file}, which pins it.",
                f"Move it there, and then run `ray-buildkit lock --revision next {self._image.id}`.",
            )

    @cached_property
    def _favoured(self) -> dict[str, list[RepoDataRecord]]:
        """The old lock's packages that are to stay where they can."""
        before, found = self._old.conda_packages() if self._old else [], {}
        for arch in self._image.architectures:
            kept = {each.path: each.name for each in before if each.arch == arch and each.name not in self._moving}
            records = self._conda.records(list(kept.values()), arch) if kept else []
            found[arch] = [record for record in records if _path(record) in kept]
        return found

    def _is_held(self, record: RepoDataRecord) -> bool:
        held = (each for own in (*self._pinned.values(), *self._favoured.values()) for each in own)
        return _path(record) in map(_path, held)

    def _solve(self, arch: str, limits: Sequence[str]) -> list[RepoDataRecord]:
        """Raises SolverError. A project's lock is not solved again, unless the matrix adds to it."""
        specs, pinned = [each for each in self._specs[arch] if name_in(each) != "__cuda"], self._pinned[arch]
        if self._locked is not None and not specs:
            return pinned
        specs = [each for each in specs if not (self._is_python_alone and name_in(each) == "pip")]
        specs += map(MatchSpec, [f"python {self._image.python}.* *_cp*", *map(_name, pinned)])
        fixed = [*map(self._without_system, pinned), *self._rays.values()]
        if self._moving:
            newest = self._conda.solve_environment(specs, arch, self._system, limits, fixed)
            named = (record for record in newest if _name(record) in self._moving)
            limits = [*limits, *(f"{_name(record)} =={record.version} {record.build}" for record in named)]
        taken = set(map(_name, fixed))
        favoured = [record for record in self._favoured[arch] if _name(record) not in taken]
        solved = self._conda.solve_environment(specs, arch, self._system, limits, fixed, favoured)
        return [*pinned, *(record for record in solved if _name(record) not in map(_name, pinned))]

    def _without_system(self, record: RepoDataRecord) -> RepoDataRecord:
        """What a project's lock needs of the node, such as CUDA, was the project's to decide."""
        depends = [spec for spec in record.depends if not spec.startswith("__")]
        copy = self._record(record.subdir, record.file_name, depends)
        copy.constrains = [spec for spec in record.constrains if not spec.startswith("__")]
        return copy

    def _solve_all(self, limits: Sequence[str]) -> dict[str, list[RepoDataRecord]]:
        def solve(arch: str) -> list[RepoDataRecord]:
            try:
                return self._solve(arch, limits)
            except SolverError as error:
                remedy = "Correct or loosen what is named there, or take the package with pip."
                if len(self._image.architectures) > 1:
                    remedy += f" If only {arch} lacks it, you can also leave {arch} out of 'architectures'."
                if "__cuda" in str(error):
                    remedy = 'Say which CUDA the nodes have, for example:  conda: ["cuda-version=12.9"]'
                raise _Unsolvable(
                    f"{self._image.id}-{arch}: its conda packages cannot be solved.\n{str(error).strip()[:3000]}",
                    remedy,
                ) from None

        return {arch: solve(arch) for arch in self._image.architectures}

    def _narrow(self, limit: str) -> None:
        """Solve again with a further limit. If it cannot be met, the solution stays as it was."""
        with suppress(_Unsolvable, InvalidMatchSpecError):
            self._solution = self._solve_all([*self._limits, limit])
            self._limits.append(limit)

    def _wishes(self) -> Iterator[str]:
        """Limits that would mend the solution.

        Python packages must be within the bounds that pip's side sets, and should agree between the architectures.
        Where two packages have one file, one of them is usually from before its project was split, as sqlite was.
        """
        for package, _, allowed in self._out_of_bounds(self._described(self._solution)):
            yield f"{package.name} {str(allowed).replace('===', '==')}"
        yield from (f"{name} <={lowest}" for name, lowest in _lowest(self._solution).items())
        for records in self._solution.values():
            own = {_name(record): record for record in records if _name(record) not in RAY_PACKAGES}
            for winner, losers in _overwritten(list(own.values()), self._contents).items():
                sharing = [name for name in (winner, *losers) if losers and not self._is_held(own[name])]
                yield from (f"{name} >{own[name].version}" for name in sharing)

    def _settle(self, patches: Sequence[str]) -> None:
        self._solution = self._solve_all([])
        if self._is_python_alone:
            self._narrow(NO_ICU)
        tried: set[str] = set()
        while len(tried) < _MOST_WISHES and (wish := next((w for w in self._wishes() if w not in tried), None)):
            tried.add(wish)
            self._narrow(wish)
        self._choose_python(patches)
        for package, name, allowed in self._out_of_bounds(self._described(self._solution)):
            raise BadInput(
                f"{self._image.id}-{package.arch}: {name}{allowed} is asked for, but the conda package {package.name} "
                f"supplies {package.supplies[name]}, and no wheel may overwrite it.",
                f"Ask for a version of {name} that the conda packages allow too, or leave it to conda.",
            )

    def _pythons(self) -> dict[str, str]:
        records = ((arch, record) for arch, own in self._solution.items() for record in own)
        return {arch: str(record.version) for arch, record in records if _name(record) == "python"}

    def _choose_python(self, patches: Sequence[str]) -> None:
        """Ray's nodes must agree on the patch of Python."""
        image, tries = self._image, list(self._pythons().values())
        if len(tries) < len(image.architectures):
            raise BadInput(f"{image.id}: its project's lock has no Python.", "Add python to the project's packages.")
        if self._locked is None:
            kept = [self._old.resolved["python"]] if self._old and moves.PYTHON not in self._moving else []
            offered = [set(map(str, self._conda.releases("python", arch))) for arch in image.architectures]
            common = sorted(set.intersection(*offered), key=Version, reverse=True)
            tries = [each for each in (*kept, *patches, *common) if each in common]
        for patch in (each for each in tries if f"{each}.".startswith(f"{image.python}.")):
            if set(self._pythons().values()) != {patch} and self._locked is None:
                self._narrow(f"python =={patch}")
            if set(self._pythons().values()) == {patch}:
                return
        have = ", ".join(f"{patch} on {arch}" for arch, patch in self._pythons().items())
        raise BadInput(
            f"{image.id} needs one patch of Python {image.python} on all architectures, and conda gives it {have}.",
            "Ask for one patch of Python in the project, and lock it again. Or leave an architecture out.",
        )

    # The result.

    def _require_usable(self, arch: str, records: Sequence[RepoDataRecord]) -> None:
        image, target = self._image, f"{self._image.id}-{arch}"
        needs = [(record, spec) for record in records for spec in record.depends]
        names = {*map(_name, records), *(name_in(spec) for _, spec in needs)}
        extras = {extra for name in names for extra in ray_extras(name) or ()}
        if lacking := sorted(extras - set(image.extras)) if "all" not in image.extras else []:
            raise BadInput(
                f"{target}: its conda packages ask for parts of Ray that the image lacks. Ray comes from its wheel.",
                f"Add this to the matrix:  extras: [{', '.join(lacking)}]",
            )
        glibc = self._record("noarch", f"__glibc-{self._glibc}-0.conda")
        for record, spec in needs:
            if name_in(spec) == "__glibc" and not MatchSpec(spec).matches(glibc):
                cause = f"{target}: {record.file_name} requires {spec}, and {image.base} has glibc {self._glibc}."
                raise BadInput(cause, "Choose another base.")
        if not re.search(r"_cp(ython|\d+)$", str((python := _python_of(records)).build)):
            raise BadInput(f"{target}: Ray has no wheel for {python.file_name}.", "Ask for the usual build of CPython.")
        for_cpu = [_name(record) for record in records if re.search(r"(^|_)cpu(_|$)", str(record.build))]
        is_chosen = self._locked is not None or self._cuda or any("cpu" in str(spec) for spec in self._specs[arch])
        if for_cpu and not is_chosen and re.search(r"gpu|cuda", image.flavor):
            raise BadInput(
                f"{target} has the flavor {image.flavor}, but would get {first_few(for_cpu)} without CUDA.",
                'Say which CUDA the nodes have, for example:  conda: ["cuda-version=12.9"]  If that is meant, ask '
                f'for it:  conda: ["{for_cpu[0]}=*=*cpu*"]',
            )

    def _read(self, packages: Sequence[CondaPackage]) -> None:
        self._contents |= conda_contents.read(self._conda.url, (p for p in packages if p.path not in self._contents))

    def _described(self, solution: Solution) -> list[CondaPackage]:
        """Each package, with the Python packages in it and its link script."""
        packages = [
            replace(package_of(arch, record), size=record.size or 0)
            for arch, records in solution.items()
            for record in records
            if _name(record) not in RAY_PACKAGES
        ]
        self._read(packages)
        described = []
        for package in packages:
            contents, script = self._contents[package.path], f"bin/.{package.name}-post-link.sh"
            supplies = {name: each.version for name, each in contents.python_packages(package.version).items()}
            if "ray" in supplies or f"bin/.{package.name}-pre-link.sh" in contents.paths:
                what = "holds Ray, which must come from its wheel" if "ray" in supplies else "has a pre-link script"
                raise BadInput(f"{self._image.id}: the conda package {package.name} {what}.", "Leave that package out.")
            described.append(replace(package, supplies=supplies, link_script=script * (script in contents.paths)))
        return described

    def _supplied(self, packages: Sequence[CondaPackage]) -> dict[str, dict[str, Path]]:
        self._read(holders := [package for package in packages if package.supplies])
        found: dict[str, dict[str, Path]] = {arch: {} for arch in self._image.architectures}
        for package in holders:
            held = self._contents[package.path].python_packages(package.version)
            found[package.arch] |= {name: conda_contents.stand_in(name, each) for name, each in held.items()}
        return found

    def _activation(self, solution: Solution) -> dict[str, str | None]:
        def activate(arch: str) -> dict[str, str | None]:
            contents = {_name(record): self._contents[_path(record)] for record in solution[arch]}
            return conda_activation.of_packages(f"{self._image.id}-{arch}", contents)

        return dict(sorted(conda_activation.common(tasks.each(activate, solution)).items()))

    def _locked_as(self, solution: Solution) -> CondaLock:
        """Python's own packages keep their list, so that a change to the others rebuilds no layer of wheels."""
        python = str(_python_of(solution[self._image.architectures[0]]).version)
        below = {
            arch: list(map(_name, records)) if self._is_python_alone else _needed_by_python(records)
            for arch, records in solution.items()
        }
        over = {arch: _overwritten(records, self._contents) for arch, records in solution.items()}
        interpreters, packages = [], []
        for each in self._described(solution):
            if each.name in below[each.arch]:
                interpreters.append(replace(each, size=0))
            else:
                losers = [name for name in over[each.arch][each.name] if name not in below[each.arch]]
                packages.append(replace(each, over=losers))
        for arch in set(ARCHITECTURES) - solution.keys():
            interpreters += self._for_builder(arch)
        lists = {files.CONDA: conda_list.listing(interpreters), files.CONDA_PACKAGES: conda_list.listing(packages)}
        return CondaLock(python, lists, self._activation(solution), self._supplied(packages))

    def _for_builder(self, arch: str) -> list[CondaPackage]:
        """A builder of another architecture compiles the bytecode with a Python of its own."""
        minor = versions.python_minor(self._image.python)
        old = self._old.conda_packages([files.CONDA]) if self._old else []
        if any(each.arch == arch and each.stem.startswith(f"python-{minor}.") for each in old):
            return [each for each in old if each.arch == arch]
        records = self._conda.solve([f"python {minor}.* *_cp*"], arch, self._glibc) or []
        return conda_list.parse(listing({arch: [record for record in records if _name(record) not in UNUSED]}))


class _Unsolvable(BadInput):
    """No conda packages meet the specs."""


def _lowest(solution: Solution) -> dict[str, Version]:
    """The lower version of each Python package that differs between the architectures."""
    found: dict[str, list[Version]] = {}
    for record in (record for records in solution.values() for record in records):
        if any(name_in(spec) == "python" for spec in record.depends):
            found.setdefault(_name(record), []).append(Version(str(record.version)))
    return {name: min(own) for name, own in sorted(found.items()) if min(own) != max(own)}
