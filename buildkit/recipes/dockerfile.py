"""An image as data: its layers, and the stages and files that each is made from.

Every part here prints as its lines in a Dockerfile. A layer's fingerprint is taken from the same parts, so an
instruction cannot read a stage or a file that the fingerprint does not know of.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

EPOCH = 946684800
"""The time of every file, as in steps/seal.py."""
_NEXT_LINE = " \\\n    "
_WIDTH = 110


def quoted(text: str) -> str:
    """A value for ENV or LABEL that Docker reads back exactly."""
    return '"' + re.sub(r'([\\"$])', r"\\\1", text) + '"'


def arguments(words: Iterable[str]) -> str:
    """A list in Docker's exec form, which no shell reads."""
    return json.dumps(list(words), ensure_ascii=False)


def pairs(keyword: str, values: Mapping[str, str]) -> str:
    """An ENV or a LABEL instruction."""
    return f"{keyword} " + _NEXT_LINE.join(f"{key}={quoted(value)}" for key, value in values.items())


def _wrapped(words: Iterable[str]) -> str:
    lines: list[str] = []
    for word in words:
        if lines and len(lines[-1]) + len(word) < _WIDTH:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return _NEXT_LINE.join(lines)


@dataclass(frozen=True)
class Copy:
    """A COPY instruction. With no `origin`, it takes files from the Dockerfile's own folder."""

    sources: Sequence[str]
    destination: str
    origin: "Stage | None" = None
    link: bool = False

    def __str__(self) -> str:
        paths = [*self.sources, self.destination]
        flags = "--link " * self.link + (f"--from={self.origin.name} " if self.origin else "")
        are_plain = all(re.fullmatch(r"[\w./][\w./-]*", path) for path in paths)
        return f"COPY {flags}{' '.join(paths) if are_plain else arguments(paths)}"


@dataclass(frozen=True)
class Mount:
    """What a RUN sees at `target`. With no `origin`, `source` is a file of the Dockerfile's own folder."""

    target: str
    source: str = ""
    origin: "Stage | None" = None
    writable: bool = False

    def __str__(self) -> str:
        options = {"from": self.origin and self.origin.name, "source": self.source, "target": self.target}
        given = ",".join(f"{key}={value}" for key, value in options.items() if value)
        return f"--mount={given}" + ",rw" * self.writable


@dataclass(frozen=True)
class Run:
    """A RUN instruction. Its secrets and its cache serve downloads that a lock pins, so they decide nothing."""

    command: str
    mounts: Sequence[Mount] = ()
    secrets: Sequence[str] = ()
    cached: bool = False
    is_offline: bool = False

    def __str__(self) -> str:
        cache = ["--mount=type=cache,id=ray-buildkit,target=/cache"] if self.cached else []
        secrets = (f"--mount=type=secret,id={name}" for name in self.secrets)
        return (
            "RUN "
            + "--network=none " * self.is_offline
            + _wrapped([*map(str, self.mounts), *cache, *secrets, self.command])
        )


Instruction = Copy | Run | str
"""A plain text stands for an instruction that reads no file, such as ARG or ENV."""


@dataclass(frozen=True, eq=False)
class Stage:
    """A stage of a Dockerfile. An empty one on `scratch` is replaced by the build context of its name."""

    name: str
    parent: "Stage | str" = "scratch"
    instructions: Sequence[Instruction] = ()
    comment: str = ""

    @property
    def lines(self) -> list[str]:
        """Its instructions, starting with FROM."""
        parent = self.parent.name if isinstance(self.parent, Stage) else self.parent
        return [f"FROM {parent} AS {self.name}", *map(str, self.instructions)]

    def __str__(self) -> str:
        return "\n".join([*(f"# {line}" for line in self.comment.splitlines()), *self.lines])


BASE = Stage("base", "${BASE}")
STEPS = Stage("steps", comment="Replaced by --build-context: the scripts that the stages run.")


@dataclass
class Needs:
    """All that a stage is made from, directly or through other stages."""

    stages: dict[str, Stage] = field(default_factory=dict)
    """Each comes after those that it needs."""
    files: set[str] = field(default_factory=set)
    """Those of the Dockerfile's own folder."""
    steps: set[str] = field(default_factory=set)
    """The scripts that it takes from STEPS."""

    @classmethod
    def of(cls, stage: Stage) -> "Needs":
        needs = cls()
        needs._follow(stage)
        return needs

    def _follow(self, stage: Stage) -> None:
        for origin, paths in _reads(stage):
            if origin is None:
                self.files.update(paths)
            elif origin is STEPS:
                self.steps.update(paths)
            if origin and origin.name not in self.stages:
                self._follow(origin)
                self.stages[origin.name] = origin


def _reads(stage: Stage) -> Iterator[tuple[Stage | None, Sequence[str]]]:
    if isinstance(stage.parent, Stage):
        yield stage.parent, ()
    for instruction in stage.instructions:
        if isinstance(instruction, Copy):
            yield instruction.origin, instruction.sources
        elif isinstance(instruction, Run):
            yield from ((mount.origin, [mount.source]) for mount in instruction.mounts)


def text_of(last: Stage) -> str:
    """Return the Dockerfile that builds this stage, and holds nothing else."""
    return "\n\n".join(["ARG BASE", *map(str, Needs.of(last).stages.values()), str(last)]) + "\n"


def output_of(stage: Stage) -> Copy:
    """Return the instruction that makes a layer of what a stage has put under /out."""
    return Copy(["/out/"], "/", stage, link=True)


@dataclass(frozen=True)
class Streamed:
    """What the toolkit needs to make a layer itself, with the same files as the layer's stage gives."""

    outline: Stage
    """It fills /out with the layer's outer folders, as they fit onto the base, and downloads nothing."""

    @property
    def stages(self) -> list[Stage]:
        """All that the builder is asked for."""
        return [self.outline]


@dataclass(frozen=True)
class LayerSpec:
    """A layer that can be built, and reused, by itself."""

    name: str
    maker: Stage | Run
    """A stage that fills /out with the layer, or a command that runs in the image, on top of the layers below."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """The bytes of its downloads for each architecture, as far as the lock says."""
    absent_on: frozenset[str] = frozenset()
    """The architectures for which it holds nothing, and whose images leave it out."""
    is_large: bool = False
    """Whether it is one large wheel or a model, which compresses little."""
    is_portable: bool = False
    """Whether its bytes are the same for every architecture and base."""
    is_reusable: bool = True
    """False if the lock does not decide its bytes, or if it changes with every edit."""
    streamed: Streamed | None = None
    """With this, only a build of the whole Dockerfile runs its stage."""
    is_step: bool = False
    """Whether it holds what a step of `run` has changed in the layers below it."""

    @property
    def instruction(self) -> Copy | Run:
        """What adds it to the image."""
        return output_of(self.maker) if isinstance(self.maker, Stage) else self.maker


@dataclass(frozen=True)
class ImageSpec:
    """The last stage of a Dockerfile."""

    parent: Stage | str
    layers: Sequence[LayerSpec]
    settings: Sequence[str]
    """The ENV and LABEL instructions."""
    user: str
    command: str
    """The CMD or ENTRYPOINT instruction."""
    workdir: str = "/"
    """One of the layers holds this folder."""

    def stage_with(self, layers: Iterable[LayerSpec], *, configured: bool = True) -> Stage:
        """Return the image with only these layers. It has no WORKDIR, because that can add a layer of its own."""
        config = [*self.settings, f"USER {self.user}", self.command] if configured else []
        return Stage("image", self.parent, ["USER root", *(layer.instruction for layer in layers), *config])
