"""Let a driver find its raylet under QEMU, which puts two words of its own before each command line.

A job loads this as its module `usercustomize`. Our own drivers import it.
"""

import importlib.util
import sys
from typing import Any


def see_through_qemu() -> None:
    ray = importlib.util.find_spec("ray")
    assert ray
    assert ray.submodule_search_locations
    sys.path.append(f"{ray.submodule_search_locations[0]}/thirdparty_files")  # Ray brings its own psutil.
    psutil = importlib.import_module("psutil")
    sys.path.pop()
    original = psutil.Process.cmdline

    def cmdline(process: Any) -> Any:
        words = original(process)
        return words[2:] if words and any(name in words[0] for name in ("qemu", "binfmt", "rosetta")) else words

    psutil.Process.cmdline = cmdline


see_through_qemu()
