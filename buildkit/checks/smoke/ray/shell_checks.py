"""Checks that need the image, but no running Ray."""

from dataclasses import dataclass
from functools import cached_property

from buildkit.checks.smoke.ray.driver import payload
from buildkit.checks.smoke.ray.extras import compiled_modules
from buildkit.docker.engine import Outcome
from buildkit.matrix import model
from buildkit.results import Check, Verdict, check, failed, passed
from buildkit.runtime.lab import Container, LoadedImage

_DEFAULT_EXTRA = ("aiohttp", "aiohttp_cors", "grpc", "opencensus", "prometheus_client")
_COMMANDS_LOADED = "The commands have loaded."  # as payloads/commands.py says it


@dataclass(frozen=True)
class Shell:
    """An idle container of the image."""

    loaded: LoadedImage
    container: Container

    def require(self, command: list[str], what: str) -> str:
        return self.container.require(command, self.loaded.patience(90), what)

    @cached_property
    def _imports(self) -> Outcome:
        """One process for two checks, since most modules are the same."""
        scanned = self.loaded.scanned
        commands = ["ray.dashboard.modules.job.cli", *(["ray.serve.scripts"] if scanned.has_serve else [])]
        lists = (",".join(commands), ",".join(compiled_modules(scanned)))
        return self.container.execute(["python", "-c", payload("commands"), *lists], self.loaded.patience(180))

    def require_commands(self) -> None:
        if _COMMANDS_LOADED not in self._imports.output:
            self.container.require_success(self._imports, self.loaded.patience(180), "loading Ray's commands")

    def require_compiled_modules(self) -> None:
        what = "importing the extras' compiled modules"
        self.container.require_success(self._imports, self.loaded.patience(180), what)


def _resolves(shell: Shell, prefix: list[str], how: str) -> Verdict:
    shell.require([*prefix, "python", "-c", payload("resolve")], f"python, {how},")
    return passed(f"ray and python resolve {how}")


@check(
    "path-login-shell", "Also set PATH in /etc/profile.d: /etc/profile resets it, and KubeRay up to v1.3 uses bash -lc."
)
def path_login_shell(shell: Shell) -> Verdict:
    return _resolves(shell, ["/bin/bash", "-lc", 'exec "$@"', "bash"], "under bash -lc")


@check("path-shell", "Set PATH with ENV: KubeRay from v1.4 uses bash -c, which reads no profile.")
def path_shell(shell: Shell) -> Verdict:
    return _resolves(shell, ["/bin/bash", "-c", 'exec "$@"', "bash"], "under bash -c")


@check("path-exec", "Set PATH with ENV: some of KubeRay's sidecars start ray with no shell.")
def path_exec(shell: Shell) -> Verdict:
    return _resolves(shell, [], "with no shell")


@check("wget", "Install wget and grep: KubeRay's probes are made of them.")
def wget(shell: Shell) -> Verdict:
    said = shell.require(["/bin/bash", "-c", "set -o pipefail; wget --help 2>&1 | grep -i wget"], "wget")
    return passed(said.partition("\n")[0][:60])


@check("default-extra", "Install ray[default]: without it nothing answers KubeRay's probes.")
def default_extra(shell: Shell) -> Verdict:
    program = "import sys, importlib.util as u; print('absent:', *(m for m in sys.argv[1:] if not u.find_spec(m)))"
    absent = shell.require(["python", "-c", program, *_DEFAULT_EXTRA], "python").rpartition("absent:")[2].split()
    return failed(f"ray[default] is not installed: no {', '.join(absent)}") if absent else passed("installed")


@check("cli-commands", "Add a missing module under 'pip'. Keep Ray's dependencies as of its release, as `lock` does.")
def cli_commands(shell: Shell) -> Verdict:
    shell.require_commands()
    has_serve = shell.loaded.scanned.has_serve
    return passed("job and serve load" if has_serve else "job loads; the extra 'serve' is not installed")


def own(wanted: model.Check) -> Check[Shell]:
    """A check from the matrix."""

    def judge(shell: Shell) -> Verdict:
        if wanted.imports:
            shell.require(["python", "-c", f"import {', '.join(wanted.imports)}"], "the import")
        if wanted.command:
            shell.require(["/bin/bash", "-c", wanted.command], "the command")
        return passed(wanted.command or f"imported {', '.join(wanted.imports)}")

    return Check(f"own-{wanted.name}", "This check comes from 'checks' in the matrix.", judge)


PREREQUISITES = (path_login_shell, path_shell, path_exec, wget)
