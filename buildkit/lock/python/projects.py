"""The Python projects of one image: its app, and the folders among its requirements."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from buildkit.errors import BadInput, first_few
from buildkit.lock.python import backend, installed, sources
from buildkit.lock.python.resolver import ALL, Resolver
from buildkit.lock.python.sdists import Sdists
from buildkit.lock.python.solution import Choice, Solution
from buildkit.lock.python.uv_settings import UvSettings
from buildkit.matrix.plan.images import RayImage
from buildkit.project import dependency_groups, locations, readers
from buildkit.project.pyproject import PythonProject
from buildkit.project.readers import pylock
from buildkit.project.readers.locked import Environment, Locked, applies
from buildkit.project.readers.protocol import Reader
from buildkit.project.readers.tools import Tools
from buildkit.project.wanted import Wanted
from buildkit.util import textfile, versions
from buildkit.util.arch import MACHINE, marker_environment
from buildkit.util.tomlfile import dig, tables, texts

_CANNOT_BE_TOLD = re.compile(
    r"\b(versioningit|versioneer|vcversioner|setuptools[-_]git[-_]ver(sion(ing)?)?|miniver|katversion)\b", re.I
)
"""Build plugins that ask git for the version, and have no variable that gives it instead."""


class Projects:
    """A project that has a lock is installed as that says. One without is handed to the resolver."""

    def __init__(self, image: RayImage, wanted: Wanted, app: PythonProject | None, mirror: str | None) -> None:
        self._image, self._wanted, self._mirror = image, wanted, mirror
        self.all = [readers.of(project) for project in dependency_groups.projects_of(wanted, app)]
        self.app = self.all[0] if app else None
        self.locked = [reader for reader in self.all if reader.lock_file]
        self._unlocked = [reader for reader in self.all if not reader.lock_file]
        # As with uv, the settings of a folder that is only a dependency do not count, unless its lock is used.
        self.settings = UvSettings([reader for reader in self.all if reader is self.app or reader.lock_file])
        self.installed: Solution = {arch: {} for arch in image.architectures}
        """What their locks install. `install` fills it."""
        self.locked_by: dict[str, Reader] = {}
        """For each of those packages, the project whose lock has it."""
        self._constraints: list[str] = []

    @property
    def requirements(self) -> list[Requirement]:
        """The app's direct dependencies."""
        return self.app.requirements if self.app else []

    @property
    def lock_names(self) -> str:
        return " and ".join(str(reader.lock_file) for reader in self.locked)

    def _environments(self, python: str) -> dict[str, Environment]:
        return {arch: marker_environment(arch, python) for arch in self._image.architectures}

    def _marker_of(self, reader: Reader) -> str:
        """A folder among the requirements may be meant for one architecture."""
        own = [each for each in self._wanted.located if each.path and each.path.resolve() == reader.project.folder]
        markers = [each.marker for each in own] if reader is not self.app else []
        return " or ".join(f"({marker})" for marker in markers) if all(markers) else ""

    def is_taken(self, folder: Path | None) -> bool:
        """Whether a folder among the requirements is installed from here, and so is not for the resolver."""
        taken = [*self.locked, *([self.app] if self.app else [])]
        return bool(folder and folder.resolve() in (reader.project.folder for reader in taken))

    def configured(self, resolver: Resolver) -> Resolver:
        """Return the resolver with the projects' settings and indexes, and with the app if it has no lock."""
        self.settings.require_followed()
        for reader in self.all:
            for _, cause, remedy in dependency_groups.unknown_names(reader):
                raise BadInput(f"{self._image.id}: {cause}.", remedy)
        self._require_nothing_lost()
        direct = sources.asked_by_uv(self._wanted, self._unlocked, self._mirror)
        listed = (source.url for source, table in direct if source.flat and not table)
        links = [url for url in listed if locations.key(url) not in self._wanted.of_machine]
        settings = self.settings.for_uv(self._image.extras, resolves_a_project=self.app in self._unlocked)
        reports = backend.reports((each.project for each in self.all), self._image.python, lambda: resolver.environment)
        resolver = replace(
            resolver,
            dynamic={folder: report.name for folder, report in reports.items()},
            settings={**settings, "find-links": [*resolver.settings["find-links"], *links]},
            direct=direct,
            no_binary=self.settings.names("no-binary-package"),
            never_built=(
                *resolver.never_built,
                *self.settings.names("no-build-package"),
                *([ALL] if self.settings.is_set("no-build") else []),
            ),
        )
        if self.app is None or self.app.lock_file or self.app.needs_requirements:
            return resolver
        project = self.app.project
        self.app.require_resolvable()
        _require_no_conflict(project)
        for environment in self._environments(resolver.python).values():
            markers = texts(project.uv_settings.get("environments"))
            pylock.require_environment(markers, environment, project.workspace.folder / "pyproject.toml")
        has_setup_py = "project" not in project.document and (project.folder / "setup.py").is_file()
        options = [f"--extra={name}" for name in project.extras]
        options += [f"--group={project.file_of_group(name)}:{name}" for name in project.groups]
        path = project.folder / ("setup.py" if has_setup_py else "pyproject.toml")
        return replace(resolver, projects=[path], selection=options)

    def _require_nothing_lost(self) -> None:
        if self.app and (listed := self.app.project.folder / "requirements.txt").is_file():
            project, from_matrix = self.app.project, self._wanted.named or self._image.contents.requirements
            is_stated = self.requirements or len(self.app.entries) > 1 or project.requirement_files or from_matrix
            if not (is_stated or project.has_dynamic_dependencies):
                raise BadInput(
                    f"{self._image.id}: the project names no dependency, and {listed} is not read.",
                    "Name that file under 'requirements', or move its lines to `dependencies` in pyproject.toml.",
                )
        named = {canonicalize_name(Requirement(line).name) for line in self._wanted.named} | {"ray"}
        hidden = dependency_groups.hidden_by_pyproject(self.app) if self.app else []
        if self.app and (lost := [each.name for each in hidden if canonicalize_name(each.name) not in named]):
            raise BadInput(
                f"{self.app.project.folder}: setup.py or setup.cfg needs {first_few(lost)}, but the [project] table of "
                "pyproject.toml has no dependencies, and so hides them.",
                "Move them to that table's `dependencies`, or list them under 'pip' in the matrix.",
            )

    def install(self, resolver: Resolver, sdists: Sdists, supplied: Mapping[str, Collection[str]]) -> Resolver:
        """Take what each lock installs. Return a resolver that holds those packages to these versions and indexes.

        What conda has `supplied` to an architecture needs no wheel there.
        """
        environments = self._environments(resolver.python)
        fixed: dict[str, dict[str, str]] = {arch: {} for arch in environments}
        links = list(resolver.settings["find-links"])
        for reader in self.locked:
            installer = installed.Installer(reader, resolver, self._wanted, self._mirror, self.settings)
            own = {arch: values for arch, values in environments.items() if applies(self._marker_of(reader), values)}
            solution: Solution = {}
            with backend.leaving_nothing(resolver.dynamic):
                tools = Tools(resolver.interpreter, resolver.environment, list(resolver.dynamic.values()))
                exported = reader.export(tools, own)
            for arch, packages in exported.items():
                packages = [each for each in packages if not self._is_ray_from_wheels(reader, each)]
                packages = [each for each in packages if each.name not in supplied.get(arch, ())]
                packages = installer.placed(arch, packages)
                # A name that the lock has from a private index is never asked of another, selected or not.
                others = (entries[0] for entries in reader.entries_for(own[arch]).values())
                for package in (*(each for each in others if len(each.indexes) == 1), *packages):
                    if source := installer.source_of(package):
                        fixed[arch][package.name] = source.name
                        links += [source.url] if source.flat else []
                solution[arch] = installer.choices(arch, packages)
                self._add(arch, packages, solution[arch])
                self.locked_by |= dict.fromkeys(solution[arch], reader)
            if resolver.router:
                resolver.router.fixed |= {
                    name: index for each in fixed.values() for name, index in each.items() if index
                }
            assert reader.lock_file
            sdists.require_pure(resolver, solution, reader.lock_file)
        settings = {**resolver.settings, "find-links": list(dict.fromkeys(links))}
        return replace(resolver, settings=settings, fixed=fixed, constraints=self._constraints)

    def _is_ray_from_wheels(self, reader: Reader, package: Locked) -> bool:
        """Refuses a lock that has another Ray than the image."""
        if package.name != "ray" or self._image.wheels:
            return package.name == "ray"
        if package.version != versions.release_of(self._image.ray_version):
            raise BadInput(
                f"{self._image.id}: the matrix asks for Ray {self._image.ray_version}, "
                f"but {reader.lock_file} has {package.version}.",
                f"Ask for Ray {package.version} in the matrix, or move that lock to {self._image.ray_version}.",
            )
        return False

    def _add(self, arch: str, packages: list[Locked], choices: Mapping[str, Choice]) -> None:
        for package in packages:
            choice = choices[package.name]
            if (other := self.installed[arch].setdefault(package.name, choice)).version != choice.version:
                cause = f"{self.lock_names} disagree on {package.name}: {other.version} and {choice.version}."
                raise BadInput(cause, "Lock the same version in both, or make one a dependency of the other.")
            self._constraints.append(f"{installed.line_of(package)} ; platform_machine == '{MACHINE[arch]}'")

    def preferred(self, arch: str, python: str) -> dict[str, str]:
        """Every version of their locks, also those of the extras and groups that are left out."""
        environment = marker_environment(arch, python)
        return {name: pin for each in self.locked[::-1] for name, pin in each.locked_versions(environment).items()}

    def completed(self, solution: Solution, python: str) -> Solution:
        """Add what the locks install, the projects themselves, and the settings of each build."""
        whole = {arch: own | self.installed[arch] for arch, own in solution.items()}
        for reader in self.all:
            if reader.is_package and self.is_taken(reader.project.folder):
                name = reader.project.name or canonicalize_name(reader.name or reader.project.folder.name)
                for arch, environment in self._environments(python).items():
                    if applies(self._marker_of(reader), environment):
                        whole[arch][name] = Choice("", (), {"folder": str(reader.project.folder)}, is_wheel=False)
        for folder in sorted({each.origin.get("folder", "") for own in whole.values() for each in own.values()} - {""}):
            _require_known_version(PythonProject(Path(folder)))
        return self.settings.with_build_settings(whole)

    def warnings(self) -> Iterator[str]:
        """What the app has that the image does not follow."""
        if not self.app:
            return
        if not any(canonicalize_name(each.name) == "ray" for each in self.requirements):
            for key, name in dependency_groups.holders_of_ray(self.app)[:1]:
                what = "extra" if key == "project_extras" else "dependency group"
                yield f"Ray is asked for only in the {what} '{name}', which is left out. Add:  {key}: [{name}]"


