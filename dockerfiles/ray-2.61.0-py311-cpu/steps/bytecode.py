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

from seal import OUT, PREFIX, set_times, staged, under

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
        key.update(os.fsencode(source) + hashlib.sha256(staged(Path(source)).read_bytes()).digest())
    kept = CACHE / key.hexdigest()
    tag = version.split()[0]
    outputs = [path.parent / "__pycache__" / f"{path.stem}.{tag}.pyc" for path in map(staged, map(Path, sources))]
    CACHE.mkdir(exist_ok=True)
    with kept.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if kept.exists():
            with zipfile.ZipFile(kept) as archive:
                archive.extractall(OUT)
            return
        compile_shard(sources)
        with zipfile.ZipFile(kept.with_suffix(".part"), "w") as archive:
            for path in filter(Path.exists, outputs):  # a source with a syntax error has none
                archive.write(path, path.relative_to(OUT))
        kept.with_suffix(".part").rename(kept)


def compile_all(*more: Path) -> None:
    """Sources get their final times first. Bytecode is then valid, and an edit in a derived image still counts."""
    set_times()
    lines = sorted(
        f"/{path.relative_to(OUT)}\n"
        for path in under(OUT)
        if path.suffix == ".py" and "tests" not in path.parts and path.is_file()
        if "lib" in path.parts or any(folder in path.parents for folder in more)
    )
    shards = [[line[:-1] for line in lines[index::SHARDS]] for index in range(SHARDS)]
    work: Callable[[list[str]], None] = compile_shard
    if CACHE.parent.is_dir() and not more:  # a project's own files stay out of the cache
        version = subprocess.check_output([PYTHON, "-S", "-B", "-c", VERSION], text=True)
        work = partial(compile_once, version=version)
    with ThreadPoolExecutor(SHARDS) as pool:
        list(pool.map(work, shards))
