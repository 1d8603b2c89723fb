"""Stand in for a GPU node's driver, look for that driver, and compile as Triton does."""

import ctypes
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

EXTENSION = """#include <Python.h>
#include <dlfcn.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "probe"};
PyMODINIT_FUNC PyInit_probe(void) { return PyModule_Create(&module); }
"""


def loaded_from(library: str) -> str:
    """The file that the dynamic loader takes for a library's name."""
    ctypes.CDLL(library)
    mapped = (line.split(None, 5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    stem = library.partition(".")[0]
    return next(path for path in mapped if Path(path).name.startswith((f"{stem}.", f"{stem}-")))


def make_driver(folder: str) -> None:
    """Any small library of this architecture can play libcuda, since it is only loaded."""
    for name in ("lib64", "bin"):
        Path(folder, name).mkdir()
    shutil.copy(loaded_from("libutil.so.1"), f"{folder}/lib64/libcuda.so.1")
    Path(folder, "bin/nvidia-smi").write_text("#!/bin/sh\n")
    subprocess.run(["chmod", "-R", "755", folder], check=True)


def find_driver() -> Any:
    try:
        library = loaded_from("libcuda.so.1")
    except OSError:
        library = ""
    return {"libcuda.so.1": library, "nvidia-smi": shutil.which("nvidia-smi") or ""}


def compile_extension() -> Any:
    """Triton takes CC, else gcc, else clang, and builds a Python extension that it then imports."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if not compiler or not shutil.which(compiler):
        return {"problem": f"CC is {compiler}, which is no program" if compiler else "there is no gcc or clang on PATH"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe.c").write_text(EXTENSION)
        build = [compiler, "probe.c", "-shared", "-fPIC", f"-I{sysconfig.get_paths()['include']}", "-o", "probe.so"]
        load = [sys.executable, "-c", "import ctypes; ctypes.PyDLL('./probe.so').PyInit_probe"]
        for command in (build, load):
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
            if done.returncode != 0:
                errors = [line for line in done.stderr.splitlines() if "error" in line.lower()]
                said = errors[0] if errors else f"status {done.returncode}"
                return {"problem": f"{compiler} cannot build a Python extension ({said[:200]})"}
    return {"compiler": compiler}
