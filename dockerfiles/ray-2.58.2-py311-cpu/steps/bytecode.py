"""Compile /out with the build platform's Python, which is the image's own version."""

import os
import subprocess
import sys
from pathlib import Path

from seal import OUT, PREFIX, set_times, under

# Each file always meets the same predecessors in its process, so its bytes never vary.
SHARDS = 4
COMPILE = """
import py_compile, sys
for path in sys.stdin.read().splitlines():
    py_compile.compile("/out" + path, dfile=path, quiet=2, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
"""


def compile_all(*more: Path) -> None:
    """Sources get their final times first. Bytecode is then valid, and an edit in a derived image still counts."""
    set_times()
    sources = sorted(
        f"/{path.relative_to(OUT)}\n"
        for path in under(OUT)
        if path.suffix == ".py" and "tests" not in path.parts and path.is_file()
        if "lib" in path.parts or any(folder in path.parents for folder in more)
    )
    command = [str(PREFIX / "bin" / "python"), "-S", "-B", "-W", "ignore", "-c", COMPILE]
    environment = {**os.environ, "PYTHONHASHSEED": "0"}
    workers = [subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) for _ in range(SHARDS)]
    for index, worker in enumerate(workers):
        assert worker.stdin
        worker.stdin.write("".join(sources[index::SHARDS]).encode())
        worker.stdin.close()
    if any([worker.wait() for worker in workers]):  # noqa: C419 - wait for all of them
        sys.exit("Compiling bytecode failed.")
