"""Projects whose Ray is a wheel of a few bytes. Their images build in seconds and pass the audit, but run no Ray."""

import io
import json
import os
import zipfile
from contextlib import contextmanager

import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from buildkit.util.arch import MACHINE
from tests.support.packages import Index, wheel

_INFO = "ray-2.61.0.dist-info"


def _ray_wheel(machine):
    tag, buffer = f"cp312-cp312-manylinux2014_{machine}", io.BytesIO()
    members = {
        "ray/scripts/scripts.py": "def main():\n    pass\n",
        f"{_INFO}/METADATA": "Metadata-Version: 2.2\nName: ray\nVersion: 2.61.0\nProvides-Extra: default\n",
        f"{_INFO}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
        f"{_INFO}/entry_points.txt": "[console_scripts]\nray = ray.scripts.scripts:main\n",
    }
    members[f"{_INFO}/RECORD"] = "".join(f"{path},,\n" for path in (*members, f"{_INFO}/RECORD"))
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in members.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return {f"ray-2.61.0-{tag}.whl": buffer.getvalue()}


@contextmanager
def index(more=None):
    """The default index while the block runs. It has that Ray and the wheels in `more`, and passes on other names."""
    upstream = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("PIP_INDEX_URL") or PYPI_SIMPLE_ENDPOINT
    files = wheel("pip", "25.0") | (more or {})
    for machine in MACHINE.values():
        files |= _ray_wheel(machine)
    with Index(files, upstream=upstream) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_BUILDKIT_PYTHON_INDEX", server.url)
        yield server


def write_matrix(folder, ray, **top):
    """A matrix with these further keys under `ray`."""
    path = folder / "matrix.yaml"
    path.write_text(json.dumps({**top, "ray": {"versions": "2.61.0", "python": "3.12", **ray}}))
    return path
