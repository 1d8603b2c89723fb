"""Python projects on small indexes, and their locks, made with this Python and with no engine."""

import io
import json
import platform
import sys
import tarfile
from dataclasses import dataclass, field

import tomli_w

from buildkit.lock import files
from buildkit.lock.python.packages import Packages
from buildkit.lock.python.resolver import Resolver
from buildkit.lock.status import inputs_of
from buildkit.state.project import Project
from buildkit.util.arch import MACHINE
from buildkit.util.progress import Progress
from tests.support.packages import put, wheel
from tests.support.tools import run

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
BACKEND = """
import os, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    {code}
    info, name = "{module}-{version}.dist-info", "{module}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(folder, name), "w") as archive:
        archive.writestr("{module}.py", "")
        archive.writestr(info + "/METADATA", open("PKG-INFO").read())
        archive.writestr(info + "/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        archive.writestr(info + "/RECORD", "")
    return name
"""


def ray(version, *requires, python=PYTHON, machines=("x86_64", "aarch64")):
    """A stand-in for Ray, with a wheel for each CPU."""
    found = {}
    for machine in machines:
        (data,) = wheel("ray", version, *requires, machine=machine).values()
        found[f"ray-{version}-cp{python.replace('.', '')}-none-manylinux2014_{machine}.whl"] = data
    return found


def public_files():
    """What Ray's core needs. Its extra `serve` needs `web`."""
    found = (
        wheel("click", "7.0") | wheel("click", "8.0") | wheel("web", "1.0") | wheel("web", "2.0") | wheel("pip", "25.0")
    )
    return found | ray("2.61.0", "click>=8", "web; extra == 'serve'") | ray("2.60.0", "click", "web; extra == 'serve'")


def sdist_that_runs(name, version, code):
    """An sdist with a backend of its own, which needs no index, and which runs `code` before it builds."""
    module, buffer = name.replace("-", "_"), io.BytesIO()
    tree = {
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
        "backend.py": BACKEND.format(code=code, module=module, version=version),
        "PKG-INFO": f"Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n",
    }
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, text in tree.items():
            info = tarfile.TarInfo(f"{module}-{version}/{path}")
            info.size = len(text)
            archive.addfile(info, io.BytesIO(text.encode()))
    return {f"{module}-{version}.tar.gz": buffer.getvalue()}


def pyproject(dependencies, uv=None, extras=None, groups=None, **more):
    project = {"name": "demo", "version": "1.0", "requires-python": f"=={PYTHON}.*", "dependencies": dependencies}
    project["optional-dependencies"] = extras or {}
    return tomli_w.dumps({"project": project, "dependency-groups": groups or {}, "tool": {"uv": uv or {}}} | more)


def uv(folder, *arguments, **options):
    return run(sys.executable, "-m", "uv", *arguments, f"--python={sys.executable}", cwd=folder, **options)


@dataclass
class Said(Progress):
    lines: list = field(default_factory=list)

    def note(self, text):
        self.lines.append(text)

    warn = note


def plan(folder, top=None, **entry):
    """The project of a matrix with one app, and that app's image."""
    put(folder, {"matrix.yaml": json.dumps({"apps": {"demo": {"python": PYTHON, **entry}}, **(top or {})})})
    project = Project(folder / "matrix.yaml", progress=Said())
    return project, project.plan.images[0]


def lock_packages(folder, old=None, **entry):
    """The lock of an app's Python packages. What was said is in `lock_packages.said`."""
    project, image = plan(folder, **entry)
    inputs = inputs_of(project, image)
    resolver = Resolver(image.id, platform.python_version(), "2.36", project.mirrors.variables())
    lists = Packages(project, image, inputs, old).lists(resolver, None)
    lock_packages.said = "\n".join(project.progress.lines)
    assert not [name for name, text in lists.items() if "://" in text or str(folder) in text]
    return files.Lock(inputs, {"as_of": None}, lists)


def entries_of(lock, arch="amd64"):
    return {entry.name: entry for entry in lock.entries() if entry.applies_to(MACHINE[arch])}
