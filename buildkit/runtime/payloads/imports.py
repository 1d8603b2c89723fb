"""Import what an image is meant to hold, and compile its loose scripts."""

import multiprocessing
import os
import re
import sys
import tempfile
import traceback
import warnings
from collections.abc import Iterator
from functools import reduce
from importlib import import_module, metadata
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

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


def references(wanted: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each MODULE or MODULE:ATTRIBUTE to load, with the name of its package."""
    own = [package for package in map(installed, wanted["own"]) if package]
    direct = {normal(name) for name in (*wanted["packages"], *(n for each in own for n in requirements_of(each)))}
    for name in sorted(direct - {"ray", *map(normal, wanted["own"])}):
        if package := installed(name):
            yield from ((module, name) for module in main_modules(package, is_own=False))
    for package in own:
        name = package.metadata["Name"]
        yield from ((module, name) for module in main_modules(package, is_own=True))
        scripts = (entry for entry in package.entry_points if entry.group in ("console_scripts", "gui_scripts"))
        yield from ((entry.value.partition("[")[0].replace(" ", ""), name) for entry in scripts)
    folders = [path.parent.name for path in Path(wanted["folder"]).glob("*/__init__.py")] if wanted["folder"] else []
    yield from ((name, "") for name in sorted(folders) if name.isidentifier() and name not in NOT_FOR_PRODUCTION)
    yield from ((path if ":" in path else ":".join(path.rsplit(".", 1)), "") for path in wanted["import_paths"])


def load_one(name: str) -> None:
    """Load a MODULE or a MODULE:ATTRIBUTE, or carry out an import statement."""
    if name.startswith(("import ", "from ")):
        exec(name, {})
        return
    module, _, attributes = name.partition(":")
    reduce(getattr, filter(None, attributes.split(".")), import_module(module))


def load_each(names: list[str], answers: Any, log: int) -> None:
    """This runs in a child process. It sends each name's traceback, or "", with its warnings. A traceback ends it."""
    os.dup2(log, 1)
    os.dup2(log, 2)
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


def first_failure(names: list[str], seconds: float) -> tuple[list[list[str]], str]:
    """Load these in one new process. Return the warnings of each that loaded, and what stopped the next."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    loaded: list[list[str]] = []
    with tempfile.TemporaryFile() as log:
        child = context.Process(target=load_each, args=(names, sender, log.fileno()))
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


def load_all(names: list[str], seconds: float) -> dict[str, Any]:
    """Return the traceback of each name, or "", and the warnings of each that has some.

    Modules share a process, since that is much quicker. One that fails there starts the next, and that decides.
    """
    problems, raised = dict.fromkeys(names, ""), {}
    while names:
        loaded, problem = first_failure(names, seconds)
        raised.update({names[index]: said for index, said in enumerate(loaded) if said})
        if not loaded:
            problems[names[0]] = problem
        names = names[max(len(loaded), 1) :]
    return {"modules": problems, "warnings": raised}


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
        **load_all(names, wanted["seconds"]),
        "files": compile_all(wanted["folder"], skip) if wanted["folder"] else {},
        "skipped": sorted(left_out),
    }
