"""Tell whether the last layer of an image, which holds an application, can change how Ray itself runs."""

import posixpath
import sys
from collections.abc import Iterable
from pathlib import PurePosixPath

from buildkit.audit import remembered
from buildkit.audit.filesystem import PROJECT_MARK, Changes, File, FileSystem
from buildkit.audit.scanned import ScannedImage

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


class _Overlay:
    """The places in which Ray, Python and the shell look for files, and what the lower layers have there."""

    def __init__(self, scanned: ScannedImage, site: str, below: FileSystem, whole: FileSystem) -> None:
        self._scanned, self._site, self._below, self._whole = scanned, site, below, whole
        self._workdir = scanned.setting("WorkingDir") or "/"
        standard = posixpath.dirname(site)
        extra = [posixpath.join(self._workdir, each) for each in scanned.env.get("PYTHONPATH", "").split(":") if each]
        self._import_roots = [posixpath.normpath(each) for each in (site, self._workdir, *extra)]
        self._modules = _modules_in(below, [standard, f"{standard}/lib-dynload", *self._import_roots])
        self._modules |= sys.stdlib_module_names
        self._programs = {name for folder in scanned.search_path for name in below.names(folder)}

    def _is_our_mark(self, path: PurePosixPath) -> bool:
        """It runs no code while it names the working folder alone, and the files there are judged by themselves."""
        file = self._whole.get(str(path))
        return path.name == PROJECT_MARK and isinstance(file, File) and file.data == f"{self._workdir}\n".encode()

    def objection(self, path: PurePosixPath) -> str | None:
        """Say what one file or link of the layer could change."""
        if path.name.startswith(".wh.") or path.name in self._below.names(str(path.parent)):
            return f"{path} replaces a file of a lower layer"
        is_on_path = str(path.parent) in self._scanned.search_path
        if is_on_path and path.name in self._programs:
            return f"{path} hides another program of that name"
        home = self._scanned.env.get("HOME", "/")
        if path.is_relative_to(home) and path.relative_to(home).parts[0].startswith("."):
            return f"{path} is among the settings in the home folder"
        roots = [root for root in self._import_roots if path.is_relative_to(root)]
        if not (roots or is_on_path):
            return f"{path} is outside the working folder and Python's folders"
        if path.suffix == ".pth" and str(path.parent) == self._site and not self._is_our_mark(path):
            return f"Python reads {path} at every start"
        for root in roots:
            first, *rest = path.relative_to(root).parts
            is_folder = bool(rest) or isinstance(self._whole.get(str(path)), dict)
            module = _module_name(first, is_folder=is_folder)
            if module in _RUN_AT_START:
                return f"Python runs {path} at every start"
            if module in self._modules:
                return f"{path} shadows the module {module}"
        return None


def interference(scanned: ScannedImage, other_layer: Changes | None = None) -> str | None:
    """Say how the last layer could change what Ray's own checks find. None means that it only adds code.

    An `other_layer` is judged in its place, so an image that differs only there need not be read whole.
    """
    if scanned.site is None:
        return "it holds no Ray"
    *lower, last = (remembered.scan(scanned.source.content, layer) for layer in scanned.manifest.layers)
    last = last if other_layer is None else other_layer
    overlay = _Overlay(scanned, scanned.site, FileSystem(lower), FileSystem([*lower, last]))
    objections = (overlay.objection(PurePosixPath(path)) for path, node in last if node is not None)
    return next(filter(None, objections), None)
