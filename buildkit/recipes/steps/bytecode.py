"""Compile /out with the build platform's Python, which is the image's own version."""

import fcntl
import hashlib
import os
import subprocess
import sys
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from seal import OUT, PREFIX, names_under, set_times

PYTHON = str(PREFIX / "bin" / "python")
CACHE = Path("/cache/bytecode")
VERSION = "import sys; print(sys.implementation.cache_tag, sys.version)"
# Each file always meets the same predecessors in its process, so its bytes never vary.
SHARDS = 4
COMPILE = """
import py_compile, sys
for path in sys.stdin.read().splitlines():
    py_compile.compile("/out" + path, dfile=path, quiet=2, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
"""


def compile_shard(sources: list[str]) -> None:
    command = [PYTHON, "-S", "-B", "-W", "ignore", "-c", COMPILE]
    listing = "".join(f"{source}\n" for source in sources).encode()
    if subprocess.run(command, input=listing, env={**os.environ, "PYTHONHASHSEED": "0"}).returncode:
        sys.exit("Compiling bytecode failed.")


def compile_once(sources: list[str], version: str) -> None:
    """The architectures mostly have the same sources, so the second takes the first one's bytecode."""
    key = hashlib.sha256(f"{version}{COMPILE}".encode())
    for source in sources:
        with open(f"{OUT}{source}", "rb") as stream:
            key.update(os.fsencode(source) + hashlib.sha256(stream.read()).digest())
    kept = CACHE / key.hexdigest()
    CACHE.mkdir(exist_ok=True)
    with kept.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if kept.exists():
            with zipfile.ZipFile(kept) as archive:
                # zipfile fails if another shard makes a folder just before it does.
                for folder in set(map(os.path.dirname, archive.namelist())):
                    (OUT / folder).mkdir(exist_ok=True)
                archive.extractall(OUT)
            return
        compile_shard(sources)
        with zipfile.ZipFile(kept.with_suffix(".part"), "w") as archive:
            for folder, name in map(os.path.split, sources):
                output = f"{folder}/__pycache__/{name[:-3]}.{version.split()[0]}.pyc"
                if os.path.exists(f"{OUT}{output}"):  # a source with a syntax error has none
                    archive.write(f"{OUT}{output}", output)
        kept.with_suffix(".part").rename(kept)


def compile_all(*more: Path) -> None:
    """Sources get their final times first. Bytecode is then valid, and an edit in a derived image still counts."""
    set_times()
    folders = tuple(f"{folder}/" for folder in more)
    lines = sorted(
        f"{path.removeprefix(str(OUT))}\n"
        for path in names_under(OUT)
        if path.endswith(".py") and not path.endswith("/.py") and "/tests/" not in path and os.path.isfile(path)
        if "/lib/" in path or path.startswith(folders)
    )
    shards = [[line[:-1] for line in lines[index::SHARDS]] for index in range(SHARDS)]
    work: Callable[[list[str]], None] = compile_shard
    if CACHE.parent.is_dir() and not more:  # a project's own files stay out of the cache
        version = subprocess.check_output([PYTHON, "-S", "-B", "-c", VERSION], text=True)
        work = partial(compile_once, version=version)
    with ThreadPoolExecutor(SHARDS) as pool:
        list(pool.map(work, shards))


if __name__ == "__main__":
    compile_all()
