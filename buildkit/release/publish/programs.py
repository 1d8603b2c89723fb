"""Run syft and cosign."""

import os
import shutil

from buildkit.errors import Failure, NotReady
from buildkit.registry import credentials
from buildkit.util import processes

SECONDS = 1800


def require(program: str) -> str:
    """The path of a program that must be installed."""
    if path := shutil.which(program):
        return path
    raise NotReady(
        f"{program} is not installed.", f"Install it, for example with Homebrew or from conda-forge: {program}."
    )


def environment(**more: str) -> dict[str, str]:
    """Ours, with the folder that holds the registry logins."""
    return os.environ | {"DOCKER_CONFIG": str(credentials.config_folder()), **more}


def require_success(program: str, code: int | None, said: str) -> None:
    """Raise what an exit status means."""
    if code is None:
        raise Failure(f"{program} did not finish in 30 minutes.", "Run the command again.")
    if code:
        last = "\n".join(said.strip().splitlines()[-5:])
        raise Failure(f"{program} failed: {last}", "Fix that, and run the command again.")


def run(program: str, *arguments: str, **env: str) -> str:
    """The output of a program that must succeed."""
    done = processes.run([require(program), *arguments], env=environment(**env), timeout=SECONDS)
    require_success(program, done.code, done.stderr)
    return done.stdout
