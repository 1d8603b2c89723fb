"""The image holds what a RayService imports and what a RayJob runs, unless something else may bring it."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from buildkit.errors import Failure
from buildkit.kuberay.check.clusters import Cluster, Group
from buildkit.kuberay.check.documents import dig, embedded, entries, items, text
from buildkit.kuberay.check.findings import Finding, failure
from buildkit.kuberay.check.images import Catalogue
from buildkit.kuberay.check.placeholders import placeholder
from buildkit.kuberay.check.rules.serve_config import config_of
from buildkit.registry.reference import Reference
from buildkit.util.yamlfile import line_of

if TYPE_CHECKING:
    from buildkit.kuberay.check.image_files import ContainerFiles

_BRINGS_PROGRAMS = ("pip", "uv", "conda", "container", "image_uri", "py_executable")
_BRINGS_FILES = ("working_dir", "py_modules")
_SHELL_WORDS = "cd export set source . exec eval ulimit umask unset trap if for while until case time command exit : !"
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_PYTHON = re.compile(r"python[\d.]*")


def _brings(runtime_env: Any, keys: tuple[str, ...]) -> bool:
    sets_a_path = {"PATH", "PYTHONPATH"} & entries(runtime_env, "env_vars").keys()
    return bool(sets_a_path) or any(dig(runtime_env, key) for key in keys)


def _is_changed_at_start(group: Group) -> bool:
    """Its own command or hook may install or download anything."""
    return any(dig(group.container, *keys) for keys in (("command",), ("args",), ("lifecycle", "postStart")))


def _import_paths(cluster: Cluster) -> list[Any]:
    return [
        path
        for application in items(config_of(cluster), "applications")
        if (path := text(application, "import_path")) and not placeholder(path)
        if not _brings(dig(application, "runtime_env"), _BRINGS_PROGRAMS + _BRINGS_FILES)
    ]


def _imports(paths: list[Any], head: "ContainerFiles") -> Iterator[Finding]:
    for path in paths:
        module = path.partition(":")[0] if ":" in path else path.rpartition(".")[0]
        if module and head.lacks_module(module):
            detail = f"{head.group.image} has no module {module}, and no runtime_env brings one"
            remedy = "Correct import_path, or use the image of the app that holds this module."
            yield failure(path, "import-path", detail, remedy)


def _first_command(entrypoint: str) -> list[str]:
    """The words of the first command; none if the shell decides what that is."""
    lexer = shlex.shlex(entrypoint, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        return []
    while words and _ASSIGNMENT.match(words[0]):
        if words.pop(0).startswith(("PATH=", "PYTHONPATH=")):
            return []
    if not words or words[0] in _SHELL_WORDS.split() or not re.fullmatch(r"[\w./+-]+", words[0]):
        return []
    return words


def _job(entrypoint: Any, words: list[str], runtime_env: Any, head: "ContainerFiles") -> Iterator[Finding]:
    program, image, check = words[0], head.group.image, "job-entrypoint"
    has_files = _brings(runtime_env, _BRINGS_FILES)
    if head.lacks_program(program) and not (has_files and "/" in program):
        remedy = "Correct the entrypoint, or add the program to the image with `pip` or `apt` in the matrix."
        if program in ("uv", "uvx"):
            remedy = "Add `pip: [uv]` to the image in the matrix, or run `python` in place of `uv run`."
        yield failure(entrypoint, check, f"the entrypoint needs {program}, which {image} lacks", remedy)
    elif _PYTHON.fullmatch(posixpath.basename(program)) and not has_files:
        first, second, *_ = *(word for word in words[1:] if word != "-u"), "", ""
        remedy = "Correct the entrypoint, or use the image of the app that holds this code."
        if first == "-m" and re.fullmatch(r"[\w.]+", second) and head.lacks_module(second):
            yield failure(entrypoint, check, f"{image} has no module {second}, and no runtime_env brings one", remedy)
        elif re.fullmatch(r"[\w./-]+\.py", first) and not head.may_have(first):
            script = posixpath.join(head.folder, first)
            yield failure(entrypoint, check, f"{image} has no {script}, and no volume or runtime_env brings it", remedy)


def check(cluster: Cluster, catalogue: Catalogue) -> Iterator[Finding]:
    """Read the files of the head's image, but only if the resource depends on them and a registry is at hand."""
    group, entrypoint = cluster.groups[0], text(cluster.job, "entrypoint")
    runtime_env = embedded(text(cluster.job, "runtimeEnvYAML"))
    paths = _import_paths(cluster)
    words = [] if _brings(runtime_env, _BRINGS_PROGRAMS) else _first_command(entrypoint or "")
    if not (paths or words) or _is_changed_at_start(group):
        return
    name = "import-path" if paths else "job-entrypoint"
    try:
        image = catalogue.files(Reference.parse(group.image or ""))
    except Failure as error:
        detail = f"the files of {group.image} were not read: {error.cause}"
        yield Finding(line_of(paths[0] if paths else entrypoint), name, "skipped", detail, error.remedy)
        return
    if image:
        from buildkit.kuberay.check.image_files import ContainerFiles

        head = ContainerFiles(group, image)
        yield from _imports(paths, head) if paths else _job(entrypoint, words, runtime_env, head)
