"""The program: `ray-buildkit`, or `python -m buildkit`."""

import atexit
import gc
import os


def run() -> None:
    """Run the command line, less the work that a short process has no use for."""
    gc.set_threshold(100_000)  # importing makes many objects, and next to no garbage
    atexit.register(gc.freeze)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # or it reads every installed package's metadata

    from buildkit.cli import main

    main(prog_name="ray-buildkit")


if __name__ == "__main__":
    run()
