"""What `init` looks for in a repository: the projects that use Ray, their Dockerfiles and their Serve applications."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from buildkit.errors import BadInput, first_few
from buildkit.kuberay import serve_config
from buildkit.project import dependency_groups, readers
from buildkit.project.pyproject import PythonProject
from buildkit.project.ray_and_python import only_ray
from buildkit.project.readers import environments
from buildkit.project.readers.protocol import Reader
from buildkit.util import yamlfile

_DEEPEST = 4
_SKIPPED = {"node_modules", "venv", "site-packages", "__pycache__", "build", "dist", "test", "tests"}
_MARKS = {"pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "pixi.toml", "Pipfile"}
_CONDA_MARKS = ("environment", "conda-lock")
_DOCKERFILE = re.compile(r"(?i)(.+\.)?(docker|container)file([.-](?!.*(dockerignore|j2|md|py)$).+)?")


def _files(root: Path) -> Iterator[Path]:
    """Yield the files near the top of a tree, without hidden folders, tests and virtual environments."""
    for folder, folders, names in os.walk(root):
        is_last = len(Path(folder).relative_to(root).parts) >= _DEEPEST or "pyvenv.cfg" in names
        names = [] if "lock.json" in names and "Dockerfile" in names else names  # an earlier matrix has rendered these
        folders[:] = [] if is_last else sorted(name for name in folders if name[0] != "." and name not in _SKIPPED)
        yield from (Path(folder, name) for name in sorted(names))


def texts(root: Path, *suffixes: str) -> Iterator[tuple[Path, str]]:
    """Yield the files of these kinds that can be read, each with its text."""
    for path in _files(root):
        if path.suffix in suffixes and path.is_file():
            with suppress(BadInput):  # too large, or not text
                yield path, yamlfile.read_text(path)


def _with_environments(project: PythonProject) -> list[PythonProject]:
    """Return the project once for each conda environment that becomes an app. That is usually one, or none."""
    folder = project.folder
    if readers.of(project).lock_file:
        return [project]
    apart = (path.parent for path in _files(folder) if path.parent != folder and path.suffix in (".yml", ".yaml"))
    # A folder such as envs/ has no code, and so is no project of its own.
    below = [
        (each / name).relative_to(folder).as_posix()
        for each in dict.fromkeys(apart)
        if not _has_code(each)
        for name in environments.files_in(each)
    ]
    usual = environments.candidates(folder)
    for names in (usual, [*environments.all_in(folder), *below]):
        with_ray = [name for name in names if environments.asks_for_ray(folder, name)]
        for_clusters = [name for name in with_ray if not environments.is_for_developers(name)]
        if with_ray:
            return [replace(project, environment=name) for name in for_clusters or with_ray[:1]]
    return [replace(project, environment=usual[0] if len(usual) == 1 else "")]


def _has_code(folder: Path) -> bool:
    return any(path.suffix == ".py" for path in _files(folder))


def _with_ray(project: PythonProject) -> Reader:
    """Select the extra or group that holds Ray, if the project's dependencies have none."""
    reader = readers.of(project)
    holders = [
        (key, name)
        for key, name in dependency_groups.holders_of_ray(reader)
        if not environments.FOR_DEVELOPERS.fullmatch(name)
    ]
    if only_ray(reader.requirements) or not holders:
        return reader
    key, name = holders[0]
    return readers.of(replace(project, extras=(name,)) if key == "project_extras" else replace(project, groups=(name,)))


def _read(folder: Path) -> list[Reader]:
    listed = folder / "requirements.txt"
    project = PythonProject(folder, requirement_files=(listed,) if listed.is_file() else ())
    return [_with_ray(each) for each in _with_environments(project)]


def _uses_ray(reader: Reader) -> bool:
    return bool(only_ray(reader.requirements))


