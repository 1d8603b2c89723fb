"""An image's Python packages: Ray's own as of its release, then the user's, sorted into a list for each layer."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from buildkit.kuberay import known_problems
from buildkit.lock import files
from buildkit.lock.inputs import RayInputs, RayLock
from buildkit.lock.moves import NOTHING, Moves
from buildkit.lock.python import advice, indexes, layers, locations, uvlock
from buildkit.lock.python.inputs import wanted_by
from buildkit.lock.python.locations import Location
from buildkit.lock.python.pyproject import PythonProject
from buildkit.lock.python.router import DEFAULT
from buildkit.lock.python.sdists import Sdists
from buildkit.lock.python.uv import Choice
from buildkit.lock.python.wheels import Resolver, Solution, Unsolvable, by_package
from buildkit.lock.workspace import Workspace
from buildkit.plan.images import RayImage
from buildkit.util import versions
from buildkit.util.arch import marker_environment


class Packages:
    """One image's resolution. `old` is the lock to keep pins from."""

    def __init__(
        self,
        project: Workspace,
        image: RayImage,
        inputs: RayInputs,
        old: RayLock | None,
        app: PythonProject | None,
        moves: Moves = NOTHING,
    ) -> None:
        self._moves = moves
        self._project, self._image, self._inputs, self._old, self._app = project, image, inputs, old, app
        self._wanted = wanted_by(project.root, image, app)
        self._sdists = Sdists(image.contents.compile)
        self._known = known_problems.constraints(image.version, image.extras)
        self._asked = [*map(Requirement, self._wanted.named), *(app.dependencies if app else ())]
        self._folders: list[Location] = []
        """Projects that are installed, and whose dependencies are settled without the resolver reading them."""

    @property
    def has_own(self) -> bool:
        """Whether anything is asked for beside Ray."""
        return bool(self._inputs["pip"] or self._app or self._wanted.constraints)

    def lists(self, resolver: Resolver, as_of: date | None) -> dict[str, str]:
        """The text of each list."""
        if self._app:
            self._take_app(self._app, resolver.interpreter)
        with self._with_sources(resolver) as resolver:
            core = solution = self._solve_ray(resolver, as_of)
            if self.has_own:
                solution = self._solve_all(resolver, core)
            for warning in self._warnings(resolver, solution):
                self._project.progress.warn(f"{self._image.id}: {warning}")
        if self._app:
            solution = uvlock.require_same_files(self._app, solution)
        return layers.lists(
            self._project.root,
            self._image,
            core,
            self._with_folders(solution, resolver.python),
            self._sdists,
            self._wanted,
        )

    def _take_app(self, app: PythonProject, interpreter: str) -> None:
        if app.locked:
            app.lend_locked(self._wanted, self._project.mirrors.python)
            self._folders += uvlock.add_to(self._wanted, app, interpreter)
        else:
            self._wanted.projects.append(app.folder)
            self._wanted.overrides += app.workspace.setting("override-dependencies", default=[])
            self._wanted.constraints += app.workspace.setting("constraint-dependencies", default=[])
        if app.is_package:
            self._folders.append(Location(app.name, path=app.folder))

    @contextmanager
    def _with_sources(self, resolver: Resolver) -> Iterator[Resolver]:
        links = [
            f"--find-links={indexes.with_login(link) if isinstance(link, str) else link}" for link in self._wanted.links
        ]
        if not self._wanted.indexes:
            yield replace(resolver, options=[*resolver.options, *links])
            return
        router = indexes.router(self._wanted, self._project.mirrors.python)
        with tempfile.TemporaryDirectory() as folder, router.serving(Path(folder)) as options:
            yield replace(resolver, options=[*options, *links], router=router)

    def _ray_lines(self) -> dict[str, list[str]]:
        image = self._image
        name = f"ray[{','.join(image.extras)}]" if image.extras else "ray"
        beside = ["pip", *known_problems.undeclared(image.version, image.extras)]
        if not image.wheels:
            return {arch: [*beside, f"{name}=={versions.release_of(image.version)}"] for arch in image.architectures}
        paths = {arch: self._project.root / wheel["path"] for arch, wheel in self._inputs["wheels"].items()}
        return {arch: [*beside, f"{name} @ {path.as_uri()}"] for arch, path in paths.items()}

    def _old_pins(self, names: Sequence[str]) -> dict[str, dict[str, str]]:
        kept = None if self._moves.everything else self._old
        return {arch: kept.pins(names, arch) if kept else {} for arch in self._image.architectures}

    def _solve_ray(self, resolver: Resolver, as_of: date | None) -> Solution:
        """These are public names, so an index that no package is tied to is not asked for them."""
        resolver = replace(resolver, constraints=[each.allowed for each in self._known])
        with resolver.router.passing_over_untied() if resolver.router else nullcontext():
            prefer = self._old_pins([files.DEPENDENCIES])
            if self._moves.wheels:  # with no date limit, nothing else would hold these where they are
                prefer = self._held_back(resolver, prefer)
            return self._sdists.solve(resolver, self._ray_lines(), prefer, as_of, prefer_binary=True)

    def _held_back(self, resolver: Resolver, prefer: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
        """With Ray's own versions of the packages that the user's entries moved to another list."""
        if not (self.has_own and self._old and (day := self._old.resolved["as_of"])):
            return prefer
        as_before = replace(resolver, upgraded=())
        core = self._sdists.solve(as_before, self._ray_lines(), prefer, date.fromisoformat(day), prefer_binary=True)
        return {arch: {name: choice.version for name, choice in own.items()} for arch, own in core.items()}

    def _solve_all(self, resolver: Resolver, core: Solution) -> Solution:
        """The user's entries have no date limit. Ray's own dependencies move only where these force it."""
        wanted = self._wanted
        if resolver.router:
            rays_own = by_package(core).keys() - {canonicalize_name(each.name) for each in self._asked}
            resolver.router.fixed = dict.fromkeys(rays_own, DEFAULT) | resolver.router.fixed
        own = [*wanted.named, *map(self._line, wanted.located)]
        lines = {arch: [*listed, *own] for arch, listed in self._ray_lines().items()}
        prefer = self._old_pins([files.EXTRA, files.SOURCE, files.COMPILED])
        for arch, packages in core.items():
            prefer[arch] = {name: choice.version for name, choice in packages.items()} | prefer[arch]
        projects = [folder / "pyproject.toml" for folder in wanted.projects]
        resolver = replace(resolver, overrides=wanted.overrides, projects=projects, may_differ=self._marked())

        def solve(constraints: list[str]) -> Solution:
            limited = replace(resolver, constraints=[*wanted.constraints, *constraints])
            return self._sdists.solve(limited, lines, prefer, None, prefer_binary=wanted.prefer_binary)

        if self._known:
            with suppress(Unsolvable):  # the user's own pin wins
                return solve([each.allowed for each in self._known])
        return solve([])

    def _line(self, location: Location) -> str:
        """A git requirement that has not changed keeps its commit."""
        if self._old and location.is_git and location.stored(self._project.root) in self._old.inputs["pip"]:
            subfolder = locations.split_git(location.url)[2]
            for origin in (entry.origin for entry in self._old.entries()):
                if (origin.get("git"), origin.get("subdirectory", "")) == (locations.key(location.download), subfolder):
                    return location.line(location.at(origin["commit"]))
        return location.line()

    def _marked(self) -> set[str]:
        """The packages that a marker of the user's gives a version by architecture."""
        listed = [*self._asked, *map(Requirement, [*self._wanted.named, *self._wanted.constraints])]
        marked = {canonicalize_name(each.name) for each in listed if "platform_machine" in str(each.marker)}
        return {*marked, *(each.name for each in self._wanted.located if "platform_machine" in each.marker)}

    def _with_folders(self, solution: Solution, python: str) -> Solution:
        whole = {arch: dict(packages) for arch, packages in solution.items()}
        for folder in self._folders:
            assert folder.path and self._app
            name = folder.name or self._app.locked_name(folder.path)
            for arch in whole:
                if not folder.marker or Marker(folder.marker).evaluate(marker_environment(arch, python)):
                    whole[arch][name] = Choice("", (), {"folder": str(folder.path)}, is_wheel=False)
        return whole

    def _warnings(self, resolver: Resolver, solution: Solution) -> Iterator[str]:
        if self._sdists.held or self._wanted.prefer_binary:
            router = resolver.router or indexes.router(self._wanted, self._project.mirrors.python)
            yield from advice.far_behind(self._asked, solution, self._sdists.held, resolver.python, router)
        yield from advice.broken_constraints(self._image, self._known, solution)
        yield from advice.unasked_differences(solution, self._marked())
        yield from advice.arm64_without_cuda(self._image, solution)
