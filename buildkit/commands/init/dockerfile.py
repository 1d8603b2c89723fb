"""Carry a team's Dockerfile over to the keys of an app. What cannot be carried becomes an entry under `todo`."""

import os
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from e2b_dockerfile_utils import DockerfileInstruction as Instruction
from e2b_dockerfile_utils import DockerfileSyntaxError, ShellLex, parse_dockerfile_ast
from pydantic import ValidationError

from buildkit.commands.init import shell
from buildkit.commands.init.clues import Clues
from buildkit.matrix.model import App
from buildkit.matrix.plan.app_images import WORKDIR
from buildkit.project import credentials, git
from buildkit.project.readers.protocol import Reader
from buildkit.util import arch, redact, textfile

_LONGEST_ENTRY = 200
_RAY_HOME = "/home/ray"
_WITHOUT_EFFECT = ("EXPOSE", "MAINTAINER")
_INSTALLER = r"(PIP|UV|POETRY|PIPENV|PDM)_"
_CHANGES_NO_PACKAGE = (
    r"(VERSION|HOME|(NO_)?CACHE(_DIR)?|\w*TIMEOUT|RETRIES|QUIET|VERBOSE|NO_(INPUT|INTERACTION|ANSI|COLOR|PROGRESS)"
    r"|PROGRESS_BAR|NOSPIN|DISABLE_PIP_VERSION_CHECK|CHECK_UPDATE|ROOT_USER_ACTION|NO_WARN_SCRIPT_LOCATION|USER"
    r"|BREAK_SYSTEM_PACKAGES|SYSTEM_PYTHON|(NO_)?COMPILE(_BYTECODE)?|LINK_MODE|FROZEN|LOCKED|NO_(DEV|SYNC|EDITABLE)"
    r"|PYTHON_(DOWNLOADS|INSTALL_DIR|PREFERENCE)|PROJECT_ENVIRONMENT|TOOL_\w*DIR|VIRTUALENVS_\w+|VENV_IN_PROJECT)"
)
_CHOOSES_PACKAGES = re.compile(rf"{_INSTALLER}(?!{_CHANGES_NO_PACKAGE}$)\w+")
_FOR_THE_BUILD = re.compile(rf"DEBIAN_FRONTEND|VIRTUAL_ENV|{_INSTALLER}{_CHANGES_NO_PACKAGE}")
_OF_THE_IMAGE = re.compile(r"HOME|USER|PYTHONHOME|NVIDIA_VISIBLE_DEVICES|(?i:(https?|all|no)_proxy)")
"""Variables whose value must not be taken over without a thought."""
_OF_ANOTHER_PYTHON = re.compile(r".*(venv|conda3?|/envs/[^/]+|^/root/\.local)/bin")
_STARTS_ANOTHER_PYTHON = re.compile(
    r"\b(poetry|pipenv|pdm|pixi|conda|(micro)?mamba) (run|activate|shell)\b|(venv|conda3?|/envs/[^/ ]+)/bin/"
    r"|/usr/(local/)?bin/(python|ray\b|serve\b)"
)
_SAYS_DEPENDENCIES = re.compile(
    r"(requirements|constraints).*\.(txt|in)|(pyproject|pixi)\.toml|environment\.ya?ml|Pipfile|.*\.lock"
)
_CUDA_BASE = re.compile(r"(.*/)?nvidia/cuda:.*-ubuntu(2[2-9]|[3-9]\d)\.\d\d(@.*)?")


class _CannotCarry(Exception):
    """The argument says why, if the instruction does not show that."""


@dataclass(frozen=True)
class _Copy:
    instruction: Instruction
    source: Path
    destination: str
    """The whole path of the file or folder in the image."""


def _valid(key: str, value: Any) -> Any:
    try:
        App.model_validate({key: value})
    except ValidationError:
        raise _CannotCarry from None
    return value


def _require_reachable(paths: str) -> None:
    if re.search(r"(^|[:=])/root(/|:|$)", paths):
        raise _CannotCarry("the image runs as ray, who cannot enter /root, so choose a place under /home/ray")


def _stages(instructions: Sequence[Instruction]) -> list[list[Instruction]]:
    """The first holds what stands before any FROM."""
    stages: list[list[Instruction]] = [[]]
    for instruction in instructions:
        stages += [[]] if instruction.name == "FROM" else []
        stages[-1].append(instruction)
    return stages


