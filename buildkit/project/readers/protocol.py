"""What is asked of every kind of Python project. The defaults here read the standard tables of pyproject.toml."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from buildkit.errors import BadInput
from buildkit.project.conda_environment import CondaEnvironment
from buildkit.project.pyproject import PythonProject
from buildkit.project.readers import environments
from buildkit.project.readers.environments.described import Described
from buildkit.project.readers.locked import Environment, Groups, Locked, applies, groups_in, reading
from buildkit.project.readers.tools import Tools, last_lines
from buildkit.project.wanted import Wanted
from buildkit.util import processes, tomlfile
from buildkit.util.tomlfile import dig
from buildkit.util.uv_config import NamedIndex


class Reader(ABC):
    """Reads one project. Only `export` and `upgrade` may need the network."""

    kind: ClassVar[str]
    """For messages, such as "a Poetry project"."""
    needs_requirements: ClassVar[bool] = False
    """Whether only a requirements file can say what it depends on."""
    lock_name: ClassVar[str] = ""
    lock_command: ClassVar[str] = ""
    """What brings its lock up to date."""

    def __init__(self, project: PythonProject) -> None:
        self.project = project

    @abstractmethod
    def recognises(self) -> bool:
        """Whether a project that has no lock is of this kind."""

    # What the project declares.

    @cached_property
    def environment(self) -> Described | None:
        """The conda environment that the app takes. A project of any kind may have one."""
        return environments.read(self.project.folder, self.project.environment) if self.project.environment else None

    @property
    def name(self) -> str:
        """Empty if its files state none."""
        return self.project.field("name") or (self.environment.name if self.environment else "")

    @property
    def version(self) -> str:
        """Empty if its files state none."""
        return self.project.field("version") or (self.environment.version if self.environment else "")

    @property
    def requires_python(self) -> str:
        return self.project.field("requires-python")

    @property
    def python_demands(self) -> str:
        """All that it asks of Python, for messages."""
        of_conda = self.environment.python_bounds if self.environment else []
        return " and ".join(filter(None, (self.requires_python, *of_conda)))

    def allows_python(self, python: str) -> bool:
        """Whether some patch of this Python will do. Raises ValueError if the project's bound cannot be read."""
        return self.meets_requires_python(python) and (not self.environment or self.environment.allows_python(python))

    def meets_requires_python(self, python: str) -> bool:
        return any(each in SpecifierSet(self.requires_python) for each in (python, f"{python}.99"))

    @property
    def is_package(self) -> bool:
        """Whether it is built and installed. If not, its files are only copied."""
        return self.project.is_package

    @property
    def dependencies(self) -> list[Requirement]:
        return self.project.dependencies

    @property
    def extras(self) -> Groups:
        """Its optional dependencies."""
        return groups_in(dig(self.project.document, "project", "optional-dependencies", default={}))

    @property
    def knows_all_extras(self) -> bool:
        """False if its build backend may have more than `extras` shows."""
        return "optional-dependencies" not in dig(self.project.document, "project", "dynamic", default=[])

    @property
    def groups(self) -> Groups:
        """Its dependency groups."""
        return groups_in(dig(self.project.document, "dependency-groups", default={}))

    @property
    def requirements(self) -> list[Requirement]:
        """Its direct dependencies, with those of the selected extras and groups."""
        extras, groups, names = self.extras, self.groups, list(self.project.extras)
        found = [*self.dependencies, *(each for name in self.project.groups for each in groups.get(name, ()))]
        found += self.environment.requirements if self.environment else []
        own_name, seen = canonicalize_name(self.name), set[str]()
        while True:  # an extra may ask for the project's other extras
            names += [extra for each in found if canonicalize_name(each.name) == own_name for extra in each.extras]
            if not (new := sorted({canonicalize_name(name) for name in names} - seen)):
                return [each for each in found if canonicalize_name(each.name) != own_name]
            seen.update(new)
            found += [each for name in new for each in extras.get(name, ())]

    @property
    def conda(self) -> CondaEnvironment | None:
        """What it asks of conda, if anything."""
        for refusal in self.environment.refusals if self.environment else ():
            raise refusal
        return self.environment.conda if self.environment else None

    def add_to(self, wanted: Wanted) -> None:
        """Add what it needs of pip that neither its lock nor its pyproject.toml tells the resolver."""
        if self.environment:
            self.environment.add_to(wanted)

    @property
    def indexes(self) -> list[NamedIndex]:
        """The indexes that its tool is set to use, in order."""
        return self.project.uv_indexes

    @property
    def follows_pip(self) -> bool:
        """Whether pip may be what installs it, so that pip's settings count."""
        return not (self.lock_file or self.project.uv_settings)

    def require_resolvable(self) -> None:
        """For a project with no lock: refuse it if only its own tool can resolve it."""
        if not all(map(self.project.file_of_group, self.project.groups)):
            raise self.needs_lock("its groups are not under [dependency-groups]")

    def needs_lock(self, reason: str) -> BadInput:
        folder = self.project.folder
        return BadInput(f"{folder} has no lock, and {reason}.", f"Run `{self.lock_command or 'uv lock'}` in {folder}.")

    # What its lock says.

    @property
    def lock_file(self) -> Path | None:
        path = self.project.folder / self.lock_name
        return path if self.lock_name and path.is_file() else None

    @property
    def stated(self) -> object:
        """What its lock says, in a form that can be hashed."""
        return tomlfile.read(self.lock_file, tomlfile.LARGEST_LOCK) if self.lock_file else {}

    def read_entries(self) -> Iterator[Locked]:
        """Yield every package of its lock."""
        return iter(())

    @cached_property
    def entries(self) -> list[Locked]:
        """Every package of its lock, for all platforms, extras and groups."""
        with reading(self.lock_file, self.lock_command):
            return list(self.read_entries()) if self.lock_file else []

    def entries_for(self, environment: Environment) -> dict[str, list[Locked]]:
        """The entries that may be meant for one image, by name, whether or not they are selected."""
        found: dict[str, list[Locked]] = {}
        extras = list(self.extras)
        for entry in self.entries:
            if applies(entry.marker, environment, extras if "extra" in entry.marker else ()):
                found.setdefault(entry.name, []).append(entry)
        return found

    def locked_versions(self, environment: Environment) -> dict[str, str]:
        """The version of each of those. Of several, it is the first."""
        return {name: own[0].version for name, own in self.entries_for(environment).items() if own[0].version}

    def expected(self, environment: Environment) -> dict[str, set[str]]:
        """The packages that an image must have, with the versions that the lock allows. No other tool is needed."""
        return self.needed(self.entries_for(environment), environment)

    def needed(self, entries: Mapping[str, Sequence[Locked]], environment: Environment) -> dict[str, set[str]]:
        """Follow the project's requirements through these entries. A name with several versions is not followed."""
        found: dict[str, set[str]] = {}
        pending = [each for each in self.requirements if applies(each.marker, environment)]
        followed = set()
        for requirement in pending:
            name = canonicalize_name(requirement.name)
            if name not in entries or (step := (name, *sorted(requirement.extras))) in followed:
                continue
            followed.add(step)
            found[name] = {entry.version for entry in entries[name] if entry.version and not _is_folder(entry)}
            if len({entry.version for entry in entries[name]}) == 1:
                needed = entries[name][0].requires
                pending += [each for each in needed if applies(each.marker, environment, requirement.extras)]
        return found

    def export(self, tools: Tools, environments: Mapping[str, Environment]) -> dict[str, list[Locked]]:
        """For each architecture, what the project's tool would install. A lock that is out of date is refused."""
        return {arch: [] for arch in environments}

    def out_of_date(self, said: str) -> BadInput:
        assert self.lock_file
        remedy = f"Run `{self.lock_command}` in {self.lock_file.parent}."
        return BadInput(f"{self.lock_file} is out of date.\n{said}".strip(), remedy)

    def upgrade_command(self, names: Sequence[str]) -> list[str]:
        """The command that moves these packages in its lock, or all if none is named. Empty if there is none."""
        return []

    def run_tool(self, arguments: Sequence[str], tools: Tools) -> processes.Finished:
        """Run the project's tool."""
        raise BadInput(f"no tool is known that moves the lock of {self.project.folder}.", "Move it with your own.")

    def upgrade(self, names: Sequence[str], tools: Tools, *, is_preview: bool = False) -> None:
        """Run `upgrade_command`. This reader does not see the new lock. Of a preview, only the versions are read."""
        command = self.upgrade_command(names)
        done = self.run_tool(command[1:], tools)
        if done.code != 0:
            cause = f"`{' '.join(command)}` failed in {self.project.folder}.\n{last_lines(done)}"
            raise BadInput(cause, "Correct what it names, and run it again.")


def _is_folder(entry: Locked) -> bool:
    return bool(entry.location and entry.location.path and entry.location.path.is_dir())
