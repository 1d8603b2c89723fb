"""What docs/deploy.md says to add to an image for `ray stack`, and for uv and git runtime environments."""

import re

import pytest

from buildkit.checks.audit import ScannedImage, lookup
from buildkit.runtime.lab import Lab
from tests.support.builds import RAY, built
from tests.support.tools import ROOT

pytestmark = pytest.mark.long

# A package that builds itself, so that no index is needed.
BACKEND = """
import zipfile
def build_wheel(folder, *rest, **more):
    with zipfile.ZipFile(f"{folder}/probe-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("probe.py", "")
        wheel.writestr("probe-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: probe\\nVersion: 1\\n")
        wheel.writestr("probe-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("probe-1.dist-info/RECORD", "")
    return "probe-1-py3-none-any.whl"
"""
DRIVER = """
import subprocess, time, ray
ray.init()
for tool in ("uv", "pip"):
    task = ray.remote(runtime_env={tool: ["probe @ git+file:///tmp/probe"]})(lambda: __import__("probe").__name__)
    print(tool, "installed", ray.get(task.remote()), flush=True)

@ray.remote
def stuck_here():
    open("/tmp/stuck", "w").close()
    time.sleep(600)

waiting = stuck_here.remote()
subprocess.run("until [ -e /tmp/stuck ]; do sleep 1; done; ray stack", shell=True)
"""
SCRIPT = """
set -e; git init -q /tmp/probe; cd /tmp/probe; echo "$1" >backend.py
printf '[build-system]\\nrequires = []\\nbuild-backend = "backend"\\nbackend-path = ["."]\\n' >pyproject.toml
git add .; git -c user.name=test -c user.email=test@example.invalid commit -qm first; cd; python -c "$2"
"""


def test_the_guides_additions_work(tmp_path, engine, native):
    guide = (ROOT / "docs/deploy.md").read_text().partition("## Tools for a bad day")[2]
    additions, sudo = re.search(r"```yaml\nray:\n(.*?)```.*?```sh\n(.*?)```", guide, re.S).groups()
    (tmp_path / "sudo").write_text(sudo)
    (tmp_path / "sudo").chmod(0o755)
    project = built(tmp_path, f"\n  versions: 2.61.0\n  python: 3.12\n{additions}", top=f"architectures: [{native}]")
    with Lab(engine, tmp_path) as lab:
        loaded = lab.load(ScannedImage(lookup.in_store(project, RAY)[0]))
        container = lab.run(loaded, "driver", ["bash", "-c", SCRIPT, "-", BACKEND, DRIVER], {"PIP_NO_INDEX": "1"})
        container.finish(240)
        said = container.logs()
    assert "uv installed probe" in said
    assert "pip installed probe" in said
    assert "stuck_here (" in said
