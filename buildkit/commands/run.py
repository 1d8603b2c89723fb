"""Run a shell or a command in an image, on this machine."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from buildkit.commands.local import container
from buildkit.errors import BadInput
from buildkit.release.pipeline import Pipeline
from buildkit.util import processes


@dataclass(frozen=True)
class Ran:
    """What was run, and how it ended."""

    target: str
    digest: str
    status: int
    """The command's exit status. Docker gives 125, 126 or 127 if it could not start the command."""


def run(
    pipeline: Pipeline,
    image: str | None = None,
    command: Sequence[str] = (),
    *,
    arch: str | None = None,
    env: Mapping[str, str] | None = None,
    to_stderr: bool = False,
) -> Ran:
    """Build the image if need be, and run the command with this process's standard streams."""
    for name in env or {}:
        if name.split() != [name] or name.startswith("#") or "=" in name:
            raise BadInput(f"{name!r} cannot be the name of a variable.", "Write it as -e NAME or -e NAME=VALUE.")
    chosen = container.one_image(pipeline.project, image or "default")
    target = container.one_target(pipeline, chosen, image, arch)
    # An image without Ray may have no shell, so it runs its own entrypoint.
    command = command or (["/bin/bash"] if chosen.ray else [])
    has_terminal = sys.stdin.isatty() and sys.stdout.isatty() and not to_stderr
    with (
        container.loaded(pipeline, target) as local,
        local.started(
            ["--tty"] if has_terminal else [], command, env or {}, terminal=True, stdout=2 if to_stderr else None
        ) as process,
    ):
        status = processes.finish(process, float("inf"))
    assert status is not None
    return Ran(target.id, local.digest, status)
