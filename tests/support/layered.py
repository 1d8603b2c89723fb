"""A project of made-up wheels, one of them large, that builds in seconds and passes the checks of level `quick`."""

import base64
import hashlib
import json
import random
import re
import shutil
import zipfile
from io import BytesIO

from buildkit.docker.builds import network_secrets
from buildkit.registry import layers
from buildkit.registry.manifests import Manifest
from buildkit.state.fingerprint import inputs_of
from buildkit.state.project import Project
from buildkit.state.store import Store
from tests.support.packages import wheel
from tests.support.tools import cli, edit, run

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


_WORDS = [random.Random(number).randbytes(number % 9 + 1) for number in range(500)]
_ENTRY_POINTS = b"""[console_scripts]
serve-big = big.cli:main
Big.Tool=big.cli : Tool.run [fast, small]
both = big.cli:main

[gui_scripts]
    big-window = big:window

[big.plugins]
one = big
"""
EVERY_KIND = {
    "big/": b"",
    "big/empty/": b"",
    "big/__init__.py": b"NAMES = {'a', 'b', 'c'}\n",
    "big/cli.py": b"def main():\n    print('served')\n",
    "big/generated.py": b"TABLE = 1\n" + b"# a line\n" * 40_000,
    "big/broken.py": b"print 'old'\n",
    "big/tests/test_it.py": b"",
    "big/__pycache__/cli.cpython-312.pyc": b"stale",
    "big/__pycache__/gone.cpython-39.pyc": b"stray",
    "big/words.bin": b" ".join(random.Random(1).choices(_WORDS, k=250_000)),
    "big/noise.bin": random.Random(2).randbytes(1_200_000),
    "big/run*": b"#!python\nstays\n",
    'big/a, "b" \u00e9.txt': b"",
    f"big/{'long' * 40}/{'name' * 40}": b"long",
    "big/replaced.txt": b"first",
    "big.pth": b"big\n",
    "{data}/purelib/big/replaced.txt": b"second",
    "{data}/purelib/pure.py": b"PURE = 1\n",
    "{data}/platlib/big/native.so*": b"native",
    "{data}/headers/big/big.h": b"int big;\n",
    "{data}/data/share/big/table.txt": b"table",
    "{data}/data/share/empty/": b"",
    "{data}/data/bin/from-data*": b"#!python\n",
    "{data}/scripts/plain.sh": b"#!/bin/sh\n",
    "{data}/scripts/tool.py": b"#!pythonw -E\r\nprint(1)\r\n",
    "{data}/scripts/short": b"#!",
    "{data}/scripts/both": b"#!python\nloses to the entry point\n",
    "{info}/entry_points.txt": _ENTRY_POINTS,
    "{info}/licenses/LICENSE": b"free",
}
"""The members of a wheel that has each kind of file. A name that ends with * is that of an executable one."""


def zipped_wheel(module, members, *, method=zipfile.ZIP_DEFLATED, has_true_record=True):
    """The content of a wheel of version 1.0, with modes and with hashes in its RECORD."""
    info, buffer, rows = f"{module}-1.0.dist-info", BytesIO(), []
    said = {
        "{info}/METADATA": f"Metadata-Version: 2.2\nName: {module}\nVersion: 1.0\n".encode(),
        "{info}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n",
    }
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {**members, **said}.items():
            entry = zipfile.ZipInfo(name.format(info=info, data=f"{module}-1.0.data").removesuffix("*"))
            entry.external_attr = (0o750 if name.endswith(("*", "/")) else 0o600) << 16
            archive.writestr(entry, content, method)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
            quoted = entry.filename.replace('"', '""')
            rows += [] if entry.is_dir() else [f'"{quoted}",sha256={digest},{len(content)}']
        rows = rows if has_true_record else [*rows[::2], "gone.py,,"]
        archive.writestr(zipfile.ZipInfo(f"{info}/RECORD"), "\r\n".join([*rows, f"{info}/RECORD,,", ""]))
    return buffer.getvalue()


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
    "big_one-1.0-py3-none-any.whl": zipped_wheel("big_one", EVERY_KIND),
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
    """Every path of an image with its owner, mode, time and content. Python's own bytecode counts by name alone."""
    found = {}

    def visit(member, stream):
        is_compared = "/site-packages/" in member.name or not member.name.endswith(".pyc")
        data = stream.read() if stream and is_compared else None
        described = (member.type, member.mode, member.uid, member.gid, member.mtime, member.linkname, hash(data))
        found[layers.absolute(member.name)] = described

    for layer in Manifest.read(content, image).layers:
        layers.walk(content, layer, visit)
    return found


def paths_in(content, layer):
    found = []
    layers.walk(content, layer, lambda member, _: found.append(layers.absolute(member.name)))
    return found


def assert_plain_buildx_gives_the_same(checkout, target, engine, layout):
    """Run the command at the Dockerfile's head, with this machine's base, network and secrets."""
    project = checkout.project
    (planned,) = project.plan.images
    inputs, folder = inputs_of(project, planned), project.folder(planned)
    head = (folder / "Dockerfile").read_text().partition("ARG BASE")[0]
    command = " ".join(re.findall(r"^#   +(.*?)[ \\]*$", head, re.M)).split()
    command += [f"--build-context={name}={inputs.contexts[name]}" for name in re.findall(r"(\S+)=FOLDER", head)]
    command += [f"--build-arg=BASE={inputs.base.pinned}", f"--output=type=oci,tar=false,dest={layout}"]
    with network_secrets(project.mirrors, inputs.recipe.secrets()) as secret_files:
        command += [f"--secret=id={name},src={path}" for name, path in secret_files.items()]
        run(*command, "--provenance=false", *([] if engine.has_bridge else ["--network=host"]), cwd=folder)
    (plain,) = Store(layout).exported()
    ours = checkout.receipt(target).image
    assert files_of(Store(layout), plain) == files_of(project.store, ours)
    config = Manifest.read(project.store, ours).read_config(project.store)
    assert Manifest.read(Store(layout), plain).read_config(Store(layout))["config"] == config["config"]
