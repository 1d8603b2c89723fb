"""The checks of an app's own contents, under real Ray: a sound app, and one with a fault for each check."""

import json

import pytest

from buildkit.checks.audit import ScannedImage
from buildkit.checks.smoke import session
from buildkit.checks.smoke.app.serving import app_serves
from buildkit.checks.smoke.suite import checks_of, checks_of_ray
from buildkit.matrix import Matrix
from buildkit.results import Demand
from buildkit.runtime.app_cluster import AppCluster
from buildkit.runtime.lab import Lab
from buildkit.util.arch import MACHINE
from buildkit.util.progress import Progress
from buildkit.util.settings import Mirrors
from tests.support import applications, images

SECRET = "s3cret-of-the-team"
SHOP = """
import os, platform
from ray import serve
from starlette.responses import RedirectResponse

@serve.deployment(num_replicas=40, ray_actor_options={"num_gpus": 2, "resources": {"TPU": 1}})
class Shop:
    def __init__(self, size):
        self.size, self.colour, self.token = size, None, os.environ["TOKEN"]

    def reconfigure(self, config):
        self.colour = config["colour"]

    async def __call__(self, request):
        if request.url.path.endswith("/moved"):
            return RedirectResponse("/a")
        if request.url.path.endswith("/crash"):
            print("the token is", self.token)
            raise LookupError(f"no shelf for {self.token}")
        sent = await request.json() if request.method == "POST" else {"n": 0}
        return [self.size + sent["n"], self.colour, self.token, platform.machine()]

def build(args):
    return Shop.bind(args["size"])

@serve.deployment(placement_group_bundles=[{"CPU": 64, "GPU": 8}])
class Large:
    def __init__(self):
        raise RuntimeError("Found no NVIDIA driver on your system")

@serve.deployment
class Keyed:
    def __init__(self):
        os.environ["API_KEY"]

large, keyed = Large.bind(), Keyed.bind()
"""
CONFIG = """
applications:
- {name: a, route_prefix: /a, import_path: "shop:build", args: {size: 1},
   deployments: [{name: Shop, user_config: {colour: red}}]}
- {name: b, route_prefix: /b, import_path: "shop:build", args: {size: 2}}
"""
JOB = """
import os, platform, sys, ray
ray.init()
machines = {platform.machine(), ray.get(ray.remote(num_cpus=2)(lambda: platform.machine()).remote())}
assert machines == {sys.argv[1]}, f"ran on {machines} with {os.environ['TOKEN']}"
assert ray.util.placement_group([{"CPU": 0.5}] * 2, strategy="STRICT_PACK").wait(120)
"""
TOKEN = "env: {TOKEN: {from_env: SHOP_TOKEN}}"


@pytest.fixture
def smoke(released, engine, native, tmp_path, monkeypatch):
    """The results of the app's own checks, by name."""
    monkeypatch.setenv("SHOP_TOKEN", SECRET)

    def smoke(entry, files, site=None, arch=native, lend_head=True):
        image = applications.planned(tmp_path / "shop", entry, files)
        halves = map(released.half, {arch, native} if lend_head else {arch})
        sources = [applications.source(released.project.store, half, image, files, site) for half in halves]
        mirrors = Mirrors.choose(Matrix().indexes)
        tester = session.Tester(engine, "standard", tmp_path / "logs", Progress(), image.base, mirrors)
        results = tester.test("shop", sources, {arch}, suite="ray", only_app=True)
        expected = {check.name for check in checks_of(image).at("standard")} - checks_of_ray(image)
        assert {result.check for result in results} == expected
        written = [json.dumps([result.to_json() for result in results])]
        written += [path.read_text() for path in (tmp_path / "logs").rglob("*.log")]
        assert not [text for text in written if SECRET[:8] in text]
        return {result.check: result for result in results}

    return smoke


@pytest.mark.parametrize(
    "where", ["native", *(pytest.param(each, marks=pytest.mark.long) for each in ("emulated", "emulated head"))]
)
def test_a_sound_app_passes(smoke, native, foreign, where):
    arch = native if where == "native" else foreign
    requests = "[{path: /a/moved, body: {n: 40}, status: 200, contains: '[41,\"red\",'}, {path: /a/moved, status: 307}]"
    jobs = f"jobs: {{nightly: {{entrypoint: python job.py, test: python job.py {MACHINE[arch]}}}}}"
    config = CONFIG + "- {name: large, route_prefix: /large, import_path: 'shop:large'}\n"
    files = {"shop.py": SHOP, "serve.yaml": config, "job.py": JOB}
    entry = f"serve: serve.yaml\n{jobs}\ntest: {{{TOKEN}, requests: {requests}}}"
    results = smoke(entry, files, arch=arch, lend_head=where != "emulated head")
    for name in ("imports", "job-entrypoints", "app-serves", "job-test-nightly"):
        assert results[name].status == "passed", results[name]
    detail = results["app-serves"].detail
    assert f'GET /b with 200: [2,null,"***","{MACHINE[arch]}"]' in detail
    assert "does not apply without a GPU driver: large" in detail
    assert "a/Shop: 1 replica instead of 40, without " in detail
    assert Demand(({"CPU": 1, "GPU": 2, "TPU": 1},), 40, 40, "a") in results["app-serves"].demands
    assert Demand(({"CPU": 64, "GPU": 8},), 1, 1, "large") in results["app-serves"].demands
    asked = (Demand(({"CPU": 1},)), Demand(({"CPU": 2},))) if where == "native" else None
    assert results["job-test-nightly"].demands == asked


