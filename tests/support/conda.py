"""Small conda packages, and a channel that serves them."""

import hashlib
import io
import json
import tarfile
from contextlib import contextmanager

import pytest
from rattler import Channel

from buildkit.lock import cuda
from buildkit.lock.resolve import Locker
from buildkit.lock.system import SystemPackages
from tests.support.packages import Index
from tests.support.projects import public_files
from tests.support.servers import Server

SUBDIRS = ("linux-64", "linux-aarch64")
PLACEHOLDER = "/built/in/" + "placehold_" * 12
"""A file that holds this gets the real prefix in its place."""


def package(name, version, *depends, files=None, subdir="noarch", build="0", entry_points=(), **more):
    """{path in the channel: (record, content)}. A noarch package that depends on Python is one of Python code."""
    record = {"name": name, "version": version, "build": build, "build_number": 0, "subdir": subdir}
    record |= {"depends": list(depends), **more}
    members = {path: text.encode() if isinstance(text, str) else text for path, text in (files or {}).items()}
    paths = []
    for path, data in members.items():
        entry = {"_path": path, "path_type": "hardlink", "size_in_bytes": len(data)}
        if PLACEHOLDER.encode() in data:
            entry |= {"prefix_placeholder": PLACEHOLDER, "file_mode": "binary" if b"\0" in data else "text"}
        paths.append(entry | {"sha256": hashlib.sha256(data).hexdigest()})
    info = {"paths": {"paths": paths, "paths_version": 1}, "index": record}
    if subdir == "noarch":
        record["noarch"] = "python" if "python" in depends else "generic"
        noarch = {"type": record["noarch"], "entry_points": list(entry_points)}
        info["link"] = {"noarch": noarch, "package_metadata_version": 1}
    members = {f"info/{each}.json": json.dumps(value).encode() for each, value in info.items()} | members
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:bz2") as archive:
        for path, data in members.items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(data), 0o755 if path.startswith("bin/") else 0o644
            archive.addfile(member, io.BytesIO(data))
    content = buffer.getvalue()
    record |= {"size": len(content), **{kind: hashlib.new(kind, content).hexdigest() for kind in ("sha256", "md5")}}
    return {f"{subdir}/{name}-{version}-{build}.tar.bz2": (record, content)}


def native(name, version, *depends, files=None, subdirs=SUBDIRS, **more):
    """The package for each architecture. SUBDIR in the text of a file becomes that architecture's."""
    found = {}
    for subdir in subdirs:
        own = {path: text.replace("SUBDIR", subdir) for path, text in (files or {}).items()}
        found |= package(name, version, *depends, files=own, subdir=subdir, **more)
    return found


def python_files(name, version, *requires, site="site-packages", code=""):
    """The files of a Python package of one module."""
    info = f"{site}/{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    return {f"{site}/{name}.py": code, f"{info}/METADATA": f"Name: {name}\nVersion: {version}\n{needs}"}


def pixi_lock(platform, records, channel="https://mirror.example/conda-forge"):
    """The text of a pixi.lock with these records, by their paths in the channel."""
    packages = [
        {"conda": f"{channel}/{path}", "sha256": each["sha256"], "depends": each["depends"]}
        for path, each in records.items()
    ]
    default = {"channels": [{"url": channel}], "packages": {platform: [{"conda": each["conda"]} for each in packages]}}
    return json.dumps({"version": 6, "environments": {"default": default}, "packages": packages})


class MockChannel(Server):
    """It also lists the `real` records, whose files it leaves to conda-forge."""

    def __init__(self, packages, real=()):
        super().__init__()
        self.packages, self.url = dict(packages), f"http://{self.host}/mock"
        self.real = {f"{each.subdir}/{each.file_name}": json.loads(each.to_json()) for each in real}

    def repodata(self, subdir):
        listed = {"info": {"subdir": subdir}, "packages": {}, "packages.conda": {}}
        for path, record in (self.real | {path: each[0] for path, each in self.packages.items()}).items():
            if path.startswith(f"{subdir}/"):
                own = {key: value for key, value in record.items() if key not in ("url", "channel", "fn")}
                listed["packages.conda" if path.endswith(".conda") else "packages"][path.partition("/")[2]] = own
        return json.dumps(listed).encode()

    def respond(self, request):
        path = request.path.removeprefix("/mock/")
        if path.endswith("/repodata.json"):
            request.answer(200, self.repodata(path.partition("/")[0]), {"Cache-Control": "no-store"})
        elif path in self.packages:
            request.answer(200, self.packages[path][1])
        elif path in self.real:
            request.answer(307, headers={"Location": Channel("conda-forge").base_url + path})
        else:
            request.answer(404)


@contextmanager
def locking_against(packages, wheels=None):
    """While the block runs, locking asks only this channel and a mock index, and needs no base and no engine."""
    index = Index(public_files() | (wheels or {}))
    with MockChannel(packages) as channel, index, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Locker, "base", lambda *_: {"base_digest": None, "glibc": "2.36"})
        patch.setattr(SystemPackages, "lists_of", lambda *_: {})
        patch.setattr(cuda, "version_in_base", lambda *_: None)
        patch.setenv("RAY_BUILDKIT_CONDA_CHANNEL", channel.url)
        patch.setenv("RAY_BUILDKIT_PYTHON_INDEX", index.url)
        yield channel
