"""`patch` replaces the packages that an older Ray vendors, and its runtime-env agent works with the new ones."""

import json

import pytest

from buildkit.checks.audit import ScannedImage, lookup
from buildkit.checks.smoke.ray import node_checks
from buildkit.checks.smoke.suite import checks_of
from buildkit.runtime import emulator
from buildkit.runtime.lab import Lab
from buildkit.runtime.nodes import Cluster
from buildkit.util.arch import MACHINE
from tests.support.layered import Checkout
from tests.support.packages import put

pytestmark = pytest.mark.long

RAY = "ray-2.54.0-py312-cpu"
PORT = emulator.FIXED_PORTS["runtime-env-agent-port"]
FOLDER = "/opt/ray/lib/python3.12/site-packages/ray/_private/runtime_env/agent/thirdparty_files"
# The agent's own server says which aiohttp it runs, and its memory from where that was loaded.
AGENT = """
import glob, json, sys, urllib.error, urllib.request
try:
    answer = urllib.request.urlopen(sys.argv[1])
except urllib.error.HTTPError as error:
    answer = error
loaded = set()
for maps in glob.glob("/proc/[0-9]*/maps"):
    try:
        loaded |= {line.split()[-1] for line in open(maps) if "/_http_parser." in line}
    except OSError:
        pass
print(json.dumps([answer.headers["Server"], sorted(loaded)]))
"""
# It prints each vendored file that Ray's RECORD does not state truly, and each stated one that is missing.
UNTRUE = """
import base64, csv, hashlib, os, pathlib
os.chdir("/opt/ray/lib/python3.12/site-packages")
rows = csv.reader(next(pathlib.Path().glob("ray-*.dist-info/RECORD")).open())
stated = {(path, digest) for path, digest, _ in rows if "thirdparty_files" in path}
found = set()
for path in filter(os.path.isfile, pathlib.Path("ray").glob("**/thirdparty_files/**/*")):
    digest = base64.urlsafe_b64encode(hashlib.sha256(path.read_bytes()).digest())
    found.add((str(path), f"sha256={digest.decode()[:-1]}"))
print(len(found) > 100, *sorted({path for path, _ in stated ^ found if not path.endswith(".pyc")}))
"""


def required_at_standard(checkout):
    return {check.name for check in checks_of(checkout.project.plan.images[0]).at("standard")}


def test_after_a_patch_the_agent_runs_the_newer_aiohttp_and_installs_a_wheel(tmp_path, engine, native, foreign):
    checkout = Checkout(
        put(tmp_path, {"matrix.yaml": "registry: localhost:5000\nray: {versions: 2.54.0, python: 3.12}"})
    )
    checkout.run("lock")
    assert "runtime-env" not in required_at_standard(checkout)
    move = json.loads(checkout.run("patch", "--json").stdout)["patched"][RAY]["vendored:aiohttp"]
    assert move["from"] == "3.13.3" != move["to"]
    assert "runtime-env" in required_at_standard(checkout)
    for command in (["render"], ["build"], ["smoke", "--level", "quick"]):
        checkout.run(*command)

    sources = {source.arch: source for source in lookup.in_store(checkout.project, RAY)}
    with Lab(engine, tmp_path) as lab:
        cluster = Cluster(lab, patient=True)
        for arch in (native, foreign):
            loaded = lab.load(ScannedImage(sources[arch]))
            node = cluster.start(loaded, restricted=True, flags=[f"--runtime-env-agent-port={PORT}"])
            member = node_checks.ClusterMember(loaded, cluster, node)
            for check in (node_checks.node_start, node_checks.probe_raylet, node_checks.runtime_env):
                result = check.run(member, arch, loaded.mode)
                assert result.status == "passed", result
            ask = ["python", "-c", AGENT, f"http://{node.container.address}:{PORT}/"]
            server, modules = json.loads(node.container.require(ask, 120, "asking the agent"))
            assert server.endswith(f" aiohttp/{move['to']}")
            assert f"{FOLDER}/aiohttp/_http_parser.cpython-312-{MACHINE[arch]}-linux-gnu.so" in modules
            assert node.container.require(["python", "-c", UNTRUE], 120, "reading RECORD").split() == ["True"]
