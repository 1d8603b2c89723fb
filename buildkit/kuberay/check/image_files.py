"""The programs and Python modules that a process in a Ray container can find, judged from the image's layers."""

import posixpath
import sys
from functools import cached_property

from buildkit.kuberay.check.clusters import Group
from buildkit.kuberay.check.documents import items, text, variables
from buildkit.registry import filesystem
from buildkit.registry.image_files import ImageFiles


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
