"""Say what each job's entrypoint would run, without running it."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
PYTHON_FLAGS = re.compile(r"-[bBdOqsuv]+")


def has_module(name: str, folder: str) -> bool:
    """Look for a module as `python -m` would, but import none of its parents."""
    top, *rest = name.split(".")
    spec = PathFinder.find_spec(top, [folder, *filter(None, sys.path)])
    if spec is None and not os.path.exists(top):
        spec = find_spec(top)  # It may be built in, or come from an import hook.
    for part in rest:
        folders = list(spec.submodule_search_locations or ()) if spec else []
        spec = PathFinder.find_spec(part, folders)
    return spec is not None


def of_python(arguments: list[str], folder: str) -> dict[str, str]:
    first, second, *_ = *(word for word in arguments if not PYTHON_FLAGS.fullmatch(word)), "", ""
    if first == "-m" and re.fullmatch(r"\w+(\.\w+)*", second):
        return {"runs" if has_module(second, folder) else "lacks": f"the module {second}"}
    if first == "-c":
        return {"runs": "python"}
    if not re.fullmatch(r"[\w./][\w./ -]*", first):
        return {}
    script = Path(folder, first)
    return {"runs" if script.exists() else "lacks": f"the script {script}"}


def of_command(words: list[str], folder: str) -> dict[str, str]:
    """An empty answer means that only the shell can tell."""
    while words and (ASSIGNMENT.match(words[0]) or words[0] == "exec"):
        if words.pop(0).startswith(("PATH=", "PYTHONPATH=")):
            return {}
    if not words or not all(re.fullmatch(r"[\w./+ -]+", word) for word in words[: 1 + (words[0] == "cd")]):
        return {}
    if words[0] == "cd" and words[2:3] in (["&&"], [";"]):
        inner = os.path.join(folder, words[1])
        return of_command(words[3:], inner) if os.path.isdir(inner) else {"lacks": f"the folder {inner}"}
    program, *arguments = words
    kind = subprocess.run(["/bin/bash", "-c", 'type -t "$0"', program], capture_output=True, text=True).stdout
    if kind.strip() in ("builtin", "keyword"):
        return {}
    if not (path := shutil.which(os.path.join(folder, program) if "/" in program else program)):
        return {"lacks": f"the program {program}", "program": program}
    if re.fullmatch(r"python[\d.]*", os.path.basename(program)):
        return of_python(arguments, folder)
    if program in ("bash", "sh") and arguments and re.fullmatch(r"[\w./][\w./-]*", arguments[0]):
        script = Path(folder, arguments[0])
        return {"runs" if script.exists() else "lacks": f"the script {script}"}
    return {"runs": path}


def of_entrypoint(entrypoint: str) -> dict[str, str]:
    lexer = shlex.shlex(entrypoint, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return of_command(list(lexer), os.getcwd())
    except ValueError as error:
        return {"problem": f"a shell cannot read its entrypoint: {error}"}


def resolve(entrypoints: dict[str, str]) -> dict[str, dict[str, str]]:
    return {name: of_entrypoint(text) for name, text in entrypoints.items()}
