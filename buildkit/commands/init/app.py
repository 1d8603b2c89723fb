"""Write one project's entry under `apps`, and say what was seen in it."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from buildkit.commands.init import search as init_search
from buildkit.commands.init import versions as init_versions
from buildkit.commands.init.clues import Clues
from buildkit.commands.init.dockerfile import Dockerfile, may_hold_secret
from buildkit.commands.init.shell import Installs
from buildkit.errors import first_few
from buildkit.kuberay import serve_config
from buildkit.kuberay.manifests import dig, items
from buildkit.matrix.plan.app_images import WORKDIR
from buildkit.project import dependency_groups, readers
from buildkit.project.git import Checkout
from buildkit.project.ray_and_python import only_ray, pin_in
from buildkit.project.readers import environments
from buildkit.project.readers.environments.described import name_of
from buildkit.project.readers.locked import requirements_in
from buildkit.project.readers.protocol import Reader
from buildkit.project.wanted import Wanted
from buildkit.util import logins, versions, yamlfile

if TYPE_CHECKING:
    from buildkit.lock.python.ray_releases import RayIndex

_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml", "pixi.lock", "conda-lock.yml", "Pipfile.lock", "Pipfile")
_AGAIN = "To carry one over, move the others out of the repository for a moment, delete this matrix, and run `init`."
_FOR_TRITON = ("gcc", "libc6-dev")


def _line(key: str, value: Any, comment: str = "") -> str:
    """Values are written as JSON, which YAML reads as plain text."""
    dump = partial(json.dumps, ensure_ascii=False)
    if isinstance(value, dict):
        return f"    {key}:\n" + "".join(f"      {dump(name)}: {dump(each)}\n" for name, each in value.items())
    text = f"    {key}: {dump(value)}"
    return f"{text:<29} # {' '.join(comment.split())}\n" if comment else f"{text}\n"


def key_of(reader: Reader, *, with_environment: bool = False) -> str:
    """Return the app's key: the project's name, else its folder's."""
    name = reader.name or reader.project.folder.name
    if with_environment:
        name += " " + re.sub(r"^env(ironment)?(?=[\W_])", "", Path(reader.project.environment).stem)
    return "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:44].rstrip("-") or "app"


