"""Real jobs under `uv run`, on a node that has no route out, a read-only root and an arbitrary user."""

import json

import pytest
from uv import find_uv_bin

from buildkit.checks.audit import ScannedImage, lookup
from buildkit.checks.smoke.app import jobs
from buildkit.checks.smoke.ray.shell_checks import Shell
from buildkit.lock.python.interpreter import interpreter
from buildkit.matrix.model import Job
from buildkit.runtime.lab import Lab
from buildkit.runtime.nodes import Cluster
from tests.support.layered import Checkout
from tests.support.packages import put
from tests.support.tools import run

pytestmark = pytest.mark.long

PYPROJECT = """
[project]
name = "shop"
version = "1.0"
requires-python = "==3.12.*"
dependencies = ["ray[default]==2.61.0"]

[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""
JOB = """
import json, sys, ray

def where():
    import shop
    return [sys.prefix, shop.WHOSE]

ray.init()
print("SAID", json.dumps([where(), ray.get(ray.remote(where).remote())]))
"""
MATRIX = "registry: localhost:5000\narchitectures: ARCH\napps: {shop: {jobs: {a: {entrypoint: uv run job.py}}}}\n"


@pytest.fixture(scope="module")
def node(tmp_path_factory, engine, native):
    files = {"pyproject.toml": PYPROJECT, "job.py": JOB, "src/shop/__init__.py": "WHOSE = 'image'\n"}
    checkout = Checkout(
        put(tmp_path_factory.mktemp("uv-run"), {**files, "matrix.yaml": MATRIX.replace("ARCH", native)})
    )
    run(find_uv_bin(), "lock", "--python", interpreter("3.12"), cwd=checkout.folder)
    for command in (["lock"], ["render"], ["build"], ["smoke", "--level", "quick"]):
        checkout.run(*command)
    (source,) = lookup.in_store(checkout.project, "app-shop")
    with Lab(engine, checkout.folder) as lab:
        head = Cluster(lab, patient=False).start(lab.load(ScannedImage(source)), restricted=True)
        assert head.wait_until_started()
        yield head


def submit(node, change="", entrypoint="uv run job.py"):
    """With a `change`, a copy of the project is changed and submitted as the job's working folder."""
    copy = f'cp -r . "$0" && chmod -R u+w "$0" && cd "$0" && {change} && ' if change else ""
    script = f"{copy}ray job submit {'--working-dir . ' * bool(change)}-- {entrypoint}"
    outcome = node.container.execute(["/bin/bash", "-lc", script, f"/tmp/job-{abs(hash(change))}"], 300)
    said = [json.loads(line.partition("SAID ")[2]) for line in outcome.output.splitlines() if "SAID [" in line]
    return said, outcome


def test_driver_and_worker_run_in_the_images_environment(node):
    said, outcome = submit(node)
    assert (said, outcome.code) == ([[["/opt/ray", "image"]] * 2], 0), outcome.output


def test_a_submitted_project_with_the_same_lock_runs_its_own_code_there(node):
    said, outcome = submit(node, "echo \"WHOSE = 'submitted'\" >src/shop/__init__.py", "uv run --frozen job.py")
    assert (said, outcome.code) == ([[["/opt/ray", "submitted"]] * 2], 0), outcome.output


def test_another_lock_does_not_get_that_environment(node):
    said, outcome = submit(node, "echo '# another' >>uv.lock", "uv run --offline --no-cache --frozen job.py")
    assert (said, outcome.code) == ([], 1), outcome.output
    assert "uv.lock is not the one that the image was built from" in outcome.output


@pytest.mark.parametrize(
    ("entrypoint", "status", "detail"),
    [
        ("uv run job.py", "passed", "runs the script /home/ray/app/job.py; imports that resolve"),
        ("uv run -m shop.gone", "failed", "needs the module shop.gone"),
        ("uv run --with torch job.py", "failed", "uv would install packages at every start"),
    ],
)
def test_the_check_of_entrypoints_looks_behind_it(node, tmp_path, entrypoint, status, detail):
    shell = Shell(node.loaded, node.container, tmp_path)
    result = jobs.resolve({"a": Job(entrypoint=entrypoint)}).run(shell, "t", "native")
    assert (result.status, detail in result.detail) == (status, True), result
