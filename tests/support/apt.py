"""An apt repository and a snapshot service of a test's own, and a base that uses the repository."""

import hashlib
import json
import re
import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from buildkit.lock.base import Bases
from buildkit.registry import manifests
from buildkit.registry.manifests import Manifest
from buildkit.registry.registry import Registries
from buildkit.util.progress import Progress
from tests.support import images, servers
from tests.support.tools import run


def derived(store, arch, members, parent="debian:trixie-slim", **config):
    """A base with one more layer and other settings, in the store."""
    base = Bases(Progress()).find(parent)
    repository = Registries().repository(base.reference)
    image = manifests.images_of(repository, base.root)[arch]
    for blob in Manifest.read(repository, image).blobs:
        store.add(blob.media_type, b"".join(repository.blob(blob)))
    store.add(image.media_type, repository.manifest(image))
    return images.make(store, arch, members, parent=image, **config)


@dataclass
class Repository:
    folder: Path
    host: str
    history: dict = field(default_factory=dict)
    """(name, version) -> the bytes of each package that was ever offered. The snapshot service serves these."""
    asked: list = field(default_factory=list)
    """The paths that the snapshot service was asked for."""

    @property
    def snapshot_url(self):
        return f"http://{self.host}/snapshot"

    def offer(self, name, version, *, depends="", text="", files=None):
        """Put this in place of the package's other versions. It installs `files`, or else /usr/share/NAME."""
        tree = self.folder / "tree"
        shutil.rmtree(tree, ignore_errors=True)
        control = control_of(name, version) + (f"Depends: {depends}\n" if depends else "")
        content_of = {"DEBIAN/control": control, **(files or {f"usr/share/{name}": text or version})}
        for path, content in content_of.items():
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            (tree / path).write_text(content)
        deb = self.folder / f"{name}.deb"
        run("dpkg-deb", "--root-owner-group", "--build", tree, deb)
        data = self.history[name, version] = deb.read_bytes()
        listed = f"{control}Filename: pool/main/{name}_{version.rpartition(':')[2]}_all.deb\nSize: {len(data)}\n"
        (self.folder / f"{name}.entry").write_text(f"{listed}SHA256: {hashlib.sha256(data).hexdigest()}\n\n")
        (self.folder / "Packages").write_text("".join(path.read_text() for path in self.folder.glob("*.entry")))

    def base(self, store, reference, *architectures, alone=False, members=None):
        """A base that knows this repository: beside the distribution's, or `alone`, which is much quicker."""
        place = "etc/apt/sources.list" if alone else "etc/apt/sources.list.d/test.list"
        added = {place: f"deb [trusted=yes] http://{self.host} ./\n", **(members or {})}
        return images.push(store, reference, *(derived(store, arch, added) for arch in architectures))

    def from_snapshot(self, path):
        """Answer as Debian's snapshot service does, or as Ubuntu's."""
        self.asked.append(path)
        for (name, version), data in self.history.items():
            sha1 = hashlib.sha1(data).hexdigest()
            if path == f"mr/binary/{name}/{version}/binfiles":
                result = [{"architecture": "s390x", "hash": "0" * 40}, {"architecture": "all", "hash": sha1}]
                return json.dumps({"binary": name, "binary_version": version, "result": result}).encode()
            in_pool = re.escape(f"pool/main/{name}_{version.rpartition(':')[2]}_all.deb")
            if path == f"file/{sha1}" or re.fullmatch(rf"ubuntu/\d{{8}}T\d{{6}}Z/{in_pool}", path):
                return data
        return None

    def respond(self, request):
        path = unquote(request.path)
        if path.startswith("/snapshot/"):
            data = self.from_snapshot(path.removeprefix("/snapshot/"))
        else:
            file = self.folder / re.sub(r"_.*\.deb$", ".deb", Path(path).name)
            data = file.read_bytes() if file.is_file() else None
        request.answer(404) if data is None else request.answer(200, data)


def control_of(name, version):
    return f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: tests\nDescription: a test\n"


def installed(store, arch, name, version, files):
    """The members that make a package with these files one of the base's own."""
    status = images.read(store, derived(store, arch, {"tmp/empty": ""}), "/var/lib/dpkg/status").decode()
    return {
        "var/lib/dpkg/status": f"{status}{control_of(name, version)}Status: install ok installed\n\n",
        f"var/lib/dpkg/info/{name}.list": "".join(f"/{path}\n" for path in files),
        **files,
    }


@contextmanager
def repository(folder):
    folder.mkdir()
    with servers.Server() as server:
        made = Repository(folder, server.host)
        server.respond = made.respond
        yield made