@dataclass(frozen=True)
class AppEntry:
    """`say` gets one sentence for each thing that was seen."""

    root: Path
    reader: Reader
    say: Callable[[str], None]
    is_alone: bool = True
    """Whether no other folder is an app, so that the Dockerfiles and manifests outside its folder are its own."""
    _todo: list[str] = field(default_factory=list)

    @property
    def _folder(self) -> Path:
        return self.reader.project.folder

    def _relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    @cached_property
    def _dockerfile(self) -> Dockerfile | None:
        found = init_search.dockerfiles_of(self._folder, self.root if self.is_alone else None)
        if len(found) > 1:
            names = first_few([self._relative(path) for path in found], 6)
            self._todo.append(f"{names}: none was read. {_AGAIN}")
        return Dockerfile(self.root, found[0], self.reader).read() if len(found) == 1 else None

    @cached_property
    def _installs(self) -> Installs:
        return self._dockerfile.installs if self._dockerfile else Installs(lambda path: None, "", "")

    @cached_property
    def _clues(self) -> Clues:
        clues = self._dockerfile.clues if self._dockerfile else Clues()
        if environment := self.reader.environment:
            names = {name_of(spec) for own in environment.specs.values() for spec in own}
            if "__cuda" in environment.conda.system or any(re.search(r"cuda|-gpu$", name) for name in names):
                clues.gpu = clues.gpu or environment.conda.path.name
        found = [*init_search.texts(self.root if self.is_alone else self._folder, ".yaml", ".yml")]
        found += init_search.texts(self._folder, ".py")
        clues.add_files((self._relative(path), text) for path, text in found)
        return clues

    @cached_property
    def _requirement_files(self) -> list[Path]:
        """A requirements.txt counts where nothing else says what the project needs."""
        reader = self.reader
        is_silent = not (reader.requirements or len(reader.entries) > 1)
        found = list(reader.project.requirement_files) if reader.needs_requirements or is_silent else []
        return list(dict.fromkeys(self.root / name for name in self._installs.requirements)) or found

    @cached_property
    def _asked_of_ray(self) -> list[Requirement]:
        wanted = Wanted()
        for path in self._requirement_files:
            wanted.read(path)
        hidden = dependency_groups.hidden_by_pyproject(self.reader)
        return only_ray([*self._read_again.requirements, *hidden, *requirements_in(wanted.named)])

    @cached_property
    def _read_again(self) -> Reader:
        """The project as the plan will see it, with what the Dockerfile selects."""
        project = self.reader.project
        extras = tuple(dict.fromkeys([*project.extras, *map(canonicalize_name, self._installs.project_extras)]))
        return readers.of(replace(project, extras=extras, requirement_files=tuple(self._requirement_files)))

    def text(self, architectures: Sequence[str], index: "RayIndex") -> str:
        """The lines below the app's key."""
        lock = self.reader.lock_file
        self.say(f"It is {self.reader.kind}, " + (f"locked by {lock.name}." if lock else "with no lock."))
        lines = [_line("project", self._relative(self._folder)), *self._environment()]
        keys = self._keys_of_dockerfile() | {"ignore": self._dockerfiles_with_secrets()}
        own = self._architectures(architectures, keys.pop("architectures", architectures))
        lines += [_line("architectures", own, "the project has no other")] if own != list(architectures) else []
        lines += [*self._selection(), *self._dependencies(), *self._versions(own, index), *self._version()]
        lines += self._system()
        serve = list(self._serve(keys))
        lines += [*(_line(key, value) for key, value in keys.items() if value), *serve]
        if todo := [*self._todo, *(self._dockerfile.todo if self._dockerfile else ())]:
            self.say("What could not be carried over is under 'todo'. `lock` refuses until you have emptied that.")
            lines.append(
                "    todo:                     # carry each over by hand, if the image needs it, and delete it\n"
            )
            lines += [f"      - {json.dumps(entry, ensure_ascii=False)}\n" for entry in todo]
        return "".join(lines)

    def _environment(self) -> Iterator[str]:
        key_of_name = partial(environments.as_key, self.root, self._folder)
        chosen, environment = self.reader.project.environment, self.reader.environment
        if environment:
            self.say(f"Its conda environment is read from {self._relative(environment.conda.path)}.")
            yield _line("environment", key_of_name(chosen))
        elif found := environments.candidates(self._folder):
            yield _line("environment", environments.NONE)
            if names := [key_of_name(name) for name in found if environments.adds_to_a_lock(self._folder, name)]:
                self._todo.append(
                    f"environment: set it to {' or '.join(names)} if the image needs those conda packages."
                )
        if others := [key_of_name(name) for name in environments.all_in(self._folder) if name != chosen]:
            self.say(f"These conda environments are not this app's: {first_few(others, 12)}.")

    def _architectures(self, wanted: Sequence[str], of_dockerfile: Sequence[str]) -> list[str]:
        """If the project has none of those that are wanted, `lock` says so."""
        of_conda = self.reader.environment.architectures if self.reader.environment else wanted
        own = [arch for arch in wanted if arch in of_conda and arch in of_dockerfile]
        if own and (lost := [arch for arch in wanted if arch not in own]):
            self.say(f"Its files are not meant for {lost[0]}, so that is left out of its 'architectures'.")
        return own or list(wanted)

    def _keys_of_dockerfile(self) -> dict[str, Any]:
        dockerfile = self._dockerfile
        read = dockerfile.path if dockerfile else None
        if others := [self._relative(path) for path in init_search.dockerfiles(self._folder) if path != read]:
            self.say(f"These Dockerfiles are not read: {first_few(others, 12)}.")
        if not dockerfile:
            return {}
        self.say(f"{self._relative(dockerfile.path)} is read once, for this matrix. It is not read again.")
        if dockerfile.not_needed:
            self.say(f"The image has no need of its {', '.join(dict.fromkeys(dockerfile.not_needed))}.")
        if not dockerfile.copies_all:
            self.say("Unlike that Dockerfile, the image takes all of the project's files. List others under 'ignore'.")
        else:
            self.say(
                "Unlike that Dockerfile, the image takes nothing that git ignores. Name such a file under 'files'."
            )
        return dict(dockerfile.keys)

    def _dockerfiles_with_secrets(self) -> list[str]:
        """They are among the project's files, read or not, and so would take a secret into the image."""
        found = filter(may_hold_secret, init_search.dockerfiles(self._folder))
        return ["/" + re.sub(r"[][*?\\]", r"\\\g<0>", path.relative_to(self._folder).as_posix()) for path in found]

    def _versions(self, architectures: Sequence[str], index: "RayIndex") -> Iterator[str]:
        """The project's own pin of Ray wins over the Dockerfile's. With no pin, the bounds of both hold."""
        clues, of_pip = self._clues, only_ray(list(self._installs.pip.values()))
        if self._dockerfile and of_pip and (pin := pin_in(of_pip[0].specifier)):
            clues.ray.insert(0, (pin, self._relative(self._dockerfile.path)))
        both = [*self._asked_of_ray, *of_pip]
        asked = (self._asked_of_ray or of_pip) if any(pin_in(each.specifier) for each in both) else both
        python, ray = init_versions.choose(self._read_again, asked, clues, architectures, index)
        for key, chosen, stated in (("python", python, clues.python), ("ray", ray, clues.ray)):
            self.say(f"{key.capitalize()} {chosen.version}: {chosen.reason}.")
            if others := [f"{place} has {version}" for version, place in stated if version != chosen.version]:
                self.say(f"The sources disagree on {key.capitalize()}: {first_few(others, 4)}.")
            if chosen.is_implied:
                yield f"    # {key.capitalize()} follows the project. Today that is {chosen.version}.\n"
            else:
                yield _line(key, chosen.version, chosen.reason)

    def _system(self) -> Iterator[str]:
        apt, place = list(self._installs.apt), self._clues.gpu
        if place:
            self.say(f"{place} asks for GPUs, so the app has the flavor 'gpu', and the C compiler that Triton needs.")
            yield _line("flavor", "gpu", f"{place} asks for GPUs")
        if apt := list(dict.fromkeys([*apt, *(_FOR_TRITON if place else ())])):
            yield _line("apt", apt, f"Triton needs {' and '.join(_FOR_TRITON)}" if place else "")

    def _selection(self) -> Iterator[str]:
        reader, project = self.reader, self._read_again.project
        for key, what, chosen, offered in (
            ("project_extras", "extra", project.extras, reader.extras),
            ("project_groups", "dependency group", project.groups, reader.groups),
        ):
            if chosen:
                why = "holds Ray" if chosen[0] not in self._installs.project_extras else "is in the Dockerfile"
                self.say(f"Its {what} '{chosen[0]}' {why}, and is installed.")
                yield _line(key, chosen, f"this {why}")
            if others := [name for name in offered if name not in chosen]:
                self.say(f"These {what}s are left out, unless you list them under '{key}': {first_few(others, 12)}.")
        if not (self._asked_of_ray or self._clues.ray or "ray" in self._installs.pip):
            holders = [name for _, name in dependency_groups.holders_of_ray(reader)]
            self.say(f"Only '{holders[0]}' asks for Ray." if holders else "Its files name no dependency on Ray.")

    def _dependencies(self) -> Iterator[str]:
        if named := [self._relative(path) for path in self._requirement_files]:
            self.say(f"Its dependencies are read from {', '.join(named)}.")
            yield _line("requirements", named[0] if len(named) == 1 else named)
        pip = [str(each) for each in dependency_groups.hidden_by_pyproject(self.reader)]
        if pip:
            self.say("Its empty [project] table hides the dependencies in setup.py, so they are copied to the matrix.")
        pip += map(str, self._installs.pip.values())
        if self._dockerfile and self._dockerfile.starts_from_ray:
            self.say("Ray's official image has many more packages than this one. List those that you need under 'pip'.")
            pip += sorted(self._clues.packages - self._installs.pip.keys())
        extras = {extra for each in only_ray([*self._asked_of_ray, *requirements_in(pip)]) for extra in each.extras}
        if pip := [line for line in pip if not only_ray(requirements_in([line]))]:
            yield _line("pip", pip, "copied once from the project")
        yield from self._indexes()
        if extras:
            self.say(f"It asks for Ray's extras: {', '.join(sorted(extras))}.")
        # An official image has every extra, so a project that starts from one need not name any.
        if (
            (self._dockerfile or not self._asked_of_ray)
            and (imported := self._clues.extras - extras)
            and "all" not in extras
        ):
            self.say(f"Its code needs Ray's extras: {', '.join(sorted(imported))}.")
            extras |= imported
        if not extras <= {extra for each in only_ray(self._read_again.requirements) for extra in each.extras}:
            yield _line("extras", sorted(extras), "Ray's extras")
        seen = [*(self._folder / name for name in _LOCKS), *sorted(self._folder.glob("requirements*.txt"))]
        lock = self.reader.lock_file
        used = (lock, lock and lock.with_suffix(""), *self._requirement_files)
        if unread := [path.name for path in seen if path.is_file() and path not in used]:
            self.say(f"Not read: {', '.join(unread)}. To install a requirements file, name it under 'requirements'.")

    def _indexes(self) -> Iterator[str]:
        indexes = {}
        for number, (url, packages) in enumerate(self._installs.indexes.items(), 1):
            name = f"index{number}"
            variables = " and ".join(logins.variable(name, what) for what in ("USERNAME", "PASSWORD"))
            self.say(f"Its index {url} is under 'extra_indexes'. If that needs a login, set {variables}.")
            if not all(each.startswith("torch") for each in packages):  # what PyTorch's index lacks is public
                self._todo.append(
                    f"extra_indexes: the Dockerfile also took the dependencies of {first_few(packages)} from {name}. "
                    "Add the private ones to its 'packages', or they come from the default index."
                )
            indexes[name] = {"url": url, "packages": packages} if packages else {"url": url}
        yield from [_line("extra_indexes", indexes)] if indexes else []

    def _version(self) -> Iterator[str]:
        if self.reader.version:
            return
        checkout = Checkout.around(self._folder)
        version = versions.parse((checkout and checkout.last_tag()) or "")
        reason = "from the last git tag" if version else "the project states none"
        text = version.public if version else "0.1.0"
        self.say(f"Version {text}: {reason}. Raise it in the matrix for each release.")
        yield _line("version", text, reason)

    def _serve(self, keys: dict[str, Any]) -> Iterator[str]:
        """Adds to `keys` what the application that it names or offers needs to be imported."""
        configs = init_search.serve_configs(self._folder)
        if len(configs) == 1:
            self.say(f"{self._relative(configs[0])} is a Serve config, which the smoke test will deploy.")
            yield _line("serve", self._relative(configs[0]), "the smoke test deploys and calls it")
            listed = items(serve_config.parse(yamlfile.read_text(configs[0]), str(configs[0])), "applications")
            tops = [init_search.import_root_of(self.reader, str(dig(each, "import_path"))) for each in listed]
        else:
            applications = {} if configs else init_search.serve_applications(self.reader)
            found, tops = [*map(self._relative, configs), *applications], list(applications.values())
            if found:
                self.say(f"To test a Serve application, name it under 'serve'. Found: {first_few(found, 6)}.")
            example = found[0] if found and found[0].isprintable() else "module:app"
            yield f"    # serve: {example}    # a Serve config file or an import path, for the smoke test to deploy\n"
        below = [top.relative_to(self._folder).as_posix() for top in dict.fromkeys(tops) if top != self._folder]
        if below and "PYTHONPATH" not in keys.get("env", {}):
            self.say(f"Its application is imported from {', '.join(below)}, so that is on PYTHONPATH.")
            folders = ":".join(f"{keys.get('workdir', WORKDIR)}/{name}" for name in below)
            keys["env"] = {**keys.get("env", {}), "PYTHONPATH": folders.replace("$", "$$")}