def test_each_check_rejects_its_fault(smoke, released, native, tmp_path):
    module = released.read(native, f"/{images.SITE}/yaml/_yaml.cpython-312-{MACHINE[native]}-linux-gnu.so")
    needy = module.replace(b"libpthread.so.0", b"libGL.so.1".ljust(15, b"\0"))
    site = applications.installed("opencv-python", {"cv2.abi3.so": needy})
    requests = "[{path: /a/crash}, {path: /b, contains: blue}, {path: /c}]"
    jobs = "jobs: {nightly: {entrypoint: uvx job, test: python job.py riscv64}}"
    entry = f"pip: [opencv-python]\nserve: serve.yaml\n{jobs}\ntest: {{{TOKEN}, requests: {requests}}}"
    results = smoke(entry, {"shop.py": SHOP, "serve.yaml": CONFIG, "job.py": JOB}, site)

    for name, status in (("shared-libraries", "warned"), ("imports", "failed")):
        assert (results[name].status, "cv2 needs libGL.so.1" in results[name].detail) == (status, True), results[name]
        assert "apt: [libgl1]" in results[name].remedy
        assert "opencv-python-headless" in results[name].remedy
    said = {
        "job-entrypoints": ["nightly needs the program uvx"],
        "job-test-nightly": ["AssertionError: ran on", "with ***"],
        "app-serves": ["GET /a/crash was answered with 500", "no shelf for ***", "'blue'", "/c reached no application"],
    }
    for name, parts in said.items():
        assert results[name].status == "failed"
        assert [part for part in parts if part not in results[name].detail] == [], results[name].detail
    assert any("no shelf for ***" in path.read_text() for path in (tmp_path / "logs").rglob("*.log"))


def only_on(arch, code):
    return f"import platform, sys\nif platform.machine() == {MACHINE[arch]!r}:\n    {code}\n"


def test_a_warm_interpreter_hides_no_fault_of_one_architecture(smoke, foreign):
    """The warm interpreter has imported both modules that these files spoil, and has imported Ray with them."""
    files = {
        "early/__init__.py": only_on(foreign, "sys.modules['yaml'] = None") + "import ray\n",
        "jobs/run.py": "import ray\n",
        "jobs/filelock.py": only_on(foreign, "raise ImportError('not for this machine')"),
    }
    results = smoke("jobs: {nightly: {entrypoint: python jobs/run.py}}", files, arch=foreign)
    assert results["task"].status == "passed"
    for name, said in (("imports", "yaml"), ("job-entrypoints", "not for this machine")):
        assert (results[name].status, said in results[name].detail) == ("failed", True), results[name]


@pytest.mark.long
def test_a_task_does_not_get_the_modules_that_were_warmed_up_for_serve(smoke, foreign, tmp_path):
    task = only_on(foreign, "sys.modules['ray.serve']")
    job = f"import ray\nray.get(ray.remote(lambda: exec({task!r})).remote())\n"
    entry = "serve: till:app\njobs: {nightly: {entrypoint: python job.py, test: python job.py}}"
    results = smoke(entry, {"till.py": POST_ONLY, "job.py": job}, arch=foreign)
    assert results["app-serves"].status == "warned"
    assert (results["job-test-nightly"].status, "ray.serve" in results["job-test-nightly"].detail) == ("failed", True)
    assert "job-test-nightly" in next((tmp_path / "logs").rglob("forks/failures.log")).read_text()


@pytest.mark.long
def test_a_folder_that_breaks_ray_fails_the_task(smoke):
    results = smoke("", {"pyarrow/notes.md": ""})
    assert (results["task"].status, "pyarrow" in results["task"].detail) == ("failed", True), results["task"]


POST_ONLY = """
from fastapi import FastAPI
from pydantic import BaseModel
from ray import serve

api = FastAPI()

class Order(BaseModel):
    count: int

@serve.deployment
@serve.ingress(api)
class Till:
    @api.post("/orders")
    def order(self, order: Order):
        return order.count

app = Till.bind()
"""
FALLBACK = """
import ctypes
try:
    ctypes.CDLL("libcuda.so.1")
except OSError:
    import cpu_backend
"""


def test_a_config_that_cannot_be_deployed_is_rejected_and_a_refused_get_is_no_pass(released, engine, native, tmp_path):
    cases = [
        ("{import_path: 'shop:keyed', deployments: [{name: Keyed, num_replicas: many}]}", "num_replicas", "'serve'"),
        ("{import_path: 'absent:app'}", "No module named 'absent'", "The image has no module absent"),
        ("{import_path: 'fallback:app'}", "No module named 'cpu_backend'", "The image has no module cpu_backend"),
        ("{import_path: 'till:app'}", "No request of yours was sent", '{"path": "/orders", "body": {"count": 1}}'),
        ("{import_path: 'shop:keyed'}", "KeyError: 'API_KEY'", "test: {env: {API_KEY: VALUE}}"),
    ]
    nodes, code = [], {"shop.py": SHOP, "fallback.py": FALLBACK, "till.py": POST_ONLY}
    with Lab(engine, tmp_path) as lab:
        for application, said, remedy in cases:
            files = {"serve.yaml": f"applications: [{application}]"}
            image = applications.planned(tmp_path / "shop", "serve: serve.yaml", files)
            source = applications.source(released.project.store, released.half(native), image, code)
            cluster = AppCluster(lab, lab.load(ScannedImage(source)), nodes=nodes)
            result = app_serves.run(cluster, "t", "native")
            status = "warned" if "till" in application else "failed"
            assert (result.status, said in result.detail, remedy in result.remedy) == (status, True, True), result
