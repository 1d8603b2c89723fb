"""Ask the build backend for the dependencies that a project does not state in pyproject.toml.

The backend runs in a copy of the project. Its answer is kept in the user's cache until one of the files changes.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from email.parser import HeaderParser
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.utils import canonicalize_name

from buildkit.errors import BadInput
from buildkit.lock.entries import VERSION_VARIABLES
from buildkit.lock.python.interpreter import interpreter
from buildkit.project import candidates, git, readers
from buildkit.project.pyproject import PythonProject
from buildkit.project.readers.locked import requirements_in
from buildkit.project.readers.poetry import PoetryReader
from buildkit.project.readers.tools import Tools, last_lines
from buildkit.project.readers.uv import UvReader
from buildkit.project.shadow import shadow
from buildkit.util import files, versions
from buildkit.util.conda_programs import cache_folder
from buildkit.util.tomlfile import dig, tables, texts

_LARGEST_COPY = 1 << 20
"""A larger file is data, which no backend writes, so a link will do."""
_DEFAULT_BACKEND = "setuptools.build_meta:__legacy__"


@dataclass(frozen=True)
class Report:
    """What a backend says. Paths in it are those of the real folder."""

    name: str
    requires: list[str]
    extras: list[str]
    requires_python: str


def _must_be_asked(project: PythonProject) -> bool:
    """Poetry's backend reads pyproject.toml alone, and uv's `dependency-metadata` replaces any backend's answer."""
    reader, dynamic = readers.of(project), dig(project.document, "project", "dynamic", default=[])
    backend = dig(project.document, "build-system", "build-backend", default="")
    is_dynamic = project.has_dynamic_dependencies or "optional-dependencies" in dynamic
    can_be_built = project.is_package or ("project" in project.document and not isinstance(reader, PoetryReader))
    if not (is_dynamic and can_be_built) or backend.startswith("poetry"):
        return False
    stated = (dig(each, "name", default="") for each in tables(project.uv_settings.get("dependency-metadata")))
    return canonicalize_name(reader.name) not in map(canonicalize_name, stated)


def _files_of(folder: Path) -> list[candidates.Candidate]:
    top = git.nearest_checkout(folder) or folder
    if top != folder and (not git.is_work_tree(top) or git.is_ignored(folder, top)):
        top = folder
    listed = candidates.listed_by_git(candidates.Candidate("", str(folder), folder.stat()), top)
    return [entry for entry in listed if entry.status and ".egg-info/" not in entry.name]


def _stamp(paths: Iterable[str]) -> str:
    stamps = {}
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            stamps[path] = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return files.hash_value(stamps)


@contextmanager
def _copy_of(folder: Path, entries: Sequence[candidates.Candidate]) -> Iterator[Path]:
    with shadow(folder.parent, ()) as parent:
        copy = parent / folder.name
        copy.unlink(missing_ok=True)
        copy.mkdir()
        for entry in entries:
            (copy / entry.name).parent.mkdir(parents=True, exist_ok=True)
            if entry.is_link or (entry.status and entry.status.st_size > _LARGEST_COPY):
                (copy / entry.name).symlink_to(entry.source)
            else:
                shutil.copy(entry.source, copy / entry.name)
        yield copy


def _call(hook: str, project: PythonProject, copy: Path, needs: Sequence[str], tools: Tools) -> dict[str, Any]:
    from uv import find_uv_bin

    system, answer = dig(project.document, "build-system", default={}), copy / ".ray-buildkit-answer.json"
    command = [find_uv_bin(), "run", "--quiet", "--no-project", "--isolated", f"--python={tools.interpreter}"]
    command += [f"--with={each}" for each in needs]
    command += ["python", "-I", "-B", str(Path(__file__).with_name("backend_hooks.py")), hook, str(answer)]
    command += [dig(system, "build-backend", default=_DEFAULT_BACKEND), *texts(system.get("backend-path"))]
    done = tools.run(command, copy, {**tools.environment, **dict.fromkeys(VERSION_VARIABLES, "0")})
    if done.code != 0:
        said = last_lines(done).replace(str(copy), str(project.folder))
        raise BadInput(
            f"the build backend of {project.folder} does not tell its dependencies.\n{said}",
            "Correct what it names. Like the build, it has no .git and no file that git ignores. "
            "Or state the dependencies under [project] in pyproject.toml.",
        )
    return dict(json.loads(answer.read_text("utf-8")))


