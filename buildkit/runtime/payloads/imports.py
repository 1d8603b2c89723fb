"""Import what an image is meant to hold, and compile its loose scripts."""

import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator
from functools import reduce
from importlib import import_module, metadata
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, Optional

from . import stand_in
from .first_import import part_of_ray
from .main import MARK

# Wheels and projects often hold these by accident. They are for developers, and need developers' packages.
NOT_FOR_PRODUCTION = {
    *("test", "tests", "testing", "conftest", "setup", "build", "doc", "docs"),
    *("example", "examples", "samples", "benchmark", "benchmarks", "notebooks"),
}


def normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def installed(name: str) -> Any:
    """A marker may have kept a dependency out of this image."""
    return next(iter(metadata.distributions(name=name)), None)


def modules_of(package: Any) -> list[str]:
    """Return a package's top modules. In a namespace such as `google`, those are its own folders further down."""
    paths = {tuple(path.parts) for path in package.files or () if path.suffix in (".py", ".so")}
    found = set()
    for *folders, file in paths:
        depths = (depth for depth in range(1, len(folders) + 1) if (*folders[:depth], "__init__.py") in paths)
        depth = next(depths, None)
        if depth is None and file.endswith(".so") and not re.search(r"\.(cpython-.*|abi3)\.so$", file):
            continue  # This is a library, and no module.
        parts = folders[:depth] if depth else [*folders, file.partition(".")[0]]
        if all(part.isidentifier() for part in parts) and parts[-1] != "__main__":
            found.add(".".join(parts))
    return sorted(found)


def main_modules(package: Any, *, is_own: bool) -> list[str]:
    """Of another's package, the module that has its name stands for the rest, which may be optional plug-ins."""
    every = modules_of(package)
    named = [module for module in every if normal(module) == normal(package.metadata["Name"])]
    public = [name for name in every if "._" not in f".{name}" and NOT_FOR_PRODUCTION.isdisjoint(name.split("."))]
    return sorted({*named, *public}) if is_own else named or public


def requirements_of(package: Any) -> list[str]:
    unconditional = (line for line in package.requires or () if not re.search(r";.*\bextra\b", line))
    return [re.split(r"[^\w.-]", line)[0] for line in unconditional]


def is_skipped(module: str, skip: list[str]) -> bool:
    return any(f"{module}.".startswith(f"{name}.") or normal(module) == normal(name) for name in skip)


def with_colons(import_paths: list[str]) -> list[str]:
    return [path if ":" in path else ":".join(path.rsplit(".", 1)) for path in import_paths]


