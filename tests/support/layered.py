"""A project of made-up wheels, one of them large, that builds in seconds and passes the checks of level `quick`."""

import json
import random
import shutil
import zipfile
from io import BytesIO

from buildkit.registry import layers
from buildkit.registry.manifests import Manifest
from buildkit.state.project import Project
from tests.support.packages import wheel
from tests.support.tools import cli, edit

LARGE_WHEEL_BYTES = 1_000_000
"""The tests lower the limit to this, so that a large wheel is quick to make."""


def wheel_of(name, version, members, *requires, machine=None):
    """{file name: content} of a wheel that holds `members`."""
    ((file_name, plain),) = wheel(name, version, *requires, machine=machine).items()
    buffer = BytesIO()
    with zipfile.ZipFile(BytesIO(plain)) as source, zipfile.ZipFile(buffer, "w") as archive:
        held = {path: source.read(path) for path in source.namelist() if ".dist-info/" in path} | members
        record = next(path for path in held if path.endswith("/RECORD"))
        held[record] = "".join(f"{path},,\n" for path in held)
        for path, content in held.items():
            archive.writestr(zipfile.ZipInfo(path), content)
    return {file_name.replace("py3-none-m", "cp312-none-m"): buffer.getvalue()}


def _large(name, seed, **options):
    """These share the namespace `acme`, as NVIDIA's wheels share `nvidia`."""
    data = random.Random(seed).randbytes(1_200_000)
    members = {f"acme/{name}/__init__.py": f"NAME = {name!r}\n", f"acme/{name}/data.bin": data}
    return wheel_of(name, "1.0", members | {f"acme/{name}/twin.bin": data[:99]}, **options)


_RAY = {
    "ray/__init__.py": "",
    "ray/scripts/scripts.py": "def main(): pass\n",
    "ray-2.61.0.data/scripts/ray": "#!python\n",
}
WHEELS = {
    **wheel_of("ray", "2.61.0", _RAY, "click", machine="x86_64"),
    **wheel_of("ray", "2.61.0", _RAY, "click", machine="aarch64"),
    **wheel("click", "8.0"),
    **wheel("pip", "25.0"),
    **wheel("tiny", "1.0", code="SIZE = 1\n"),
    **wheel("humble", "1.0", code="SIZE = 2\n"),
    **_large("tensors", 1),
    **_large("kernels", 2, machine="x86_64"),
    **_large("kernels", 3, machine="aarch64"),
}


class Checkout:
    """One machine's copy of a project."""

    def __init__(self, folder):
        self.folder, self.matrix = folder, folder / "matrix.yaml"

    def run(self, *arguments, status=0):
        return cli(*arguments, "-f", self.matrix, status=status)

    def release(self, *arguments):
        return self.run("release", "--level", "quick", *arguments)

    def clone(self, folder):
        """The same files on a machine that has no state."""
        shutil.copytree(self.folder, folder, ignore=shutil.ignore_patterns(".ray-buildkit"))
        return Checkout(folder)

    def edit(self, name, old, new):
        edit(self.folder / name, old, new)

    @property
    def project(self):
        return Project(self.matrix)

    def receipt(self, target):
        return self.project.receipts.get(target)

    def layer(self, target, name):
        return next(layer for layer in self.receipt(target).layers if layer.annotations["name"] == name)

    def built(self, target):
        """The names of the layers that were not reused."""
        own = (layer.annotations for layer in self.receipt(target).layers if layer.annotations["name"] != "base")
        return [said["name"] for said in own if "reused_from" not in said]

    def provenance(self, target):
        store = self.project.store
        (statement,) = Manifest.read(store, self.receipt(target).attachments["provenance"]).layers
        return json.loads(store.manifest(statement))["predicate"]


def files_of(content, image):
    """Every path of an image with its owner, mode, time and content. Bytecode counts by its name alone."""
    found = {}

    def visit(member, stream):
        data = stream.read() if stream and not member.name.endswith(".pyc") else None
        described = (member.type, member.mode, member.uid, member.gid, member.mtime, member.linkname, hash(data))
        found[layers.absolute(member.name)] = described

    for layer in Manifest.read(content, image).layers:
        layers.walk(content, layer, visit)
    return found


def paths_in(content, layer):
    found = []
    layers.walk(content, layer, lambda member, _: found.append(layers.absolute(member.name)))
    return found
