"""The image holds what a RayService imports, what a RayJob runs, and what fetches their runtime_env."""

import json
import posixpath
import re
import shlex
import sys
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from buildkit.errors import Failure
from buildkit.kuberay.check.clusters import DeclaredCluster, Group
from buildkit.kuberay.check.findings import Finding, failure
from buildkit.kuberay.check.images import Catalogue
from buildkit.kuberay.check.rules.images import is_one_image
from buildkit.kuberay.check.rules.serve_config import config_of
from buildkit.kuberay.manifests import dig, embedded, entries, items, placeholder, text, variables
from buildkit.project import uv_run
from buildkit.registry import filesystem
from buildkit.registry.image_files import ImageFiles
from buildkit.registry.reference import Reference
from buildkit.util.yamlfile import Text, line_of

_BRINGS_PROGRAMS = ("pip", "uv", "conda", "container", "image_uri", "py_executable")
_BRINGS_FILES = ("working_dir", "py_modules")
_DOWNLOADERS = {
    "s3": {"boto3": "boto3"},
    "gs": {"google.cloud.storage": "google-cloud-storage"},
    "azure": {"azure.storage.blob": "azure-storage-blob", "azure.identity": "azure-identity"},
    "abfss": {"adlfs": "adlfs", "azure.identity": "azure-identity"},
}
"""The modules that Ray imports for a URI's scheme, and their packages. ray[default] has all that https needs."""
_GIT_URL = re.compile(r"(^|[\s@=])git\+\w+://")
_SHELL_WORDS = "cd export set source . exec eval ulimit umask unset trap if for while until case time command exit : !"
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_PYTHON = re.compile(r"python[\d.]*")


class ContainerFiles:
    """The image's files, with the container's own working folder, variables and volumes. A volume may hold anything."""

    def __init__(self, group: Group, image: ImageFiles) -> None:
        self.group, self.image = group, image
        self.folder = text(group.container, "workingDir") or image.setting("WorkingDir") or "/"
        mounts = (text(mount, "mountPath") for mount in items(group.container, "volumeMounts"))
        self._mounts = tuple(mount.rstrip("/") + "/" for mount in mounts if mount)

    def _search_path(self, name: str, default: str) -> list[str] | None:
        """The folders in a variable such as PATH; None if the file does not tell."""
        if variable := variables(self.group.container).get(name):
            value = text(variable, "value")
            return value.split(":") if value and "$" not in value else None
        return self.image.env.get(name, default).split(":")

    def may_have(self, *parts: str) -> bool:
        path = posixpath.normpath(posixpath.join(self.folder, *parts))
        return self.image.fs.get(path) is not None or f"{path}/".startswith(self._mounts)

    def lacks_program(self, program: str) -> bool:
        folders = [""] if "/" in program else self._search_path("PATH", ":".join(self.image.search_path))
        return folders is not None and not any(self.may_have(folder, program) for folder in folders)

    @cached_property
    def _path_file_lines(self) -> list[str]:
        """The lines of the .pth files. Reading one streams its layer again, so this is the last place to look."""
        site, lines = self.image.site or "", []
        for name in self.image.fs.names(site):
            file = self.image.fs.get(f"{site}/{name}")
            if name.endswith(".pth") and name != "distutils-precedence.pth" and isinstance(file, filesystem.File):
                lines += filesystem.read(self.image.content, file).decode(errors="replace").splitlines()
        return [line.strip() for line in lines if line.strip() and not line.startswith("#")]

    def _may_have_module(self, root: str, module: str) -> bool:
        *packages, last = module.split(".")
        folder = posixpath.join(self.folder, root, *packages)
        if self.may_have(folder, last) or self.may_have(folder, f"{last}.py"):
            return True
        if any(name.startswith(f"{last}.") and name.endswith((".so", ".pyc")) for name in self.image.fs.names(folder)):
            return True
        # A module of one file can make up its own submodules.
        return any(self.may_have(root, "/".join(packages[:depth]) + ".py") for depth in range(1, len(packages) + 1))

    def lacks_module(self, module: str) -> bool:
        site, extra = self.image.site, self._search_path("PYTHONPATH", "")
        if site is None or extra is None or module.partition(".")[0] in sys.stdlib_module_names:
            return False
        python = posixpath.basename(posixpath.dirname(site))
        user_site = f"{self.image.env.get('HOME', '/root')}/.local/lib/{python}/site-packages"
        if any(self._may_have_module(root, module) for root in ("", *extra, site, user_site)):
            return False
        for line in self._path_file_lines:
            if line.startswith("import "):
                if "editable" in line:  # its finder can provide modules that no path shows
                    return False
            elif self._may_have_module(posixpath.join(site, line), module):
                return False
        return True


