"""The operator, under the restrictions of KubeRay's Helm chart."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from buildkit.results import Result, Verdict, check, failed, failures, passed, skipped, too_slow
from buildkit.runtime.kubernetes import control_plane
from buildkit.runtime.kubernetes.control_plane import PODS, RAYCLUSTERS, ControlPlane
from buildkit.runtime.kubernetes.helper_images import HelperImages, Unavailable
from buildkit.runtime.kubernetes.scaled_cluster import ray_cluster
from buildkit.runtime.lab import RESTRICTED, Lab, LoadedImage
from buildkit.runtime.logs import last_words
from buildkit.runtime.places import Container
from buildkit.util import tasks, yamlfile

_LARGEST_CRD_FILE = 16 << 20
_ENDPOINTS = ("8082/healthz", "8082/readyz", "8080/metrics")


@dataclass
class OperatorUnderTest:
    """The operator under test, and what it has been given so far."""

    lab: Lab
    loaded: LoadedImage
    crds: Path | None
    plane: ControlPlane | None = None
    container: Container | None = None
    installed: list[str] = field(default_factory=list)

    def start(self, arguments: Sequence[str], env: dict[str, str] | None = None, **options: Any) -> Container:
        arch = self.loaded.scanned.arch
        options |= {**RESTRICTED, "user": "65532:65532", "envs": {**self.loaded.emulator_env, **(env or {})}}
        return self.lab.start(
            f"{arch} operator",
            self.loaded.image,
            arguments,
            entrypoint="/manager",
            platform=f"linux/{arch}",
            **options,
        )


@check("operator-starts", "The image needs a static /manager that user 65532 may run, and that writes no file.")
def starts(deployment: OperatorUnderTest) -> Verdict:
    if deployment.loaded.scanned.which("/manager") is None:
        return failed("there is no /manager")
    container = deployment.start(["--help"])
    state, said = container.finish(deployment.loaded.patience(20)), container.logs()
    deployment.loaded.require_emulator(said)
    if state.running or state.code:
        how = "did not end" if state.running else f"ended with status {state.code}"
        return (too_slow if state.running else failed)(f"/manager --help {how}: {last_words(said)}")
    return passed("/manager --help ran as 65532, with a read-only root and no capabilities")


@check(
    "operator-ready", "Read the operator's log, which is kept. It must serve /metrics on 8080 and its probes on 8082."
)
def ready(deployment: OperatorUnderTest) -> Verdict:
    plane, crds = deployment.plane, deployment.crds
    assert plane
    for path in sorted(crds.glob("*.y*ml")) if crds else ():
        deployment.installed += plane.install(yamlfile.read_text(path, _LARGEST_CRD_FILE))
    container = deployment.container = deployment.start([], add_hosts=plane.hosts, **plane.pod_options())

    def silent() -> list[str]:
        container.require_running()
        return [path for path in _ENDPOINTS if plane.fetch(f"http://{container.address}:{path}")[0] != 200]

    if not tasks.poll(lambda: not silent(), deployment.loaded.patience(30), 1):
        return too_slow(f"it never became ready: no 200 from :{', :'.join(silent())}. {last_words(container.logs())}")
    return passed(f"ready against a real API server, with {len(deployment.installed)} CRDs installed")


@check("operator-reconciles", "Read the operator's log, which is kept.")
def reconciles(deployment: OperatorUnderTest) -> Verdict:
    plane, container = deployment.plane, deployment.container
    assert plane and container
    if "rayclusters.ray.io" not in deployment.installed:
        return skipped("the CRDs include no RayCluster")
    plane.call("POST", RAYCLUSTERS, ray_cluster("smoke"))

    def heads() -> Any:
        container.require_running()
        return plane.call("GET", f"{PODS}?labelSelector=ray.io/cluster%3Dsmoke,ray.io/node-type%3Dhead")["items"]

    if pods := tasks.poll(heads, deployment.loaded.patience(30), 1):
        return passed(f"a new RayCluster got the head Pod {pods[0]['metadata']['name']}")
    return too_slow(f"a new RayCluster got no head Pod: {last_words(container.logs())}")


STANDARD = (starts,)
FULL = (ready, reconciles)


def run(lab: Lab, loaded: LoadedImage, level: str, helpers: HelperImages, crds: Path | None) -> list[Result]:
    """The checks of a level, on one architecture."""
    deployment = OperatorUnderTest(lab, loaded, crds)
    results = [starts.run(deployment, loaded.target, loaded.mode)]
    if level != "full":
        return results
    if not failures(results):
        try:
            deployment.plane = control_plane.start(lab, helpers)
        except Unavailable as why:
            return results + [each.skip(loaded.target, loaded.mode, why.cause) for each in FULL]
    for each in FULL:
        broken = failures(results)
        results.append(each.blocked(broken[0]) if broken else each.run(deployment, loaded.target, loaded.mode))
    return results
