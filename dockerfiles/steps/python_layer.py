"""Finish a layer of conda packages in /out.

Python by itself is trimmed to what runs programs and builds extensions. Other conda packages may need any of its
programs and libraries, so with --whole only manuals go. With --unstripped, every file stays as conda has it.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from bytecode import compile_all
from seal import PREFIX, seal, staged, under

ROOT = staged(PREFIX)
NEVER_NEEDED = (
    *("**/__pycache__", "man", "share/man", "share/doc", "share/info"),
    *("conda-meta/history", "CACHEDIR.TAG", "__clobbers__"),
)
UNUSED = (
    *("**/*.a", "share/readline", "sbin", ".*"),
    *("compiler_compat", "*-conda*-linux-gnu", "lib/cmake", "lib/terminfo", "ssl/misc"),
    *(f"lib/python3*/{name}" for name in ("test", "idlelib", "tkinter", "turtle*", "lib2to3/tests", "*.orig")),
    *(f"lib/python3*/lib-dynload/{name}*" for name in ("_tkinter", "_test", "_ctypes_test", "xx")),
    *(f"lib/lib{name}*" for name in ("*san.so", "quadmath", "itm", "ncurses++", "form", "menu")),
)
TERMINALS = ("xterm", "screen", "tmux", "linux", "vt1", "vt2", "dumb", "ansi")


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def trim() -> None:
    doomed = [path for pattern in UNUSED for path in ROOT.glob(pattern)]
    # Programs such as openssl and xz would shadow the system's.
    doomed += [path for path in ROOT.glob("bin/*") if not path.name.startswith(("python", "pydoc"))]
    doomed += [path for path in ROOT.glob("include/*") if not path.name.startswith("python")]
    doomed += [path for path in ROOT.glob("lib/pkgconfig/*") if not path.name.startswith("python")]
    doomed += [path for path in ROOT.glob("share/terminfo/*/*") if not path.name.startswith(TERMINALS)]
    if "--lean" in sys.argv:
        # bin/python holds the whole interpreter; libpython is a second copy, for programs that embed it.
        doomed += ROOT.glob("lib/libpython3*")
        doomed += [] if any(ROOT.glob("lib/python3*/lib-dynload/_zstd*")) else ROOT.glob("lib/libzstd*")
    for path in doomed:
        remove(path)
    for path in list(under(ROOT)):
        if path.is_symlink() and not path.exists() and not path.readlink().is_absolute():
            path.unlink()


def is_elf(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(4) == b"\x7fELF"


def strip() -> None:
    programs = [path for path in under(ROOT) if path.suffix not in (".py", ".o") and is_elf(path)]
    subprocess.run(["eu-strip", *programs], check=True)


def record() -> None:
    """Scanners find the packages through conda-meta. Keep it true, and free of this build's URLs and folders."""
    for path in ROOT.glob("conda-meta/*.json"):
        package = json.loads(path.read_text())
        kept = {key: package[key] for key in ("name", "version", "build", "build_number", "subdir", "fn", "sha256")}
        kept["files"] = sorted(name for name in package["files"] if (ROOT / name).exists())
        path.write_text(json.dumps({**kept, "channel": "conda-forge"}, indent=1))


for needless in [path for pattern in NEVER_NEEDED for path in ROOT.glob(pattern)]:
    remove(needless)
if "--whole" not in sys.argv:
    trim()
if "--unstripped" not in sys.argv:
    strip()
record()
compile_all()
seal(PREFIX)
