"""What `init` looks for in a repository: the projects that use Ray, and their Serve applications."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from buildkit.commands.init import conda as init_conda
from buildkit.errors import BadInput, first_few
from buildkit.kuberay import serve_config
from buildkit.project import dependency_groups, readers
from buildkit.project.pyproject import PythonProject
from buildkit.project.ray_and_python import only_ray
from buildkit.project.readers.protocol import Reader
from buildkit.util import yamlfile

_DEEPEST = 4
_SKIPPED = {"node_modules", "venv", "site-packages", "__pycache__", "dockerfiles", "build", "dist", "test", "tests"}
_MARKS = {"pyproject.toml", "setup.py", "setup.cfg", "requirements.txt"}
_FOR_DEVELOPERS = re.compile(r"dev|develop|development|tests?|testing|docs?|lint|typing|ci")


def _files(root: Path) -> Iterator[Path]:
    """Yield the files near the top of a tree, without hidden folders, tests and virtual environments."""
    for folder, folders, names in os.walk(root):
        is_last = len(Path(folder).relative_to(root).parts) >= _DEEPEST or "pyvenv.cfg" in names
        folders[:] = [] if is_last else sorted(name for name in folders if name[0] != "." and name not in _SKIPPED)
        yield from (Path(folder, name) for name in sorted(names))


def _texts(root: Path, *suffixes: str) -> Iterator[tuple[Path, str]]:
    for path in _files(root):
        if path.suffix in suffixes and path.is_file():
            with suppress(BadInput):  # too large, or not text
                yield path, yamlfile.read_text(path)


def read(folder: Path) -> Reader:
    """Read a project, with the extra or group that holds Ray selected if its dependencies have none."""
    listed = folder / "requirements.txt"
    project = PythonProject(folder, requirement_files=(listed,) if listed.is_file() else ())
    reader = readers.of(project)
    holders = [
        (key, name) for key, name in dependency_groups.holders_of_ray(reader) if not _FOR_DEVELOPERS.fullmatch(name)
    ]
    if only_ray(reader.requirements) or not holders:
        return reader
    key, name = holders[0]
    return readers.of(replace(project, extras=(name,)) if key == "project_extras" else replace(project, groups=(name,)))


def projects(root: Path, say: Callable[[str], None]) -> list[Reader]:
    """Return the projects that become apps: the one at the root, or else those below it that use Ray."""
    own, members = read(root), []
    for folder in sorted({path.parent for path in _files(root) if path.name in _MARKS} - {root}):
        try:
            members.append(read(folder))
        except BadInput as error:
            say(f"Left out {folder.relative_to(root)}, which cannot be read: {error.cause}")
    members = [member for member in members if only_ray(member.requirements)]
    is_workspace_alone = own.needs_requirements and own.project.setting("workspace", default={})
    is_project = not own.needs_requirements or own.project.requirement_files or init_conda.read(root)
    imports_ray = (re.search(r"^\s*(import|from) ray\b", text, re.M) for _, text in _texts(root, ".py"))
    # A requirements.txt inside a project is usually for a job or an example, and not an application of its own.
    packaged = [member for member in members if not member.needs_requirements]

    if only_ray(own.requirements) and not is_workspace_alone:
        chosen = [own, *(member for member in packaged if member.project.workspace == own.project)]
    elif packaged or (members and not is_project):
        chosen = packaged or members
        say("The folder itself is not an app, because only projects below it depend on Ray.")
    else:
        chosen = [own] if not is_workspace_alone and (is_project or any(imports_ray)) else []
    if others := [str(member.project.folder.relative_to(root)) for member in members if member not in chosen]:
        say(f"These folders use Ray too, and are left out: {first_few(others, 12)}. Each can be an entry under 'apps'.")
    return chosen


def serve_configs(folder: Path) -> list[Path]:
    """Return the files that are Serve configs."""
    found = []
    for path, text in _texts(folder, ".yaml", ".yml"):
        if re.search(r"^applications:", text, re.M) and "import_path" in text:
            with suppress(BadInput):
                serve_config.parse(text, str(path))
                found.append(path)
    return found


def serve_applications(folder: Path) -> list[str]:
    """Return the import paths of what looks like a Serve application."""
    found = []
    for path, text in _texts(folder, ".py"):
        module = ".".join(path.relative_to(folder).with_suffix("").parts).removeprefix("src.")
        if "serve" in text and re.fullmatch(r"[\w.]+", module):
            found += [f"{module}:{name}" for name in re.findall(r"^(\w+)\s*=\s*\w.*\.bind\(", text, re.M)[-1:]]
    return found
