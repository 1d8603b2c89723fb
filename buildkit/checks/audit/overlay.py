"""Tell whether the last layer of an image, which holds an application, can change how Ray itself runs."""

import posixpath
import sys
from collections.abc import Iterable
from pathlib import PurePosixPath

from buildkit.checks.audit.run_steps import layers_of_steps
from buildkit.images.scanned import ScannedImage
from buildkit.registry import filesystem
from buildkit.registry.filesystem import PROJECT_MARK, Changes, File, FileSystem, Link

_RUN_AT_START = ("sitecustomize", "usercustomize")
_MODULE_SUFFIXES = (".py", ".pyc", ".so")


def _module_name(name: str, *, is_folder: bool) -> str | None:
    if is_folder:
        return None if name == "__pycache__" else name
    return name.partition(".")[0] if name.endswith(_MODULE_SUFFIXES) else None


def _modules_in(fs: FileSystem, folders: Iterable[str]) -> set[str | None]:
    return {
        _module_name(name, is_folder=isinstance(fs.get(f"{folder}/{name}"), dict))
        for folder in folders
        for name in fs.names(folder)
    } - {None}


class LowerLayers:
    """The places in which Ray, Python and the shell look for files, and what an image has there below its last layer.

    These layers are read once, and any number of last layers can then be judged on top of them.
    """

    def __init__(self, scanned: ScannedImage, site: str) -> None:
        below = FileSystem([filesystem.scan(scanned.source.content, layer) for layer in scanned.manifest.layers[:-1]])
        self._scanned, self._site, self._below = scanned, site, below
        self._workdir = scanned.setting("WorkingDir") or "/"
        standard = posixpath.dirname(site)
        extra = [posixpath.join(self._workdir, each) for each in scanned.env.get("PYTHONPATH", "").split(":") if each]
        self._import_roots = [posixpath.normpath(each) for each in (site, self._workdir, *extra)]
        of_python = [standard, f"{standard}/lib-dynload", *(set(self._import_roots) - {self._workdir})]
        self._modules = _modules_in(below, of_python) | sys.stdlib_module_names
        self._modules |= _modules_in(below, [self._workdir]) - self._generated()
        self._programs = {name for folder in scanned.search_path for name in below.names(folder)}

    def _generated(self) -> set[str]:
        """Return the names in the working folder under which only steps have written, such as the app's own src."""
        of_steps = set(layers_of_steps(self._scanned))
        names = self._below.names(self._workdir) if of_steps else ()
        writers = {name: {file.layer for _, file in self._below.files(f"{self._workdir}/{name}")} for name in names}
        return {name for name, layers in writers.items() if layers and layers <= of_steps}

    def interference(self, last_layer: Changes) -> str | None:
        """Say how this layer could change what Ray's own checks find. None means that it only adds code."""
        mark = dict(last_layer).get(f"{self._site}/{PROJECT_MARK}")
        roots = [*self._import_roots, *self._named_by(mark)]
        objections = (self._objection(PurePosixPath(path), node, roots) for path, node in last_layer if node)
        return next(filter(None, objections), None)

    def _named_by(self, mark: File | Link | None) -> list[str]:
        """Our mark runs no code while it names only folders of the app, whose files are judged by themselves."""
        lines = mark.data.decode(errors="replace").splitlines() if isinstance(mark, File) else []
        return lines if all(PurePosixPath(posixpath.normpath(x)).is_relative_to(self._workdir) for x in lines) else []

    def _is_our_mark(self, path: PurePosixPath, node: File | Link) -> bool:
        return path.name == PROJECT_MARK and bool(self._named_by(node))

    def _objection(self, path: PurePosixPath, node: File | Link, import_roots: Iterable[str]) -> str | None:
        """Say what one file or link of the layer could change."""
        if path.name.startswith(".wh.") or path.name in self._below.names(str(path.parent)):
            return f"{path} replaces a file of a lower layer"
        is_on_path = str(path.parent) in self._scanned.search_path
        if is_on_path and path.name in self._programs:
            return f"{path} hides another program of that name"
        home = self._scanned.env.get("HOME", "/")
        if path.is_relative_to(home) and path.relative_to(home).parts[0].startswith("."):
            return f"{path} is among the settings in the home folder"
        roots = [root for root in import_roots if path.is_relative_to(root)]
        if not (roots or is_on_path):
            return f"{path} is outside the working folder and Python's folders"
        if path.suffix == ".pth" and str(path.parent) == self._site and not self._is_our_mark(path, node):
            return f"Python reads {path} at every start"
        for root in roots:
            first, *rest = path.relative_to(root).parts
            if rest:
                module = _module_name(first, is_folder=True)
            else:  # a link may lead to a file or to a folder
                module = _module_name(first, is_folder=isinstance(node, Link) and not first.endswith(_MODULE_SUFFIXES))
            if module in _RUN_AT_START:
                return f"Python runs {path} at every start"
            if module in self._modules:
                return f"{path} shadows the module {module}"
        return None
