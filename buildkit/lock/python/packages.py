"""An image's Python packages: Ray's own as of its release, then the user's, sorted into a list for each layer."""

import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from buildkit.errors import BadInput, first_few
from buildkit.kuberay import known_problems
from buildkit.lock import files
from buildkit.lock.inputs import RayInputs, RayLock
from buildkit.lock.moves import NOTHING, Moves
from buildkit.lock.python import advice, conflicts, indexes, layers, private_names, remedies, sources
from buildkit.lock.python.private_names import PrivateNames
from buildkit.lock.python.projects import Projects
from buildkit.lock.python.resolver import Resolver, Unsolvable
from buildkit.lock.python.router import DEFAULT
from buildkit.lock.python.sdists import NeedsCompiler, Sdists
from buildkit.lock.python.solution import Choice, Solution, by_package
from buildkit.lock.workspace import Workspace
from buildkit.matrix.plan.images import RayImage
from buildkit.project import locations, readers
from buildkit.project.locations import Location
from buildkit.project.readers.locked import applies
from buildkit.project.wanted import Hashes, Wanted
from buildkit.util import pip_config, versions
from buildkit.util.arch import MACHINE, marker_environment
from buildkit.util.uv_config import UvConfig


class Packages:
    """One image's resolution. `old` is the lock to keep pins from.

    `supplied` has, for each architecture, the packages that come from conda, each with a wheel that stands in for it.
    """

    def __init__(
        self,
        project: Workspace,
        image: RayImage,
        inputs: RayInputs,
        old: RayLock | None,
        moves: Moves = NOTHING,
        supplied: Mapping[str, Mapping[str, Path]] | None = None,
    ) -> None:
        self._supplied = supplied or {}
        self._moves, app = moves, image.project
        self._project, self._image, self._inputs, self._old, self._app = project, image, inputs, old, app
        self._wanted = sources.all_wanted(project.root, image, app, project.mirrors.python)
        self._projects = Projects(image, self._wanted, app, project.mirrors.python)
        self._sdists = Sdists(image.contents.compile, is_untried=self._projects.settings.needs_other_packages)
        self._known = known_problems.constraints(image.ray_version, image.extras)
        self._add_settings_of_machine()
        default = indexes.default_url(project.mirrors.python)
        before = old or files.read(project.folder(image))[0]
        self._private = PrivateNames(self._wanted, default, before.entries() if before else (), is_afresh=not old)
        self._asked = [*map(Requirement, self._wanted.named), *self._projects.requirements]

    def _add_settings_of_machine(self) -> None:
        """Follow those that only matter to resolving, and refuse those that cannot be followed."""
        pip = self._wanted.pip
        pip.require_followed()
        self._wanted.prefer_binary |= pip.is_on("prefer-binary")
        for name in pip.listed("constraint"):
            if not Path(name).is_file():
                cause = f"pip's setting 'constraint' names {name}, which is no file on this machine."
                raise BadInput(cause, pip_config.how_to_remove("constraint"))
            self._wanted.read(Path(name), constrains=True)
        if self.has_own and not self._projects.locked:
            UvConfig(self._project.root).require_index_allowed()

    @property
    def has_own(self) -> bool:
        """Whether anything is asked for beside Ray."""
        return bool(self._inputs["pip"] or self._app or self._wanted.constraints or any(self._supplied.values()))

    def hold(self, constraints: Sequence[str]) -> None:
        """Add constraints that no file of the user's states."""
        self._wanted.constraints += constraints

    def lists(self, resolver: Resolver, as_of: date | None) -> dict[str, str]:
        """The text of each list."""
        with self._with_sources(resolver) as plain:
            conflicts.require_rays_extras(self._image, plain, self._projects)
            resolver = self._projects.install(self._projects.configured(plain), self._sdists, self._supplied)
            core = solution = self._solve_ray(plain, as_of)
            if self.has_own:
                settled = {*by_package(core), *by_package(self._projects.installed)}
                with tempfile.TemporaryDirectory() as scratch:
                    solution = self._solve_all(self._with_private_names(resolver, settled, Path(scratch)), core)
                    solution = self._private.placed(self._without_supplied(solution))
                self._private.require_one_owner(self._image.id, solution, settled)
                self._private.require_same_default(self._image.id, solution, settled, self._asked)
            whole = _held_to_hashes(self._projects.completed(solution, resolver.python), self._wanted, resolver.python)
            self._require_nothing_supplied(whole)
            if names := private_names.set_by_machine(whole):
                self._project.progress.note(
                    f"{self._image.id}: only this machine's settings for pip or uv say where {first_few(names)} can be "
                    "had. Give CI the same settings, or name the index under 'extra_indexes'."
                )
            advice.require_cuda_on_arm64(self._image, whole)
            self._note_additions(whole)
            for warning in self._warnings(whole):
                self._project.progress.warn(f"{self._image.id}: {warning}")
        lists = layers.lists(self._project.root, self._image, core, whole, self._sdists, self._wanted)
        direct = "".join(f"{name}\n" for name in sorted(self._direct(whole, resolver.python)))
        return lists | ({files.DIRECT: direct} if direct else {})

    def _direct(self, solution: Solution, python: str) -> set[str]:
        """The packages that the user has asked for, by name or by place."""
        places = {str(reader.project.folder) for reader in self._projects.all}
        places |= set(map(_place, self._wanted.located))
        direct = set()
        for arch, packages in solution.items():
            environment, extras = marker_environment(arch, python), self._app.extras if self._app else ()
            names = {canonicalize_name(each.name) for each in self._asked if applies(each.marker, environment, extras)}
            direct |= {name for name, choice in packages.items() if name in names or places & _places_of(choice)}
        return direct

    @contextmanager
    def _with_sources(self, resolver: Resolver) -> Iterator[Resolver]:
        """A project's own flat indexes are left out here: they serve only what the project takes from them."""
        own = readers.wanted_by(self._project.root, self._image.contents, self._app).links
        only_binary = [name for each in self._wanted.pip.listed("only-binary") for name in each.split(",")]
        resolver = replace(resolver, settings={"find-links": [*map(indexes.link_for_uv, own)]}, never_built=only_binary)
        if not (self._wanted.indexes or self._private.may_have_any):
            yield resolver
            return
        router = indexes.router(self._wanted, self._project.mirrors.python)
        with router.listening() as option:
            yield replace(resolver, options=[option], router=router)

    def _with_private_names(self, resolver: Resolver, settled: set[str], scratch: Path) -> Resolver:
        if not resolver.router:
            return resolver
        self._private.decide(settled)
        resolver.router.never_default = self._private.names
        links = [*resolver.settings["find-links"], *self._private.places_of_machine(scratch)]
        return replace(resolver, settings={**resolver.settings, "find-links": links})

    def _ray_lines(self, instead: str = "") -> dict[str, list[str]]:
        """`instead` is another requirement on Ray than the image's."""
        image = self._image
        name = f"ray[{','.join(image.extras)}]" if image.extras else "ray"
        beside = ["pip", *known_problems.undeclared(image.ray_version, image.extras)]
        if not image.wheels:
            ray = instead or f"{name}=={versions.release_of(image.ray_version)}"
            return {arch: [*beside, ray] for arch in image.architectures}
        paths = {arch: self._project.root / wheel["path"] for arch, wheel in self._inputs["wheels"].items()}
        return {arch: [*beside, f"{name} @ {path.as_uri()}"] for arch, path in paths.items()}

    def _old_pins(self, names: Sequence[str]) -> dict[str, dict[str, str]]:
        kept = None if self._moves.everything else self._old
        return {arch: kept.pins(names, arch) if kept else {} for arch in self._image.architectures}

    def _solve_ray(self, resolver: Resolver, as_of: date | None) -> Solution:
        """These are public names, so an index that no package is tied to is not asked for them."""
        resolver = replace(resolver, constraints=[each.allowed for each in self._known])
        with resolver.router.only_tied_indexes() if resolver.router else nullcontext():
            prefer = self._old_pins([files.DEPENDENCIES])
            if self._moves.wheels:  # with no date limit, nothing else would hold these where they are
                prefer = self._held_back(resolver, prefer)
            try:
                return self._sdists.solve(resolver, self._ray_lines(), prefer, as_of, prefer_binary=True)
            except NeedsCompiler:
                raise
            except Unsolvable as error:  # no entry of the user's takes part, so none can be loosened
                raise Unsolvable(error.cause, remedies.for_rays_own(self._image), error.explanation) from None

    def _held_back(self, resolver: Resolver, prefer: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
        """With Ray's own versions of the packages that the user's entries moved to another list."""
        if not (self.has_own and self._old and (day := self._old.resolved["as_of"])):
            return prefer
        as_before = replace(resolver, upgraded=())
        core = self._sdists.solve(as_before, self._ray_lines(), prefer, date.fromisoformat(day), prefer_binary=True)
        return {arch: {name: choice.version for name, choice in own.items()} for arch, own in core.items()}

    def _solve_all(self, resolver: Resolver, core: Solution) -> Solution:
        """The user's entries have no date limit. Ray's own dependencies move only where these force it.

        Of a project's lock, only the packages that Ray or the matrix ask for are looked at, and none can move.
        """
        if resolver.router:
            rays_own = by_package(core).keys() - {canonicalize_name(each.name) for each in self._asked}
            resolver.router.fixed = dict.fromkeys(rays_own, DEFAULT) | resolver.router.fixed
        located = [each for each in self._wanted.located if not self._projects.is_taken(each.path)]
        own = [*self._wanted.named, *map(self._line, located)]
        prefer = self._old_pins([files.EXTRA, files.SOURCE, files.COMPILED])
        for arch, packages in core.items():
            for_ray = {name: choice.version for name, choice in packages.items()}
            prefer[arch] = for_ray | prefer[arch] | self._projects.preferred(arch, resolver.python)
        self._require_nothing_supplied({arch: {each.name for each in located} for arch in core})
        constraints = [*resolver.constraints, *self._wanted.constraints, *self._stand_ins]
        resolver = replace(resolver, constraints=constraints, may_differ=self._marked() | self._supplied_names)

        def solve(resolver: Resolver, ray: str = "", further: Sequence[str] = ()) -> Solution:
            lines = {arch: [*listed, *own, *further] for arch, listed in self._ray_lines(ray).items()}
            # An override of Ray's version replaces the requirement, but not a constraint.
            if resolver.settings.get("override-dependencies") and not self._image.wheels:
                pin = re.sub(r"\[.*\]", "", ray) or f"ray=={versions.release_of(self._image.ray_version)}"
                resolver = replace(resolver, constraints=[*resolver.constraints, pin])
            return self._sdists.solve(resolver, lines, prefer, None, prefer_binary=self._wanted.prefer_binary)

        def advised(resolver: Resolver) -> Solution:
            solution = solve(resolver)
            if needed := [each.allowed for each in _undeclared_needs(solution, self._projects.installed)]:
                with suppress(Unsolvable):  # the user's own pin wins
                    held = replace(resolver, constraints=[*resolver.constraints, *needed])
                    solution, resolver = solve(held), held
            self._warn_of_far_behind(resolver, solution, lambda line: solve(resolver, further=[line]))
            return solution

        if self._known:
            with suppress(Unsolvable):  # the user's own pin wins
                return advised(replace(resolver, constraints=[*constraints, *(each.allowed for each in self._known)]))
        try:
            return advised(resolver)
        except NeedsCompiler:
            raise
        except Unsolvable as error:
            refusal = self._private.refusal(self._image.id, error.explanation) or self._conflict_with_conda(error)
            raise refusal or conflicts.explained(error, self._image, resolver, self._projects, solve) from None

    @property
    def _supplied_names(self) -> set[str]:
        return {name for own in self._supplied.values() for name in own}

    @property
    def _stand_ins(self) -> list[str]:
        """Constraints that hold each of conda's packages to its version, whether or not an index has that."""
        listed = ((arch, name, path) for arch, own in self._supplied.items() for name, path in own.items())
        return [f"{name} @ {path.as_uri()} ; platform_machine == '{MACHINE[arch]}'" for arch, name, path in listed]

    def _without_supplied(self, solution: Solution) -> Solution:
        return {
            arch: {name: choice for name, choice in own.items() if name not in self._supplied.get(arch, ())}
            for arch, own in solution.items()
        }

    def _require_nothing_supplied(self, names: Mapping[str, Iterable[str]]) -> None:
        for arch, own in names.items():
            for name in sorted(set(own).intersection(self._supplied.get(arch, ()))):
                raise BadInput(
                    f"{self._image.id}: {name} is to come from a URL or a folder, but a conda package holds it too.",
                    "Keep one of the two, since nothing may overwrite what conda supplies.",
                )

    def _conflict_with_conda(self, error: Unsolvable) -> BadInput | None:
        if not (named := sorted(self._supplied_names.intersection(re.findall(r"\w[\w.-]*", error.explanation)))):
            return None
        return BadInput(
            f"{error.cause}\nconda supplies {first_few(named)}, and no wheel may overwrite that.",
            f'Hold conda to a version that the wheels accept, such as  conda: ["{named[0]}<VERSION"]  or take the '
            "package that conflicts from conda too.",
        )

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
        located = (each.name for each in self._wanted.located if "platform_machine" in each.marker)
        sourced = (name for reader in self._projects.all for name in reader.project.marked_sources)
        return {*marked, *located, *sourced, *by_package(self._projects.installed)}

    def _note_additions(self, solution: Solution) -> None:
        """List what the image has beyond its project's own lock."""
        if not self._projects.locked:
            return
        added = {
            f"{name} {choice.version}": None
            for arch, own in solution.items()
            for name, choice in sorted(own.items())
            if choice.version and name not in self._projects.installed[arch]
        }
        count = len(by_package(self._projects.installed))
        note = f"{self._image.id}: {count} packages are as in {self._projects.lock_names}."
        beyond = f" Added for Ray's extras and the matrix: {', '.join(added)}." if added else ""
        self._project.progress.note(note + beyond)

    def _warn_of_far_behind(self, resolver: Resolver, solution: Solution, attempt: Callable[[str], Solution]) -> None:
        prefer_binary = self._wanted.prefer_binary
        if not (self._sdists.held or prefer_binary):
            return
        router = resolver.router or indexes.router(self._wanted, self._project.mirrors.python)
        locked = by_package(self._projects.installed)
        asked = [each for each in self._asked if canonicalize_name(each.name) not in locked]
        for warning in advice.far_behind(
            asked, solution, self._sdists, resolver.python, router, attempt, prefer_binary=prefer_binary
        ):
            self._project.progress.warn(f"{self._image.id}: {warning}")

    def _warnings(self, solution: Solution) -> Iterator[str]:
        yield from self._projects.warnings()
        known = [*self._known, *_undeclared_needs(solution)]
        yield from advice.broken_constraints(self._image, known, solution, self._projects.locked_by)
        yield from advice.unasked_differences(solution, self._marked())


def _undeclared_needs(*solutions: Solution) -> list[known_problems.Constraint]:
    halves = (own for solution in solutions for own in solution.values())
    packages = ((name, choice.version) for own in halves for name, choice in own.items())
    return known_problems.constraints_of_packages(packages)


def _place(location: Location) -> str:
    return str(location.path.resolve()) if location.path else locations.key(location.download)


def _places_of(choice: Choice) -> set[str]:
    return {choice.origin[key] for key in ("file", "folder", "url", "git") if key in choice.origin}


def _is_meant(listed: Hashes, name: str, choice: Choice) -> bool:
    if listed.name or not listed.location:
        return listed.name == name
    return _place(listed.location) in _places_of(choice)


def _held_to_hashes(solution: Solution, asked: Wanted, python: str) -> Solution:
    """Keep only the files that the requirements files allow. The builder then takes no other."""
    held = {arch: dict(own) for arch, own in solution.items()}
    for arch, own in held.items():
        environment = marker_environment(arch, python)
        for listed in (each for each in asked.hashes if applies(each.marker, environment)):
            for name, choice in [each for each in own.items() if _is_meant(listed, *each)]:
                if not (allowed := [digest for digest in choice.hashes if digest in listed.sha256]):
                    raise BadInput(
                        f"{listed.line}: no file of {name} {choice.version} for {arch} has a hash that is listed here.",
                        f"Check where {name} comes from. If that is right, add the hash of its file for {arch}: "
                        "`uv pip compile --generate-hashes` lists those of every platform.",
                    )
                own[name] = replace(choice, hashes=allowed)
    return held