@dataclass
class Dockerfile:
    """One Dockerfile, in the terms of the matrix. `read` fills it."""

    root: Path
    path: Path
    reader: Reader
    keys: dict[str, Any] = field(default_factory=dict)
    """The app's keys, other than those for packages."""
    clues: Clues = field(default_factory=Clues)
    not_needed: list[str] = field(default_factory=list)
    starts_from_ray: bool = False
    """Whether its base is one of Ray's official images."""
    copies_all: bool = False
    """Whether it copies the whole project, as an app's image does."""
    _todo: list[tuple[int, str]] = field(default_factory=list)
    _variables: dict[str, str] = field(default_factory=dict, repr=False)
    """Those whose value is known and is no secret."""
    _before_from: dict[str, str] = field(default_factory=dict, repr=False)
    """Those of the ARGs before the first FROM. A stage has one only if it declares it again."""
    _set_by_env: set[str] = field(default_factory=set)
    _copies: list[_Copy] = field(default_factory=list)
    _last: dict[str, Instruction] = field(default_factory=dict)
    _workdir: str = "/"
    _escape: str = "\\"

    def __post_init__(self) -> None:
        lock_command = self.reader.lock_command if self.reader.lock_file else ""
        self.installs = shell.Installs(self._source_of, self._relative(self.reader.project.folder), lock_command)

    def _relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def _place(self, instruction: Instruction) -> str:
        return f"{self._relative(self.path)}:{instruction.start_line}"

    @property
    def todo(self) -> list[str]:
        """What could not be carried over, with no secret in it."""
        return list(dict.fromkeys(text for _, text in sorted(self._todo, key=lambda entry: entry[0])))

    def _leave(self, instruction: Instruction, why: str = "", text: str = "") -> None:
        text = text or (
            _line_of(instruction) if redact.may_hold_secret(_line_of(instruction)) else instruction.original
        )
        text = " ".join(redact.without_likely_secrets(text).split())
        if instruction.name not in ("FROM", "COPY", "ARG", "ENV", "LABEL") and redact.speaks_of_secret(text):
            text = " ".join([*text.split()[:2], "..."])
        text = "".join(filter(str.isprintable, text if len(text) <= _LONGEST_ENTRY else f"{text[:_LONGEST_ENTRY]} ..."))
        self._todo.append(
            (instruction.start_line, f"{self._place(instruction)}: {text}" + (f" ({why})" if why else ""))
        )

    def _expanded(self, word: str, /, **more: str) -> str:
        """A word as Docker reads it. It cannot be carried if it names a variable whose value is not known."""
        try:
            kept, emptied = (
                ShellLex(self._escape, env=self._variables | more, skip_unset_env=skip).process_word(word)
                for skip in (True, False)
            )
        except ValueError:
            raise _CannotCarry from None
        if kept != emptied:
            raise _CannotCarry
        return kept

    def read(self) -> "Dockerfile":
        if (own := self.path.with_name(f"{self.path.name}.dockerignore")).is_file():
            self._todo.append((0, f"{self._relative(own)}: it is not read, so move its lines to .dockerignore"))
        try:
            parsed = parse_dockerfile_ast(textfile.read(self.path))
        except DockerfileSyntaxError as error:  # its text may quote a part of a secret
            place = f"{self._relative(self.path)}:{error.line or 1}"
            self._todo.append((0, f"{place}: this line is not valid, so nothing of the Dockerfile is carried over"))
            return self
        self._escape = parsed.escape_token
        head, *stages = _stages(parsed.instructions)
        for instruction in parsed.instructions:  # another instruction may repeat a secret
            for name, value in self._pairs(instruction) if instruction.name in ("ENV", "ARG") else ():
                if value and "$" not in value and _is_secret(name, value):
                    redact.hide(value.strip("'\""))
        for instruction in head:
            self._follow(instruction)
        self._before_from, self._variables = self._variables, {"PYTHONPATH": ""}
        used = self._last_with_its_bases(stages)
        for stage in (each for each in stages if each not in used):
            self._leave(stage[0], f"this whole stage, down to line {stage[-1].end_line}")
        for instruction in (each for stage in used for each in stage):
            if instruction.name != "FROM" or instruction is used[0][0]:
                self._follow(instruction)
        self._finish()
        return self

    def _last_with_its_bases(self, stages: Sequence[list[Instruction]]) -> list[list[Instruction]]:
        used = list(stages[-1:])
        for stage in reversed(stages[:-1]):
            if [word.lower() for word in stage[0].args[2:]] == [word.lower() for word in used[0][0].args[:1]]:
                used.insert(0, stage)
        return used

    def _follow(self, instruction: Instruction) -> None:
        name = instruction.name
        self._last[name] = instruction
        handlers = {"FROM": self._from, "RUN": self._run, "WORKDIR": self._change_folder}
        handlers |= dict.fromkeys(("COPY", "ADD"), self._copy) | dict.fromkeys(("ARG", "ENV", "LABEL"), self._set)
        try:
            if name in _WITHOUT_EFFECT:
                self.not_needed.append(name)
            elif name not in ("CMD", "SHELL", "USER"):  # of these, only the last counts
                if name not in handlers or instruction.heredocs or not instruction.args:
                    raise _CannotCarry
                handlers[name](instruction)
        except _CannotCarry as reason:
            self._leave(instruction, str(reason))

    def _from(self, instruction: Instruction) -> None:
        image, place = self._expanded(instruction.args[0], **self._before_from), self._place(instruction)
        name = re.split(r"[:@]", image.rpartition("/")[2])[0]
        for flag in instruction.flags:
            if (platform := flag.removeprefix("--platform=linux/")) in arch.ARCHITECTURES:
                self.keys["architectures"] = [platform]
        if self.clues.add_image(image, place):
            self._workdir = self._variables["HOME"] = _RAY_HOME
            self.starts_from_ray = True
            if name != "ray":
                raise _CannotCarry("its packages beside Ray are not carried over")
        elif python := re.fullmatch(r"(?:.*library/|docker\.io/)?python(?::(3\.\d+)?.*)?", image):
            self.clues.python += [(python[1], place)] if python[1] else []
        elif _CUDA_BASE.fullmatch(image):
            self.keys["base"], self.clues.gpu = _valid("base", image), place
        elif re.fullmatch(r"(.*library/|docker\.io/)?(debian|ubuntu)([:@].*)?", image):
            self.not_needed.append(f"FROM {name}")
        else:
            self.clues.gpu = place if re.search(r"cuda|nvidia|nvcr", image) else ""
            raise _CannotCarry("what this base has is not carried over")

    @staticmethod
    def _pairs(instruction: Instruction) -> Iterator[tuple[str, str | None]]:
        if instruction.name == "ARG":
            parts = (word.partition("=") for word in instruction.args)
            return ((name, value if equals else None) for name, equals, value in parts)
        return zip(instruction.args[::3], instruction.args[1::3], strict=False)

    def _set(self, instruction: Instruction) -> None:
        """The entry under `todo` has the name alone, so that no value can leak through it."""
        known = dict(self._variables)
        for name, word in self._pairs(instruction):
            name = name.strip("'\"")
            try:
                if word is not None or _CHOOSES_PACKAGES.fullmatch(name):
                    known[name] = self._set_one(instruction.name, name, word or "")
                elif name in self._before_from:
                    known[name] = self._before_from[name]
            except _CannotCarry as reason:
                known.pop(name, None)
                if instruction.name == "ENV":
                    self.keys.get("env", {}).pop(name, None)
                if instruction.name != "ARG" or _CHOOSES_PACKAGES.fullmatch(name):
                    self._leave(instruction, str(reason), f"{instruction.name} {name}")
            if instruction.name == "ENV":
                self._set_by_env.add(name)
            elif instruction.name == "LABEL":
                known = dict(self._variables)
            elif name in self._set_by_env and known.get(name) != self._variables.get(name):
                known.pop(name, None)  # BuildKit goes on with the ARG's value, and the classic builder with the ENV's
        self._variables = {name: value for name, value in known.items() if name != "PATH"}

    def _set_one(self, kind: str, name: str, word: str) -> str:
        if name in ("CUDA_VERSION", "NVIDIA_DRIVER_CAPABILITIES") and kind == "ENV":
            self.clues.gpu = self.clues.gpu or self._place(self._last[kind])
        if name == "CUDA_VERSION" and kind == "ENV":
            raise _CannotCarry("the image has CUDA only from its packages, or from a 'base' of NVIDIA's")
        if _CHOOSES_PACKAGES.fullmatch(name):
            raise _CannotCarry("it may decide which packages are installed")
        if _is_secret(name, word):
            raise _CannotCarry("it may be a secret, which belongs in the Pod and not in the image")
        value = self._expanded(word, PATH="\0") if name == "PATH" else self._expanded(word)
        if kind == "LABEL":
            self.keys["labels"] = _valid("labels", {**self.keys.get("labels", {}), name: value})
        elif kind == "ARG":
            pass
        elif name == "PATH":
            if value.split(":").count("\0") != 1 or not value.endswith("\0"):
                raise _CannotCarry("'path' can only put folders before the others")
            folders = [each for each in value.split(":")[:-1] if not _OF_ANOTHER_PYTHON.fullmatch(each)]
            self.keys["path"] = _valid("path", [*folders, *self.keys.get("path", ())])
        elif _FOR_THE_BUILD.fullmatch(name):
            self.not_needed.append(f"ENV {name}")
        elif _OF_THE_IMAGE.fullmatch(name):
            raise _CannotCarry
        else:
            _require_reachable(value)
            value = value.strip(":") if name == "PYTHONPATH" else value
            self.keys["env"] = _valid("env", {**self.keys.get("env", {}), name: value.replace("$", "$$")})
        return value

    def _in_image(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self._workdir, path))

    def _change_folder(self, instruction: Instruction) -> None:
        self._workdir = self._in_image(self._expanded(instruction.args[0]))

    def _run(self, instruction: Instruction) -> None:
        if any(not flag.startswith("--mount=") or "type=cache" not in flag for flag in instruction.flags):
            raise _CannotCarry
        lexer = ShellLex(self._escape, raw_quotes=True, raw_escapes=True, env=self._variables)
        try:
            commands = (
                [instruction.args] if instruction.json else shell.commands_in(lexer.process_word(instruction.args[0]))
            )
        except ValueError:
            commands = None
        rest = self.installs.add(commands) if commands else None
        if rest is None or rest == commands:
            raise _CannotCarry
        if rest:
            self._leave(instruction, text=f"RUN {' && '.join(map(_as_typed, rest))}")

    def _matches(self, pattern: str) -> list[Path]:
        """A Dockerfile does not say what its context is. That is the nearest folder that has the file."""
        pattern = posixpath.normpath(pattern.lstrip("/") or ".")
        folder = self.reader.project.folder
        if pattern == ".":
            return [folder if self.path.is_relative_to(folder) else self.root]
        contexts = () if ".." in pattern.split("/") or "**" in pattern else (self.path.parent, folder, self.root)
        try:
            return next(filter(None, (sorted(context.glob(pattern)) for context in contexts)), [])
        except OSError:
            raise _CannotCarry from None

    def _copy(self, instruction: Instruction) -> None:
        *patterns, target = map(self._expanded, instruction.args)
        found = [self._matches(pattern) for pattern in patterns]
        unpacks = instruction.name == "ADD" and any(re.search(r"\.(tar(\.\w+)?|t[gbx]z2?)$", each) for each in patterns)
        if (
            unpacks
            or any(not re.match("--(chown|link)", flag) for flag in instruction.flags)
            or not (found and all(found))
        ):
            raise _CannotCarry
        place = self._in_image(target)
        is_folder = target.endswith("/") or posixpath.basename(target) in (".", "..") or sum(map(len, found)) > 1
        is_folder |= place in (self._workdir, _RAY_HOME, "/tmp", "/opt", "/usr/local/bin")
        for source in (each for own in found for each in own):
            destination = posixpath.join(place, source.name) if is_folder and not source.is_dir() else place
            self._copies.append(_Copy(instruction, source, destination))

    def _source_of(self, path: str) -> str | None:
        path = self._in_image(path)
        for copy in reversed(self._copies):
            below = posixpath.relpath(path, copy.destination)
            if not below.startswith("..") and (source := Path(os.path.normpath(copy.source / below))).exists():
                return self._relative(source)
            if posixpath.dirname(copy.destination) == path and copy.source.name in ("pyproject.toml", "setup.py"):
                return self._relative(copy.source.parent)
        return None

    def _finish(self) -> None:
        self.clues.python[:0] = [(self.installs.python, self._relative(self.path))] if self.installs.python else []
        self._place_files()
        if (user := self._last.get("USER")) and not re.fullmatch(
            r"(ray|1000|\$\{?RAY_UID\}?)(:.*)?", "".join(user.args)
        ):
            self._leave(user, "the image runs as ray, or as the Pod's runAsUser")
        if command := self._last.get("CMD"):
            shell_words = self._last["SHELL"].args if "SHELL" in self._last else ["/bin/sh", "-c"]
            words = command.args if command.json else [*shell_words, *command.args]
            try:
                if (
                    "ENTRYPOINT" in self._last
                    or not (command.args or command.json)
                    or redact.may_hold_secret(" ".join(words))
                ):
                    raise _CannotCarry
                if _STARTS_ANOTHER_PYTHON.search(" ".join(words)):
                    raise _CannotCarry("the image has one Python, on PATH, so 'command' needs only the program's name")
                self.keys["command"] = _valid("command", words)
            except _CannotCarry as reason:
                self._leave(command, str(reason))

    def _place_files(self) -> None:
        """An app's files go to its working folder. Only what the Dockerfile puts elsewhere needs `files`."""
        folder = self.reader.project.folder
        whole = next((each for each in reversed(self._copies) if each.source == folder), None)
        last = self._last.get("WORKDIR") or self._last.get("CMD")
        workdir = whole.destination if whole else self._workdir if last else None
        self.copies_all = whole is not None
        if last and workdir != self._workdir:
            self._leave(last, f"the working folder is {workdir}, where the project is, and not {self._workdir}")
        for copy in (each for each in self._copies if each is not whole):
            is_inside = workdir not in (None, "/") and copy.source.is_relative_to(folder)
            is_there = is_inside and copy.destination == f"{workdir}/{copy.source.relative_to(folder).as_posix()}"
            is_for_pip = self._relative(copy.source) in self.installs.requirements or _SAYS_DEPENDENCIES.fullmatch(
                copy.source.name
            )
            try:
                if _holds_credentials(copy.source):  # under `files`, the audit would take it as meant to be published
                    raise _CannotCarry("it holds credentials, which belong in the Pod and not in the image")
                if not (is_for_pip or (is_there and not _is_ignored(copy.source))):
                    if (source := self._relative(copy.source)) in self.keys.get("files", ()):
                        raise _CannotCarry
                    self._require_lasting(copy, workdir or WORKDIR)
                    self.keys["files"] = _valid("files", {**self.keys.get("files", {}), source: copy.destination})
            except _CannotCarry as reason:
                self._leave(copy.instruction, str(reason))
        cause = whole.instruction if whole else self._last.get("WORKDIR")
        try:
            _require_reachable(workdir or "")
            self.keys |= {"workdir": _valid("workdir", workdir)} if workdir and (cause or workdir != "/") else {}
        except _CannotCarry:
            self._leave(cause or self._last["FROM"], f"{workdir} cannot be the working folder")

    def _require_lasting(self, copy: _Copy, workdir: str) -> None:
        """The project's files lie above those of `files`, whatever the order in the Dockerfile was."""
        _require_reachable(copy.destination)
        place, folder = PurePosixPath(copy.destination), self.reader.project.folder
        if place.is_relative_to("/tmp"):
            raise _CannotCarry("it may serve only the build, and else belongs under 'files'")
        for source in sorted(copy.source.rglob("*")) if copy.source.is_dir() else [copy.source]:
            if (path := place / source.relative_to(copy.source)).is_relative_to(workdir):
                own = folder / path.relative_to(workdir)
                if own.is_file() and own != source and not _is_ignored(own):
                    raise _CannotCarry(f"{self._relative(own)} would hide it, so use both 'files' and 'ignore'")


def may_hold_secret(path: Path) -> bool:
    """Whether any part of a Dockerfile may, also a comment or a here-document. The digest of a base is none."""
    text = re.sub(r"@sha256:\w+", "", path.read_text("utf-8", "replace"))
    return redact.speaks_of_secret(text) or redact.may_hold_secret(text)


def _is_secret(name: str, value: str) -> bool:
    return redact.is_secret_name(name) or redact.may_hold_secret(value)


def _as_typed(command: Sequence[str]) -> str:
    return " ".join(shlex.quote(word) if " " in word else word for word in command)


def _line_of(instruction: Instruction) -> str:
    """In the JSON form, the quotes would part an option from its value."""
    return " ".join([instruction.name, *instruction.args]) if instruction.json else instruction.original


def _holds_credentials(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(textfile.MAX_BYTES)
    return b"PRIVATE KEY--" in start or bool(credentials.kind_of(path.as_posix(), lambda: [start]))


def _is_ignored(path: Path) -> bool:
    """What git ignores is none of the project's files."""
    return bool(git.ignored_among(path.parent, [path.name]))
