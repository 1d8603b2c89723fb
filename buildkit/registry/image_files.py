"""What can be known of an image without running it."""

import posixpath
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from buildkit.registry import filesystem
from buildkit.registry.filesystem import File, FileSystem
from buildkit.registry.manifests import Content, Descriptor, Manifest
from buildkit.util import tasks

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Package(NamedTuple):
    """An installed Python package."""

    name: str
    folder: str
    """Its .dist-info."""


class ImageFiles:
    """The settings and the file system of one architecture of an image. Making one reads the layers."""

    def __init__(self, content: Content, descriptor: Descriptor) -> None:
        self.content = content
        self.manifest = Manifest.read(content, descriptor)
        self.fs = FileSystem(tasks.each(lambda layer: filesystem.scan(content, layer), self.manifest.layers, limit=2))
        self.config: Mapping[str, Any] = self.manifest.read_config(content)

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.manifest.layers)

    def setting(self, key: str) -> Any:
        return (self.config.get("config") or {}).get(key)

    @property
    def labels(self) -> Mapping[str, str]:
        return self.setting("Labels") or {}

    @property
    def env(self) -> dict[str, str]:
        return dict(entry.partition("=")[::2] for entry in self.setting("Env") or ())

    @property
    def command(self) -> list[str]:
        return [*(self.setting("Entrypoint") or ()), *(self.setting("Cmd") or ())]

    @cached_property
    def ids(self) -> tuple[int, int] | None:
        """The uid and gid that it starts with; None if its user is a name that the image does not have."""
        user, _, group = (self.setting("User") or "0").partition(":")
        rows = (line.split(":") for line in self.fs.text("/etc/passwd").splitlines())
        row = next((row for row in rows if len(row) > 3 and user in (row[0], row[2])), None)
        uid, gid = (row[2], row[3]) if row else ("0" if user == "root" else user, "0")
        gid = group if group.isdecimal() else gid
        return (int(uid), int(gid)) if uid.isdecimal() and gid.isdecimal() else None

    @property
    def search_path(self) -> list[str]:
        return self.env.get("PATH", _DEFAULT_PATH).split(":")

    def which(self, name: str) -> File | None:
        folders = [self.setting("WorkingDir") or "/"] if "/" in name else self.search_path
        found = (self.fs.get(posixpath.join(folder, name)) for folder in folders)
        return next((file for file in found if isinstance(file, File)), None)

    @cached_property
    def site(self) -> str | None:
        """The site-packages folder that holds Ray; of several, the one that PATH leads to."""
        suffix = "-packages/ray/scripts/scripts.py"
        sites = sorted(
            path.removesuffix("/ray/scripts/scripts.py") for path, _ in self.fs.files() if path.endswith(suffix)
        )
        on_path = (s for folder in self.search_path for s in sites if s.startswith(f"{posixpath.dirname(folder)}/lib/"))
        return next(on_path, sites[0] if sites else None)

    @cached_property
    def packages(self) -> dict[str, str]:
        names = self.fs.names(self.site) if self.site else []
        found = (re.fullmatch(r"(.+?)-([^-]+)(?:\.dist-info|(?:-py3.*)?\.egg-info)", name) for name in names)
        return {canonicalize_name(match[1]): match[2] for match in found if match}

    @property
    def conda_packages(self) -> dict[str, File]:
        """The record of each conda package beside Ray, by its NAME-VERSION-BUILD."""
        records = self.fs.files(f"{(self.site or '').rpartition('/lib/')[0]}/conda-meta")
        return {posixpath.basename(path)[:-5]: file for path, file in records if path.endswith(".json")}

    @cached_property
    def _recorded(self) -> dict[tuple[str, str], Package]:
        found = {}
        for name in sorted(self.fs.names(self.site) if self.site else ()):
            if isinstance(record := self.fs.get(f"{self.site}/{name}/RECORD"), File):
                package = Package(canonicalize_name(name.partition("-")[0]), f"{self.site}/{name}")
                for path in record.data.decode().splitlines():
                    found[record.layer.digest, f"{self.site}/{path}"] = package
        return found

    def package_of(self, file: File) -> Package | None:
        """The package that has written this file of site-packages, in the file's own layer."""
        return self._recorded.get((file.layer.digest, file.name))

    @property
    def ray_version(self) -> str | None:
        return self.packages.get("ray")

    @property
    def ray_commit(self) -> str | None:
        match = re.search(r'^commit = "(\w+)"', self.fs.text(f"{self.site}/ray/_version.py"), re.M)
        return match and match[1]

    @property
    def has_serve(self) -> bool:
        stated = self.labels.get("io.ray-buildkit.extras", "").split(",")
        return "serve" in stated or {"fastapi", "uvicorn", "watchfiles"} <= self.packages.keys()

    @cached_property
    def python_version(self) -> str | None:
        """The patch version of the Python that Ray is installed for."""
        match = re.fullmatch(r"(.*)/lib/python(3\.\d+)/\w+-packages", self.site or "")
        if not match:
            return None
        prefix, minor = match.groups()
        patch = rf"({re.escape(minor)}\.\d+)"
        evidence = (
            (rf"^python-{patch}-", "\n".join(self.fs.names(f"{prefix}/conda-meta"))),
            (rf'PY_VERSION\s+"{patch}', self.fs.text(f"{prefix}/include/python{minor}/patchlevel.h")),
            (rf"^Package: python{minor}\n(?:.+\n)*?Version: {patch}", self.fs.text("/var/lib/dpkg/status")),
            (rf"^{patch}", self.env.get("PYTHON_VERSION", "")),
        )
        return next((found[1] for sign, text in evidence if (found := re.search(sign, text, re.M))), None)