def _brings(runtime_env: Any, keys: tuple[str, ...]) -> bool:
    sets_a_path = {"PATH", "PYTHONPATH"} & entries(runtime_env, "env_vars").keys()
    return bool(sets_a_path) or any(dig(runtime_env, key) for key in keys)


def _is_changed_at_start(group: Group) -> bool:
    """Its own command or hook may install or download anything."""
    return any(dig(group.container, *keys) for keys in (("command",), ("args",), ("lifecycle", "postStart")))


def _import_paths(cluster: DeclaredCluster) -> list[Any]:
    return [
        path
        for application in items(config_of(cluster), "applications")
        if (path := text(application, "import_path")) and not placeholder(path)
        if not _brings(dig(application, "runtime_env"), _BRINGS_PROGRAMS + _BRINGS_FILES)
    ]


def _imports(paths: list[Any], head: ContainerFiles) -> Iterator[Finding]:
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


def _under_uv_run(entrypoint: Any, words: list[str], runtime_env: Any, head: ContainerFiles) -> Iterator[Finding]:
    """A project that a runtime_env brings is compared with the image's when the job starts."""
    record = head.image.fs.get(f"{uv_run.FOLDER}/{uv_run.RECORD}")
    if _brings(runtime_env, _BRINGS_FILES) or not (record or head.may_have("pyproject.toml")):
        return
    try:
        if not isinstance(record, filesystem.File):
            raise uv_run.OwnEnvironment(f"{head.group.image} was not built for `uv run`")
        call = uv_run.parse(words)
        uv_run.require_installed(call, json.loads(filesystem.read(head.image.content, record)))
    except uv_run.OwnEnvironment as reason:
        detail = f"uv would install packages for the driver and for every worker, because {reason}"
        remedy = "List this entrypoint under the app's `jobs` in the matrix, and give the app what it needs."
        yield Finding(line_of(entrypoint), "job-entrypoint", "warned", detail, remedy)
        return
    if "--directory" not in call.options and (command := _first_command(shlex.join(call.command))):
        yield from _job(entrypoint, command, runtime_env, head)


def _job(entrypoint: Any, words: list[str], runtime_env: Any, head: ContainerFiles) -> Iterator[Finding]:
    program, image, check = words[0], head.group.image, "job-entrypoint"
    has_files = _brings(runtime_env, _BRINGS_FILES)
    if head.lacks_program(program) and not (has_files and "/" in program):
        remedy = "Correct the entrypoint, or add the program to the image with `pip` or `apt` in the matrix."
        if program in ("uv", "uvx"):
            remedy = "Add `pip: [uv]` to the app in the matrix, or run `python` in place of `uv run`."
        yield failure(entrypoint, check, f"the entrypoint needs {program}, which {image} lacks", remedy)
    elif program == "uv" and (of_run := uv_run.words_of_run(words[1:])) is not None:
        yield from _under_uv_run(entrypoint, of_run, runtime_env, head)
    elif _PYTHON.fullmatch(posixpath.basename(program)) and not has_files:
        first, second, *_ = *(word for word in words[1:] if word != "-u"), "", ""
        remedy = "Correct the entrypoint, or use the image of the app that holds this code."
        if first == "-m" and re.fullmatch(r"[\w.]+", second) and head.lacks_module(second):
            yield failure(entrypoint, check, f"{image} has no module {second}, and no runtime_env brings one", remedy)
        elif re.fullmatch(r"[\w./-]+\.py", first) and not head.may_have(first):
            script = posixpath.join(head.folder, first)
            yield failure(entrypoint, check, f"{image} has no {script}, and no volume or runtime_env brings it", remedy)


