"""Say what each job's entrypoint would run, and whether its imports would succeed, without running it."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from . import script_imports

ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
PYTHON_FLAGS = re.compile(r"-[bBdOqsuv]+")


def has_module(name: str, folder: str) -> bool:
    """Look for a module as `python -m` would, but import none of its parents."""
    parts = name.split(".")
    if specs := script_imports.specs_along(name, [folder, *filter(None, sys.path)]):
        return len(specs) == len(parts)
    return find_spec(parts[0]) is not None  # It may be built in, or come from an import hook.


def starts_of(script: Path) -> list[dict[str, str]]:
    """Python looks for modules beside the file that it runs, wherever a link to that is."""
    file = (script / "__main__.py" if script.is_dir() else script).resolve()
    is_source = file.is_file() and file.suffix not in (".pyc", ".pyz", ".zip")
    return [{"script": str(file), "folder": str(file.parent)}] if is_source else []


def is_python_script(path: str) -> bool:
    with open(path, "rb") as program:
        return bool(re.match(rb"#!.*python", program.readline(200)))


def of_python(arguments: list[str], folder: str) -> dict[str, Any]:
    first, second, *_ = *(word for word in arguments if not PYTHON_FLAGS.fullmatch(word)), "", ""
    if first == "-m" and re.fullmatch(r"\w+(\.\w+)*", second):
        if not has_module(second, folder):
            return {"lacks": f"the module {second}"}
        return {"runs": f"the module {second}", "starts": [{"module": second, "folder": folder}]}
    if first == "-c":
        is_literal = not re.search(r"[$`]", second)
        return {"runs": "python", "starts": [{"code": second, "folder": folder}] if is_literal else []}
    if not re.fullmatch(r"[\w./][\w./ -]*", first):
        return {}
    script = Path(folder, first)
    return {"runs" if script.exists() else "lacks": f"the script {script}", "starts": starts_of(script)}


def of_command(words: list[str], folder: str) -> dict[str, Any]:
    """An empty answer means that only the shell can tell."""
    while words and (ASSIGNMENT.match(words[0]) or words[0] == "exec"):
        if words.pop(0).startswith(("PATH=", "PYTHONPATH=")):
            return {}
    if not words or not all(re.fullmatch(r"[\w./+ -]+", word) for word in words[: 1 + (words[0] == "cd")]):
        return {}
    if words[0] == "cd" and words[2:3] in (["&&"], [";"]):
        inner = os.path.join(folder, words[1])
        return of_command(words[3:], inner) if os.path.isdir(inner) else {"lacks": f"the folder {inner}"}
    answer = of_program(words[0], words[1:], folder)
    # The first command may make the files of a later one, so of those only the Python code that exists is judged.
    end = next((index for index, word in enumerate(words) if word in ("&&", ";")), len(words))
    if "runs" in answer:
        answer["starts"] = [*answer.get("starts", ()), *of_command(words[end + 1 :], folder).get("starts", ())]
    return answer


def of_uv_run(path: str, arguments: list[str], folder: str) -> dict[str, Any]:
    """Ask the image's launcher of `uv run` what it would do."""
    launcher = runpy.run_path(path)
    if (words := launcher["words_of_run"](arguments)) is None:
        return {"runs": path, "starts": []}
    try:
        call = launcher["parse"](words)
        here = Path(folder, call.last("--directory")).resolve()
        if not here.is_dir():
            return {"lacks": f"the folder {here}"}
        launcher["code_of"](call, launcher["recorded"](), os.environ, here)
    except launcher["OwnEnvironment"] as reason:
        return {"problem": f"uv would install packages at every start, because {reason}"}
    if call.command and re.fullmatch(r"[\w./+ -]+", call.command[0]):
        return of_program(call.command[0], call.command[1:], str(here))
    return {}


def of_program(program: str, arguments: list[str], folder: str) -> dict[str, Any]:
    kind = subprocess.run(["/bin/bash", "-c", 'type -t "$0"', program], capture_output=True, text=True).stdout
    if kind.strip() in ("builtin", "keyword"):
        return {}
    if not (path := shutil.which(os.path.join(folder, program) if "/" in program else program)):
        return {"lacks": f"the program {program}", "program": program}
    if re.fullmatch(r"python[\d.]*", os.path.basename(program)):
        return of_python(arguments, folder)
    if path.endswith("/uv-run/uv"):
        return of_uv_run(path, arguments, folder)
    if program in ("bash", "sh") and arguments and re.fullmatch(r"[\w./][\w./-]*", arguments[0]):
        script = Path(folder, arguments[0])
        return {"runs" if script.exists() else "lacks": f"the script {script}"}
    return {"runs": path, "starts": starts_of(Path(path)) if is_python_script(path) else []}


def of_entrypoint(entrypoint: str) -> dict[str, Any]:
    lexer = shlex.shlex(entrypoint, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return of_command(list(lexer), os.getcwd())
    except ValueError as error:
        return {"problem": f"a shell cannot read its entrypoint: {error}"}


def resolve(entrypoints: dict[str, str], own: list[str], skip: list[str], seconds: float) -> dict[str, dict[str, Any]]:
    answers = {name: of_entrypoint(text) for name, text in entrypoints.items()}
    for answer in answers.values():
        answer["imports"] = [script_imports.check(start, own, skip, seconds) for start in answer.pop("starts", ())]
    return answers