def references(wanted: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each MODULE or MODULE:ATTRIBUTE to load, with the name of its package."""
    own = [package for package in map(installed, wanted["own"]) if package]
    direct = {normal(name) for name in (*wanted["packages"], *(n for each in own for n in requirements_of(each)))}
    for name in () if wanted.get("only_own") else sorted(direct - {"ray", *map(normal, wanted["own"])}):
        if package := installed(name):
            yield from ((module, name) for module in main_modules(package, is_own=False))
    for package in own:
        name = package.metadata["Name"]
        yield from ((module, name) for module in main_modules(package, is_own=True))
        scripts = (entry for entry in package.entry_points if entry.group in ("console_scripts", "gui_scripts"))
        yield from ((entry.value.partition("[")[0].replace(" ", ""), name) for entry in scripts)
    folders = [path.parent.name for path in Path(wanted["folder"]).glob("*/__init__.py")] if wanted["folder"] else []
    yield from ((name, "") for name in sorted(folders) if name.isidentifier() and name not in NOT_FOR_PRODUCTION)
    yield from ((path, "") for path in with_colons(wanted["import_paths"]))


def load_one(name: str) -> None:
    """Load a MODULE or a MODULE:ATTRIBUTE, or carry out an import statement."""
    if name.startswith(("import ", "from ")):
        exec(name, {})
        return
    module, _, attributes = name.partition(":")
    reduce(getattr, filter(None, attributes.split(".")), import_module(module))


def load_each(names: list[str], folder: str, answers: Any, log: int) -> None:
    """This runs in a child process. It sends each name's traceback, or "", with its warnings. A traceback ends it."""
    os.dup2(log, 1)
    os.dup2(log, 2)
    if folder:  # A script finds modules in its own folder, and not in the working one.
        sys.path[:] = [folder, *filter(None, sys.path)]
    raised: list[str] = []
    for name in names:
        sys.argv = [name.partition(":")[0]]
        raised.clear()
        # `catch_warnings` would undo the filters that a module sets for those after it.
        warnings.showwarning = lambda message, category, *_, **__: raised.append(f"{category.__name__}: {message}")
        try:
            load_one(name)
        except BaseException:
            answers.send((traceback.format_exc(), []))
            return
        answers.send(("", raised))


def first_failure(names: list[str], seconds: float, folder: str) -> tuple[list[list[str]], str]:
    """Load these in one new process. Return the warnings of each that loaded, and what stopped the next."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    loaded: list[list[str]] = []
    with tempfile.TemporaryFile() as log:
        child = context.Process(target=load_each, args=(names, folder, sender, log.fileno()))
        child.start()
        try:
            for _ in names:
                if not wait([receiver, child.sentinel], seconds):
                    return loaded, f"TimeoutError: the import did not end within {seconds:.0f} s"
                if not receiver.poll():
                    child.join()
                    log.seek(0)
                    said = log.read().decode(errors="replace")
                    return loaded, f"{said}\nthe process ended with status {child.exitcode}"
                problem, raised = receiver.recv()
                if problem:
                    return loaded, problem
                loaded.append(raised)
            return loaded, ""
        finally:
            child.kill()


def load_all(names: list[str], seconds: float, folder: str = "") -> dict[str, Any]:
    """Return the traceback of each name, or "", and the warnings of each that has some.

    Modules share a process, since that is much quicker. One that fails there starts the next, and that decides.
    """
    problems, raised, last = dict.fromkeys(names, ""), {}, names[-1:]
    while names:
        loaded, problem = first_failure(names, seconds, folder)
        raised.update({names[index]: said for index, said in enumerate(loaded) if said})
        if not loaded:
            problems[names[0]] = problem
        names = names[max(len(loaded), 1) :]
    if warm := sys.modules.get(f"{__package__}.warm_interpreter"):
        raised.update({name: [*warm.raised, *raised.get(name, ())] for name in last if warm.raised})
    return {"modules": problems, "warnings": raised}


def warm_start(code: str, folders: list[str]) -> Optional[str]:
    """Return the part of Ray that this code starts by importing, if this container has warm interpreters."""
    has_forks = stand_in.own_kind and hasattr(sys, "orig_argv")
    return part_of_ray(code.encode(), folders) if has_forks else None


def load_in_fork(names: list[str], seconds: float, after: str, folder: str = "") -> Callable[[], Any]:
    """Start `load_all` where a part of Ray is imported already. Return a call that waits for its answer."""
    options = ["-X", f"warm={after}", "-X", f"warm_folder={folder}"]
    command = [sys.executable, *options, "-c", f"from {__package__}.main import main; main()", "imports.load_all"]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert child.stdin
    print(json.dumps({"names": names, "seconds": seconds, "folder": folder}), file=child.stdin, flush=True)
    return lambda: json.loads(child.communicate()[0].rpartition(MARK)[2].partition("\n")[0])


def load_by_start(names: list[str], import_paths: list[str], seconds: float) -> dict[str, Any]:
    """What starts with Ray loads in a fork. So does an import path, since it is Serve that loads those."""
    groups: dict[Optional[str], list[str]] = {}
    for name in names:
        code = "import ray.serve" if name in import_paths else f"import {name.partition(':')[0]}"
        groups.setdefault(warm_start(code, sys.path), []).append(name)
    waits = [load_in_fork(group, seconds, after) for after, group in groups.items() if after]
    answers = [load_all(groups.get(None, []), seconds), *(answer() for answer in waits)]
    merged = {kind: {name: said for each in answers for name, said in each[kind].items()} for kind in answers[0]}
    return {**merged, "modules": {name: merged["modules"][name] for name in names}}


def compile_all(folder: str, skip: list[str]) -> dict[str, str]:
    """Return each Python file's syntax error, or "". Nothing is run."""
    problems = {}
    warnings.simplefilter("ignore")
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in NOT_FOR_PRODUCTION and not name.startswith(".")]
        for path in (Path(parent, name) for name in files if name.endswith(".py")):
            relative = path.relative_to(folder)
            if is_skipped(".".join(relative.with_suffix("").parts), skip):
                continue
            try:
                compile(path.read_bytes(), str(relative), "exec", dont_inherit=True)
                problems[str(relative)] = ""
            except (SyntaxError, ValueError, OSError) as error:
                problems[str(relative)] = f"{type(error).__name__}: {error}"
    return problems


def load(wanted: dict[str, Any]) -> dict[str, Any]:
    skip, found = wanted["skip"], list(references(wanted))
    left_out = {name for name, package in found if is_skipped(name.split(":")[0], skip) or is_skipped(package, skip)}
    names = list(dict.fromkeys(name for name, _ in found if name not in left_out))
    return {
        **load_by_start(names, with_colons(wanted["import_paths"]), wanted["seconds"]),
        "files": compile_all(wanted["folder"], skip) if wanted["folder"] else {},
        "skipped": sorted(left_out),
    }
