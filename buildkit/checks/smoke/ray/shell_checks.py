"""Checks that need the image, but no running Ray."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from buildkit.checks.smoke.ray.extras import compiled_modules
from buildkit.matrix import model
from buildkit.results import Check, Rejected, Verdict, check, failed, passed, too_slow
from buildkit.runtime import forks, payload
from buildkit.runtime.lab import LIFETIME, Lab, LoadedImage
from buildkit.runtime.logs import last_words, plain_lines
from buildkit.runtime.payloads.stand_in import SERVERS
from buildkit.runtime.places import Container
from buildkit.util import files
from buildkit.util.redact import redact

_DEFAULT_EXTRA = ("aiohttp", "aiohttp_cors", "grpc", "opencensus", "prometheus_client")
_FROM_THE_MATRIX = "This check comes from 'checks' in the matrix."
# The summaries of pytest and of unittest, which both can exit with 0 when no test has run.
_NOTHING_RAN = re.compile(
    r"^=* ?(no tests ran|(\d+ (skipped|deselected|warnings?|tests? collected)(, )?)+) in \S+|^Ran 0 tests"
    r"|^Ran (?P<all>\d+) tests? in .*\n+OK \(skipped=(?P=all)\)",
    re.M,
)
_SOME_RAN = re.compile(r"\b\d+ passed\b|^Ran [1-9].*\n+OK$", re.M)
SHELLS = {
    "with no shell": (),
    "under bash -c": ("/bin/bash", "-c", 'exec "$@"', "bash"),
    "under bash -lc": ("/bin/bash", "-lc", 'exec "$@"', "bash"),
}
"""The ways in which KubeRay starts a program."""


@dataclass(frozen=True)
class Shell:
    """An idle container of the image."""

    loaded: LoadedImage
    container: Container
    logs: Path
    """The folder in which logs are kept."""

    @classmethod
    def open(
        cls, lab: Lab, loaded: LoadedImage, role: str, env: Mapping[str, str] | None = None, lifetime: int = LIFETIME
    ) -> "Shell":
        container = lab.idle(loaded, role, env, lifetime=lifetime)
        loaded.require_emulator(container.execute(["/bin/bash", "-c", ":"], 60).output + container.logs())
        return cls(loaded, container, lab.logs)

    def require(self, command: list[str], what: str) -> str:
        return self.container.require(command, self.loaded.patience(90), what)

    def _load(self, compiled: list[str], what: str) -> None:
        commands = ["ray.dashboard.modules.job.cli", *(["ray.serve.scripts"] if self.loaded.scanned.has_serve else [])]
        seconds = self.loaded.patience(180)
        planned = self.loaded.scanned.source.planned
        is_app = planned and planned.application  # Use an interpreter that is warmed up anyway.
        python = forks.python(self.loaded, "ray.serve" if is_app and self.loaded.scanned.has_serve else SERVERS)
        payload.call(
            self.container, "installation.load", seconds, python=python, what=what, commands=commands, compiled=compiled
        )

    @cached_property
    def _failed_load(self) -> Rejected | None:
        """One process serves two checks, since most modules are the same."""
        try:
            self._load(compiled_modules(self.loaded.scanned), "importing the extras' compiled modules")
        except Rejected as rejection:
            return rejection
        return None

    def require_commands(self) -> None:
        if self._failed_load:
            self._load([], "loading Ray's commands")

    def require_compiled_modules(self) -> None:
        if self._failed_load:
            raise self._failed_load


def _resolves(shell: Shell, how: str) -> Verdict:
    python, seconds = [*SHELLS[how], "python"], shell.loaded.patience(90)
    payload.call(shell.container, "installation.resolve", seconds, python=python, what=f"python, {how},")
    return passed(f"ray and python resolve {how}")


@check(
    "path-login-shell", "Also set PATH in /etc/profile.d: /etc/profile resets it, and KubeRay up to v1.3 uses bash -lc."
)
def path_login_shell(shell: Shell) -> Verdict:
    return _resolves(shell, "under bash -lc")


@check("path-shell", "Set PATH with ENV: KubeRay from v1.4 uses bash -c, which reads no profile.")
def path_shell(shell: Shell) -> Verdict:
    return _resolves(shell, "under bash -c")


@check("path-exec", "Set PATH with ENV: some of KubeRay's sidecars start ray with no shell.")
def path_exec(shell: Shell) -> Verdict:
    return _resolves(shell, "with no shell")


@check("wget", "Install wget and grep: KubeRay's probes are made of them.")
def wget(shell: Shell) -> Verdict:
    said = shell.require(["/bin/bash", "-c", "set -o pipefail; wget --help 2>&1 | grep -i wget"], "wget")
    return passed(said.partition("\n")[0][:60])


@check("default-extra", "Install ray[default]: without it nothing answers KubeRay's probes.")
def default_extra(shell: Shell) -> Verdict:
    absent = payload.call(shell.container, "installation.absent", shell.loaded.patience(90), modules=_DEFAULT_EXTRA)
    return failed(f"ray[default] is not installed: no {', '.join(absent)}") if absent else passed("installed")


@check("cli-commands", "Add a missing module under 'pip'. Keep Ray's dependencies as of its release, as `lock` does.")
def cli_commands(shell: Shell) -> Verdict:
    shell.require_commands()
    has_serve = shell.loaded.scanned.has_serve
    return passed("job and serve load" if has_serve else "job loads; the extra 'serve' is not installed")


def own(wanted: model.OwnCheck, bash: Sequence[str] = ()) -> Check[Shell]:
    """A check from the matrix. Its whole output is kept, whether or not it passes. `bash` has its options."""
    commands = {"the import": ["python", "-c", f"import {', '.join(wanted.imports)}"]} if wanted.imports else {}
    commands |= {"the command": ["/bin/bash", *bash, "-c", wanted.command]} if wanted.command else {}

    def judge(shell: Shell) -> Verdict:
        log, said = shell.logs / f"{shell.loaded.scanned.arch}-own-{wanted.name}.log", ""
        seconds, where = shell.loaded.patience(wanted.timeout), f"Its whole output is in {log}."
        for what, command in commands.items():
            # Docker does not end a command whose caller has given up, and it would slow the checks after it.
            outcome = shell.container.execute(["timeout", "--signal=KILL", f"{seconds + 5:.0f}", *command], seconds)
            said += outcome.output
            files.write_atomic(log, redact(said))
            if outcome.code is None:
                remedy = f"If it needs longer, raise the check's  timeout: {wanted.timeout}  in the matrix. {where}"
                detail = f"{what} took more than {seconds:.0f} s: {last_words(outcome.output)}"
                return replace(too_slow(detail), remedy=remedy)
            if outcome.code:
                shell.container.require_running()
                detail = f"{what} ended with status {outcome.code}: {last_words(outcome.output)}"
                return replace(failed(detail, exit_status=outcome.code), remedy=f"{_FROM_THE_MATRIX} {where}")
        if (nothing := _NOTHING_RAN.search(plain := "\n".join(plain_lines(said)))) and not _SOME_RAN.search(plain):
            remedy = f"Correct the command, or add what makes the tests skip themselves. {where}"
            return replace(failed(f"the command ran no test: {nothing[0].strip('= ')}"), remedy=remedy)
        return passed(wanted.command or f"imported {', '.join(wanted.imports)}")

    return Check(f"own-{wanted.name}", _FROM_THE_MATRIX, judge, version="2")


PREREQUISITES = (path_login_shell, path_shell, path_exec, wget)
