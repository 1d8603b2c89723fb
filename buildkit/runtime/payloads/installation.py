"""Ask how Ray is installed. No cluster is joined, and Ray is imported only where it must be: QEMU is slow at it."""

import os
import runpy
import shutil
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def resolve() -> None:
    """Fail unless `ray` is on PATH and this Python has Ray."""
    if not shutil.which("ray"):
        sys.exit(f"ray is not on PATH ({os.environ.get('PATH')})")
    if not find_spec("ray"):
        sys.exit(f"python is {sys.executable}, which has no Ray")


def absent(modules: list[str]) -> list[str]:
    return [module for module in modules if not find_spec(module)]


def load(commands: list[str], compiled: list[str]) -> None:
    """Load Ray's command line, the modules of its commands, and those of the compiled modules that are installed."""
    from ray.scripts.scripts import cli

    cli.main(["--help"], standalone_mode=False)
    for module in commands:  # The command line hides why one of these does not load.
        import_module(module)
    if "job" not in cli.commands:
        sys.exit("`ray job` is missing")
    for module in compiled:
        if find_spec(module.partition(".")[0]):
            import_module(module)


def health_checks(addresses: list[str]) -> dict[str, Any]:
    """Run `ray health-check` for each address, in forks of this process. Return each one's status and peak memory."""
    import_module("ray")
    launcher, forks, answers = str(shutil.which("ray")), {}, {}
    for address in addresses:
        if (pid := os.fork()) == 0:
            sys.argv = [launcher, "health-check", "--address", address]
            runpy.run_path(launcher, run_name="__main__")
            sys.exit()
        forks[address] = pid
    for address, pid in forks.items():
        _, status, usage = os.wait4(pid, 0)
        answers[address] = {"code": os.waitstatus_to_exitcode(status), "peak_bytes": usage.ru_maxrss * 1024}
    return answers