def _ask(project: PythonProject, entries: Sequence[candidates.Candidate], tools: Tools) -> tuple[Report, list[str]]:
    """Return the report, and the paths that were read through a link."""
    needs = texts(dig(project.document, "build-system", "requires", default=["setuptools"]))
    for name, listed in dig(project.uv_settings, "extra-build-dependencies", default={}).items():
        if canonicalize_name(name) == canonicalize_name(readers.of(project).name):
            needs = [*needs, *texts(listed), *(dig(each, "requirement", default="") for each in tables(listed))]
    with _copy_of(project.folder, entries) as copy:
        further = _call("requires", project, copy, needs, tools)["value"]
        answer = _call("metadata", project, copy, [*needs, *further], tools)
        scratch = copy.parents[len(project.folder.parts) - 2]
        read = (Path(path).resolve() for path in answer["opened"] if Path(path).is_relative_to(scratch))
        outside = [str(path) for path in read if not path.is_relative_to(scratch)]
    said = HeaderParser().parsestr(answer["value"].replace(str(scratch), ""))
    requires, extras = (sorted(said.get_all(key, [])) for key in ("Requires-Dist", "Provides-Extra"))
    return Report(canonicalize_name(said.get("Name", "")), requires, extras, said.get("Requires-Python", "")), outside


def _report(project: PythonProject, python: str, variables: Callable[[], Mapping[str, str]]) -> Report:
    entries, minor = _files_of(project.folder), versions.python_minor(python)
    own = _stamp(entry.source for entry in entries)
    path = cache_folder() / "backends" / f"{files.hash_value([str(project.folder), minor])}.json"
    with suppress(OSError, ValueError, LookupError, TypeError):
        kept = json.loads(path.read_bytes())
        if kept["stamps"] == [own, _stamp(kept["outside"])]:
            return Report(**kept["report"])
    mirrors = variables()
    report, outside = _ask(project, entries, Tools(interpreter(minor, mirrors.get("CONDA_CHANNEL")), mirrors))
    if not any("://" in line for line in report.requires):  # a URL may hold a login
        with suppress(OSError):
            files.write_json(path, {"stamps": [own, _stamp(outside)], "outside": outside, "report": asdict(report)})
    return report


def _with_path_dependencies(projects: Iterable[PythonProject]) -> list[PythonProject]:
    """These projects, their workspaces, and the folders that their own files or their locks name."""
    found = {each.folder: each for project in projects for each in project.family}
    locks_read: set[Path | None] = set()
    for project in list(found.values()):
        reader = readers.of(project)
        # The members of a uv workspace share one lock, and it says the same to each.
        entries = [] if isinstance(reader, UvReader) and reader.lock_file in locks_read else reader.entries
        locks_read.add(reader.lock_file)
        paths = [entry.location.path for entry in entries if entry.location and entry.location.path]
        for folder in (*paths, *_folders_in(map(str, reader.requirements))):
            if folder.is_dir():
                found.setdefault(folder.resolve(), PythonProject(folder.resolve()))
    return list(found.values())


def _folders_in(lines: Iterable[str]) -> list[Path]:
    urls = (urlsplit(each.url) for each in requirements_in(lines) if each.url)
    paths = (Path(url2pathname(url.path)).resolve() for url in urls if url.scheme == "file")
    return [path for path in paths if path.is_dir()]


def reports(
    projects: Iterable[PythonProject], python: str, variables: Callable[[], Mapping[str, str]]
) -> dict[Path, Report]:
    """The report of each folder whose dependencies are dynamic, among these projects and their path dependencies.

    `variables` gives those of the mirrors. It may run pip, so it is called only if a backend must be asked.
    """
    pending, found = _with_path_dependencies(projects), dict[Path, Report]()
    for project in pending:
        if _must_be_asked(project):
            report = found[project.folder] = _report(project, python, variables)
            pending += [each for each in map(PythonProject, _folders_in(report.requires)) if each not in pending]
    return found


@contextmanager
def leaving_nothing(folders: Iterable[Path]) -> Iterator[None]:
    """uv runs a backend in the project's own folder. Remove the NAME.egg-info that setuptools then writes there."""
    places = [(folder, f"{'*/' * depth}*.egg-info") for folder in folders for depth in range(3)]

    def present() -> set[Path]:
        return {path for folder, pattern in places for path in folder.glob(pattern)}

    before = present()
    try:
        yield
    finally:
        for path in present() - before:
            shutil.rmtree(path, ignore_errors=True)