def _require_known_version(project: PythonProject) -> None:
    """Refuse a project whose version the build would have to ask of git."""
    if project.field("version") or not project.is_package:
        return
    needs = texts(dig(project.document, "build-system", "requires", default=[]))
    scripts = [textfile.read(path) for name in ("setup.py", "setup.cfg") if (path := project.folder / name).is_file()]
    code = re.sub(r"#.*", "", "\n".join([*needs, *scripts]))
    if plugin := _CANNOT_BE_TOLD.search(code):
        raise BadInput(
            f"{project.folder}: {plugin[0]} asks git for the version, and cannot be told it. The build has no .git.",
            f"Replace {plugin[0]} with setuptools-scm or hatch-vcs, which are told the app's version, "
            "or with a version that the project states.",
        )


def _require_no_conflict(project: PythonProject) -> None:
    """`uv pip compile` does not look at the extras and groups that a project declares to conflict."""
    chosen = {"extra": project.extras, "group": project.groups}
    for conflict in dig(project.uv_settings, "conflicts", default=[]):
        items = ((key, canonicalize_name(str(item.get(key, "")))) for item in tables(conflict) for key in chosen)
        if len(names := [name for key, name in items if name in chosen[key]]) > 1:
            cause = f"the project in {project.folder} declares that {' and '.join(names)} conflict."
            raise BadInput(cause, "Select one of them. To build both, write two entries under 'apps'.")
