"""Join the cluster, call the function that the first argument names, and print its answer as JSON."""

import json
import sys
from typing import Any

import ray


def see_through_qemu() -> None:
    """QEMU puts two words of its own before each command line, which hides the raylet from a driver."""
    import psutil

    original = psutil.Process.cmdline

    def cmdline(process: Any) -> Any:
        words = original(process)
        return words[2:] if words and any(name in words[0] for name in ("qemu", "binfmt", "rosetta")) else words

    psutil.Process.cmdline = cmdline  # type: ignore[method-assign,assignment]


if __name__ == "__main__":
    see_through_qemu()
    ray.init(address="auto", namespace="smoke", log_to_driver=False)
    print("\nRESULT " + json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)
