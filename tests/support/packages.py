"""Small Python packages, and an index that serves them."""

import hashlib
import io
import re
import tarfile
import zipfile

from tests.support.git import is_logged_in
from tests.support.servers import Server

C_SOURCE = """#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "NAME"};
PyMODINIT_FUNC PyInit_NAME(void) { return PyModule_Create(&module); }
"""


def _metadata(name, version, requires):
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    return f"Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n{needs}"


def wheel(name, version, *requires, machine=None, code=""):
    """{file name: content}"""
    module, buffer = name.replace("-", "_"), io.BytesIO()
    tag = f"py3-none-manylinux2014_{machine}" if machine else "py3-none-any"
    info = f"{module}-{version}.dist-info"
    members = {
        f"{module}.py": code,
        f"{info}/METADATA": _metadata(name, version, requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    members[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*members, f"{info}/RECORD"))
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in members.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return {f"{module}-{version}-{tag}.whl": buffer.getvalue()}


def source_tree(name, version, *, native=False):
    """{path: text}"""
    module = name.replace("-", "_")
    what = f'ext_modules=[Extension("{module}", ["a.c"])]' if native else f'py_modules=["{module}"]'
    code = {"a.c": C_SOURCE.replace("NAME", module)} if native else {f"{module}.py": ""}
    return {"setup.py": f'from setuptools import *\nsetup(name="{name}", version="{version}", {what})\n', **code}


def sdist(name, version, *, native=False):
    """{file name: content}"""
    stem, buffer = f"{name.replace('-', '_')}-{version}", io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, text in {
            **source_tree(name, version, native=native),
            "PKG-INFO": _metadata(name, version, ()),
        }.items():
            info = tarfile.TarInfo(f"{stem}/{path}")
            info.size = len(text)
            archive.addfile(info, io.BytesIO(text.encode()))
    return {f"{stem}.tar.gz": buffer.getvalue()}


def put(folder, tree):
    for path, content in tree.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


class Index(Server):
    """A simple index at /simple. What it lacks is at `upstream`, if there is one."""

    def __init__(self, files, login=None, upstream=None, hashes=True):
        super().__init__()
        self.files, self.login, self.upstream, self.hashes = files, login, upstream, hashes
        self.url, self.asked = f"http://{self.host}/simple", []

    def link(self, name):
        fragment = f"#sha256={hashlib.sha256(self.files[name]).hexdigest()}" if self.hashes else ""
        return f'<a href="../../files/{name}{fragment}">{name}</a>'

    def respond(self, request):
        wanted = request.path.strip("/").rpartition("/")[2]
        self.asked.append(wanted)
        if self.login and not is_logged_in(request, *self.login):
            return
        own = [name for name in self.files if wanted in ("links", re.sub(r"_", "-", name.partition("-")[0]))]
        if wanted in self.files:
            request.answer(200, self.files[wanted])
        elif own:
            request.answer(200, "".join(map(self.link, own)).encode(), {"Content-Type": "text/html"})
        elif self.upstream:
            request.answer(307, headers={"Location": f"{self.upstream.rstrip('/')}/{wanted}/"})
        else:
            request.answer(404)
