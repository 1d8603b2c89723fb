"""An apt repository of a test's own, and a base whose only source it is."""

import hashlib
import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from buildkit.lock.base import Bases
from buildkit.oci import manifests
from buildkit.oci.manifests import Manifest
from buildkit.oci.registry import Registries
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

    def offer(self, name, version, *, depends="", text=""):
        """Put this in place of the package's other versions. It installs /usr/share/NAME."""
        tree = self.folder / "tree"
        shutil.rmtree(tree, ignore_errors=True)
        (tree / "DEBIAN").mkdir(parents=True)
        (tree / "usr/share").mkdir(parents=True)
        (tree / "usr/share" / name).write_text(text or version)
        control = f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: tests\nDescription: a test\n"
        control += f"Depends: {depends}\n" if depends else ""
        (tree / "DEBIAN/control").write_text(control)
        deb = self.folder / f"{name}.deb"
        run("dpkg-deb", "--root-owner-group", "--build", tree, deb)
        data = deb.read_bytes()
        listed = f"{control}Filename: {deb.name}\nSize: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n\n"
        (self.folder / f"{name}.entry").write_text(listed)
        (self.folder / "Packages").write_text("".join(path.read_text() for path in self.folder.glob("*.entry")))

    def base(self, store, reference, *architectures):
        """A base that knows this repository, beside the distribution's."""
        source = {"etc/apt/sources.list.d/test.list": f"deb [trusted=yes] http://{self.host} ./\n"}
        return images.push(store, reference, *(derived(store, arch, source) for arch in architectures))


@contextmanager
def repository(folder):
    def respond(request):
        path = folder / Path(unquote(request.path)).name
        request.answer(200, path.read_bytes()) if path.is_file() else request.answer(404)

    folder.mkdir()
    with servers.Server(respond) as server:
        yield Repository(folder, server.host)