def projects(root: Path, say: Callable[[str], None]) -> list[Reader]:
    """Return the projects that become apps: the one at the root, or else those below it that use Ray."""
    at_root, members = _read(root), list[Reader]()
    own = at_root[0]
    marked = (
        path for path in _files(root) if path.name in _MARKS or (path.stem in _CONDA_MARKS and _has_code(path.parent))
    )
    for folder in sorted({path.parent for path in marked} - {root}):
        try:
            members += filter(_uses_ray, _read(folder))
        except BadInput as error:
            say(f"Left out {folder.relative_to(root)}, which cannot be read: {error.cause}")
    is_workspace_alone = own.needs_requirements and own.project.setting("workspace", default={})
    has_dockerfile = any(path.parent == root for path in dockerfiles(root, with_ray=True))
    is_project = not own.needs_requirements or own.project.requirement_files or own.environment or has_dockerfile
    imports_ray = (re.search(r"^\s*(import|from) ray\b", text, re.M) for _, text in texts(root, ".py"))
    # A requirements.txt inside a project is usually for a job or an example, and not an application of its own.
    packaged = [member for member in members if not member.needs_requirements]

    if _uses_ray(own) and not is_workspace_alone:
        chosen = [*at_root, *(member for member in packaged if member.project.workspace == own.project)]
    elif packaged or (members and not is_project):
        chosen = packaged or members
        say("The folder itself is not an app, because only projects below it depend on Ray.")
    else:
        chosen = [own] if not is_workspace_alone and (is_project or any(imports_ray)) else []
    if others := [str(member.project.folder.relative_to(root)) for member in members if member not in chosen]:
        say(f"These folders use Ray too, and are left out: {first_few(others, 12)}. Each can be an entry under 'apps'.")
    return chosen


def dockerfiles(folder: Path, *, with_ray: bool = False) -> list[Path]:
    """Return the team's Dockerfiles, or only those that name Ray."""
    found = [path for path in _files(folder) if _DOCKERFILE.fullmatch(path.name) and path.is_file()]
    return [path for path in found if not with_ray or re.search(rb"(?i)\bray\b", path.read_bytes())]


def dockerfiles_of(folder: Path, root: Path | None) -> list[Path]:
    """Return the Dockerfiles that may be a project's. `root` is where else to look, if the project is the only app."""

    def is_of_another(path: Path, top: Path) -> bool:
        between = (each for each in path.parents if each != top and each.is_relative_to(top))
        return any((each / name).is_file() for each in between for name in _MARKS - {"requirements.txt"})

    for top in filter(None, (folder, root)):
        every = [path for path in dockerfiles(top) if not is_of_another(path, top)]
        near = [path for path in every if path.parent in (top, top / "docker")]
        usual = [path for path in near if path.parent == top and path.name in ("Dockerfile", "Containerfile")]
        if found := usual or [path for path in dockerfiles(top, with_ray=True) if path in every] or near:
            return found
    return []


def serve_configs(folder: Path) -> list[Path]:
    """Return the files that are Serve configs."""
    found = []
    for path, text in texts(folder, ".yaml", ".yml"):
        if re.search(r"^applications:", text, re.M) and "import_path" in text:
            with suppress(BadInput):
                serve_config.parse(text, str(path))
                found.append(path)
    return found


def _import_root(folder: Path, path: Path, text: str) -> Path:
    """Return the folder that must be on Python's path for a module to find the neighbours that it imports."""
    names = set(re.findall(r"^\s*(?:from|import) +(\w+)", text, re.M)) - {*sys.stdlib_module_names, "ray"}

    def found_in(each: Path) -> set[str]:
        return {name for name in names if (each / f"{name}.py").is_file() or any((each / name).glob("*.py"))}

    below = (each for each in path.parents if each != folder and each.is_relative_to(folder))
    return next((each for each in below if found_in(each) - found_in(folder)), folder)


def serve_applications(reader: Reader) -> dict[str, Path]:
    """Return the import path of what looks like a Serve application, and the folder that it starts from.

    A package's src/ is installed, and so needs no place on Python's path. Nothing installs that of a folder of scripts.
    """
    folder, found = reader.project.folder, {}
    for path, text in texts(folder, ".py"):
        for name in re.findall(r"^(\w+)(?::[^=\n]+)?\s*=\s*\w.*\.bind\(", text, re.M)[-1:] if "serve" in text else ():
            is_installed = (
                reader.is_package and path.is_relative_to(folder / "src") and not (folder / "src/__init__.py").exists()
            )
            top = folder / "src" if is_installed else _import_root(folder, path, text)
            if re.fullmatch(r"[\w.]+", module := ".".join(path.relative_to(top).with_suffix("").parts), re.ASCII):
                found[f"{module}:{name}"] = folder if is_installed else top
    return found


def import_root_of(reader: Reader, import_path: str) -> Path:
    """Return the folder that a Serve config's import path starts from. It is the project's, unless one below has it."""
    folder = reader.project.folder
    file = Path(
        (import_path.partition(":")[0] if ":" in import_path else import_path.rpartition(".")[0]).replace(".", "/")
        + ".py"
    )
    tops = [
        path.parents[len(file.parts) - 1] for path in _files(folder) if path.parts[-len(file.parts) :] == file.parts
    ]
    tops = [top for top in tops if top.is_relative_to(folder) and not (reader.is_package and top == folder / "src")]
    return tops[0] if len(tops) == 1 else folder
