"""Read a Dockerfile of our own templates: which stages, files and contexts each stage is made from."""

import json
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

_FROM = re.compile(r"FROM (?:--platform=\S+ )?(?P<parent>\S+)(?: AS (?P<name>\S+))?")
_FLAGS = re.compile(r"\w+((?: +--\S+)*) *(.*)")
_EVERYTHING = "."


@dataclass(frozen=True)
class Sources:
    """All that some instructions are made from, directly or through other stages."""

    stages: dict[str, Sequence[str]]
    """The instructions of each stage, by its name."""
    paths: frozenset[str]
    """What they read in the Dockerfile's own folder."""

    def files(self, names: Collection[str]) -> list[str]:
        """Those of the folder's files that lie at or under one of the paths."""
        if _EVERYTHING in self.paths:
            return sorted(names)
        return sorted(name for name in names if any(f"{name}/".startswith(f"{path}/") for path in self.paths))


def command_of(instruction: str) -> str:
    """An instruction without its keyword and flags."""
    return _split(instruction)[1]


def _split(instruction: str) -> tuple[list[str], str]:
    match = _FLAGS.fullmatch(instruction)
    assert match, instruction
    return match[1].split(), match[2]


def _mounts(flags: Sequence[str]) -> Iterator[dict[str, str]]:
    for flag in flags:
        if flag.startswith("--mount="):
            fields = (field.partition("=") for field in flag.removeprefix("--mount=").split(","))
            yield {key: value for key, _, value in fields}


def _stages_named(instruction: str) -> list[str]:
    if start := _FROM.fullmatch(instruction):
        return [start["parent"]]
    flags, _ = _split(instruction)
    copied = [flag.removeprefix("--from=") for flag in flags if flag.startswith("--from=")]
    return copied + [mount["from"] for mount in _mounts(flags) if "from" in mount]


def _paths_read(instruction: str) -> list[str]:
    """Where a path is not plainly written, the answer is the whole folder."""
    flags, rest = _split(instruction)
    bound = (mount for mount in _mounts(flags) if mount.get("type", "bind") == "bind" and "from" not in mount)
    paths = [mount.get("source", _EVERYTHING) for mount in bound]
    if instruction.startswith(("COPY ", "ADD ")) and not _stages_named(instruction):
        paths += (json.loads(rest) if rest.startswith("[") else rest.split())[:-1]
    plain = [posixpath.normpath(path.lstrip("/")) for path in paths]
    return [path if re.fullmatch(r"\w[\w./+-]*", path) else _EVERYTHING for path in plain]


def _instructions(dockerfile: str) -> list[str]:
    without_comments = re.sub(r"^ *#.*\n", "", dockerfile, flags=re.M)
    lines = without_comments.replace("\\\n", "").split("\n")
    return [line.strip() for line in lines if line.strip()]


class Stages:
    """The stages of a Dockerfile, as they are built for one architecture."""

    def __init__(self, dockerfile: str, arch: str) -> None:
        self._arch = arch
        self.named: dict[str, list[str]] = {}
        self.last: list[str] = []
        for instruction in _instructions(dockerfile):
            if start := _FROM.fullmatch(instruction):
                self.last = []
                if start["name"]:
                    self.named[start["name"]] = self.last
            self.last.append(instruction)

    def sources(self, instructions: Sequence[str]) -> Sources:
        """Follow the instructions through every stage that they start from, copy from or mount."""
        stages: dict[str, Sequence[str]] = {}
        paths: set[str] = set()
        pending = list(instructions)
        while pending:
            instruction = pending.pop()
            paths.update(_paths_read(instruction))
            for written in _stages_named(instruction):
                name = written.replace("$TARGETARCH", self._arch)
                if name not in stages and name not in ("scratch", "${BASE}"):
                    stages[name] = self.named.get(name, [])  # a named context needs no stage
                    pending += stages[name]
        return Sources(stages, frozenset(paths))
