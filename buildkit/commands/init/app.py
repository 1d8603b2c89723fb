"""Write one project's entry under `apps`, and say what was seen in it."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import Requirement

from buildkit.commands.init import conda as init_conda
from buildkit.commands.init import search as init_search
from buildkit.commands.init import versions as init_versions
from buildkit.errors import first_few
from buildkit.project import dependency_groups
from buildkit.project.git import Checkout
from buildkit.project.ray_and_python import only_ray
from buildkit.project.readers.locked import requirements_in
from buildkit.project.readers.protocol import Reader
from buildkit.project.wanted import Wanted
from buildkit.util import logins, redact, versions

if TYPE_CHECKING:
    from buildkit.lock.python.ray_releases import RayIndex

_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml", "pixi.lock", "conda-lock.yml", "Pipfile.lock", "Pipfile")


def _line(key: str, value: str | Sequence[str], comment: str = "") -> str:
    """Values are written as JSON, which YAML reads as plain text."""
    text = f"    {key}: {json.dumps(value, ensure_ascii=False)}"
    return f"{text:<29} # {' '.join(comment.split())}\n" if comment else f"{text}\n"


def key_of(reader: Reader) -> str:
    """Return the app's key: the project's name, else its folder's."""
    words = re.findall(r"[a-z0-9]+", (reader.name or reader.project.folder.name).lower())
    return "-".join(words)[:44].rstrip("-") or "app"


@dataclass(frozen=True)
class AppEntry:
    """`say` gets one sentence for each thing that was seen."""

    root: Path
    reader: Reader
    say: Callable[[str], None]

    @property
    def _folder(self) -> Path:
        return self.reader.project.folder

    def _relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    @cached_property
    def _conda(self) -> init_conda.CondaEnvironment | None:
        return None if self.reader.lock_file else init_conda.read(self._folder)

    @cached_property
    def _requirement_files(self) -> list[Path]:
        """A requirements.txt counts where nothing else says what the project needs."""
        reader = self.reader
        is_silent = not (reader.requirements or len(reader.entries) > 1 or self._conda)
        found = list(reader.project.requirement_files) if reader.needs_requirements or is_silent else []
        included = (self._folder / name for name in (self._conda.requirements if self._conda else ()))
        return list(dict.fromkeys([*found, *included]))

    @cached_property
    def _asked_of_ray(self) -> list[Requirement]:
        wanted = Wanted()
        for path in self._requirement_files:
            wanted.read(path)
        further = requirements_in([*wanted.named, *(self._conda.pip if self._conda else ())])
        return only_ray([*self.reader.requirements, *dependency_groups.hidden_by_pyproject(self.reader), *further])

    def text(self, architectures: Sequence[str], index: "RayIndex") -> str:
        """The lines below the app's key."""
        lock = self.reader.lock_file
        self.say(f"It is {self.reader.kind}, " + (f"locked by {lock.name}." if lock else "with no lock."))
        lines = [_line("project", self._relative(self._folder)), *self._selection(), *self._dependencies()]
        python, ray = init_versions.choose(self.reader, self._asked_of_ray, self._conda, architectures, index)
        for key, chosen in (("python", python), ("ray", ray)):
            self.say(f"{key.capitalize()} {chosen.version}: {chosen.reason}.")
            if chosen.is_implied:
                lines.append(f"    # {key.capitalize()} follows the project. Today that is {chosen.version}.\n")
            else:
                lines.append(_line(key, chosen.version, chosen.reason))
        return "".join([*lines, *self._version(), *self._serve()])

    def _selection(self) -> Iterator[str]:
        reader, project = self.reader, self.reader.project
        for key, what, chosen, offered in (
            ("project_extras", "extra", project.extras, reader.extras),
            ("project_groups", "dependency group", project.groups, reader.groups),
        ):
            if chosen:
                self.say(f"Its {what} '{chosen[0]}' holds Ray, and is installed.")
                yield _line(key, chosen, "this holds Ray")
            if others := [name for name in offered if name not in chosen]:
                self.say(f"These {what}s are left out, unless you list them under '{key}': {first_few(others, 12)}.")
        if not self._asked_of_ray:
            holders = [name for _, name in dependency_groups.holders_of_ray(reader)]
            self.say(f"Only '{holders[0]}' asks for Ray." if holders else "Its files name no dependency on Ray.")

    def _dependencies(self) -> Iterator[str]:
        if named := [self._relative(path) for path in self._requirement_files]:
            self.say(f"Its dependencies are read from {', '.join(named)}.")
            yield _line("requirements", named[0] if len(named) == 1 else named)
        pip = [str(each) for each in dependency_groups.hidden_by_pyproject(self.reader)]
        if pip:
            self.say("Its empty [project] table hides the dependencies in setup.py, so they are copied to the matrix.")
        if conda := self._conda:
            pip += conda.pip
            self.say(f"Python and the pip part of {conda.path.name} are copied to the matrix. It is not read again.")
            yield from self._indexes(conda)
            if conda.left_out:
                self.say(f"Left out of {conda.path.name}: {', '.join(conda.left_out)}. Add them under 'pip' or 'apt'.")
        if pip := [line for line in pip if not only_ray(requirements_in([line]))]:
            yield _line("pip", pip, "copied once from the project")
        if extras := sorted({extra for each in self._asked_of_ray for extra in each.extras}):
            self.say(f"It asks for Ray's extras: {', '.join(extras)}.")
            if not set(extras) <= {extra for each in only_ray(self.reader.requirements) for extra in each.extras}:
                yield _line("extras", extras, "Ray's extras")
        seen = [*(self._folder / name for name in _LOCKS), *sorted(self._folder.glob("requirements*.txt"))]
        seen += [] if conda else sorted(self._folder.glob("environment.y*ml"))
        used = (self.reader.lock_file, *self._requirement_files)
        if unread := [path.name for path in seen if path.is_file() and path not in used]:
            self.say(f"Not read: {', '.join(unread)}. To install a requirements file, name it under 'requirements'.")

    def _indexes(self, conda: init_conda.CondaEnvironment) -> Iterator[str]:
        """A login stays out of the matrix."""
        yield from ["    extra_indexes:\n"] if conda.indexes else []
        for number, url in enumerate(dict.fromkeys(map(redact.without_login, conda.indexes)), 1):
            name = f"private{number}"
            variables = " and ".join(logins.variable(name, what) for what in ("USERNAME", "PASSWORD"))
            self.say(f"Its index {url} is asked before the default one. If it needs a login, set {variables}.")
            yield f"      {name}: {json.dumps({'url': url})}\n"

    def _version(self) -> Iterator[str]:
        if self.reader.version:
            return
        checkout = Checkout.around(self._folder)
        version = versions.parse((checkout and checkout.last_tag()) or "")
        reason = "from the last git tag" if version else "the project states none"
        text = version.public if version else "0.1.0"
        self.say(f"Version {text}: {reason}. Raise it in the matrix for each release.")
        yield _line("version", text, reason)

    def _serve(self) -> Iterator[str]:
        configs = [self._relative(path) for path in init_search.serve_configs(self._folder)]
        if len(configs) == 1:
            self.say(f"{configs[0]} is a Serve config, which the smoke test will deploy.")
            yield _line("serve", configs[0], "the smoke test deploys and calls it")
            return
        found = configs or init_search.serve_applications(self._folder)
        if found:
            self.say(f"To test a Serve application, name it under 'serve'. Found: {first_few(found, 6)}.")
        example = found[0] if found and found[0].isprintable() else "module:app"
        yield f"    # serve: {example}    # a Serve config file or an import path, for the smoke test to deploy\n"