def _runtime_envs(cluster: DeclaredCluster) -> list[Any]:
    """Those that are set up in the head's image. A deployment may run only on workers that have another."""
    applications = items(config_of(cluster), "applications")
    found = [embedded(text(cluster.job, "runtimeEnvYAML")), *(dig(each, "runtime_env") for each in applications)]
    if all(is_one_image(group, cluster.groups[0]) for group in cluster.groups):
        deployments = (each for application in applications for each in items(application, "deployments"))
        found += [dig(each, "ray_actor_options", "runtime_env") for each in deployments]
    return found


def _downloads(runtime_env: Any) -> list[Text]:
    """The URIs and requirements that Ray cannot fetch with its own packages."""
    uris = [text(runtime_env, "working_dir"), *items(runtime_env, "py_modules")]
    lists = (items(runtime_env, tool) or items(runtime_env, tool, "packages") for tool in ("pip", "uv"))
    requirements = [each for listed in lists for each in listed]
    return [
        *(each for each in uris if isinstance(each, Text) and each.partition("://")[0] in _DOWNLOADERS),
        *(each for each in requirements if isinstance(each, Text) and _GIT_URL.search(each)),
    ]


def _download(source: Text, head: ContainerFiles) -> Iterator[Finding]:
    """Ray's agent downloads with the image's own Python, so the `pip` of a runtime_env does not help."""
    scheme, image, check = source.partition("://")[0], head.group.image, "runtime-env"
    if scheme in _DOWNLOADERS:
        if lacking := [package for module, package in _DOWNLOADERS[scheme].items() if head.lacks_module(module)]:
            detail = f"Ray needs {' and '.join(lacking)} to download from {scheme}://, which {image} lacks"
            remedy = f"Add `pip: [{', '.join(lacking)}]` to the image in the matrix, or put the code into the image."
            yield failure(source, check, detail, remedy)
    elif head.lacks_program("git"):
        remedy = "Move the requirement to the image's `pip` in the matrix, or add `apt: [git]` there."
        yield failure(source, check, f"this requirement needs git, which {image} lacks", remedy)


def check(cluster: DeclaredCluster, catalogue: Catalogue) -> Iterator[Finding]:
    """Read the files of the head's image, but only if the resource depends on them and a registry is at hand."""
    group, entrypoint = cluster.groups[0], text(cluster.job, "entrypoint")
    runtime_env = embedded(text(cluster.job, "runtimeEnvYAML"))
    paths = _import_paths(cluster)
    words = [] if _brings(runtime_env, _BRINGS_PROGRAMS) else _first_command(entrypoint or "")
    downloads = [source for each in _runtime_envs(cluster) for source in _downloads(each)]
    if not (paths or words or downloads) or _is_changed_at_start(group):
        return
    name = "import-path" if paths else "job-entrypoint" if words else "runtime-env"
    try:
        image = catalogue.files(Reference.parse(group.image or ""))
    except Failure as error:
        detail = f"the files of {group.image} were not read: {error.cause}"
        yield Finding(line_of(entrypoint if words else [*paths, *downloads][0]), name, "skipped", detail, error.remedy)
        return
    if image:
        head = ContainerFiles(group, image)
        yield from _job(entrypoint, words, runtime_env, head) if words else _imports(paths, head)
        for source in downloads:
            yield from _download(source, head)
