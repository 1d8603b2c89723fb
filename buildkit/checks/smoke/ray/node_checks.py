"""Checks of a running node."""

import io
import json
import time
import zipfile
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from buildkit.checks import tokens
from buildkit.kuberay import pods
from buildkit.results import Rejected, Verdict, check, failed, passed, skipped, too_slow, warned
from buildkit.runtime import forks, payload
from buildkit.runtime.lab import LoadedImage
from buildkit.runtime.nodes import Cluster, RayNode
from buildkit.runtime.places import Container
from buildkit.util import tasks, versions
from buildkit.util.arch import MACHINE

SETTLE_SECONDS = 25
_SEE_LOGS = "Read the node's logs, which are kept. A missing library or an import error is the usual cause."


@dataclass
class ClusterMember:
    """One architecture in a cluster: as its head, or as a worker of the other's head."""

    loaded: LoadedImage
    cluster: Cluster
    node: RayNode
    started: float = 0.0

    @property
    def head(self) -> RayNode:
        assert self.cluster.head
        return self.cluster.head

    def drive(self, function: str, seconds: float = 90, **arguments: Any) -> Any:
        """Call a function of payloads/ on the head."""
        try:
            return self.head.call(function, self.loaded.patience(seconds), **arguments)
        except Rejected:
            self.node.container.require_running()
            raise

    @cached_property
    def task(self) -> Any:
        return self.drive("cluster.task", address=self.node.container.address)

    @property
    def closed_port(self) -> str:
        return f"{self.head.container.address}:1"

    @cached_property
    def forked_health_checks(self) -> dict[str, Any]:
        """The status and peak memory of `ray health-check` for the closed port and the live head, if they ended."""
        loaded, python = self.loaded, ["env", "RAY_py_gcs_connect_timeout_s=5"]  # not 30, for the closed port
        python += forks.python(loaded)
        container = (
            self.node.container if loaded.forks else self.cluster.lab.idle(loaded, "init container", self.cluster.env)
        )
        seconds, addresses = loaded.patience(60), [self.closed_port, self.cluster.address]
        try:
            return dict(
                payload.call(container, "installation.health_checks", seconds, python=python, addresses=addresses)
            )
        except Rejected:
            return {}


@check("node-start", _SEE_LOGS, version=2)
def node_start(member: ClusterMember) -> Verdict:
    if not member.node.wait_until_started():
        return too_slow(f"`ray start` never reported success: {member.node.container.cause()}")
    member.started = time.monotonic()
    return passed(f"the {'head' if member.node.is_head else 'worker'} started with KubeRay's command line")


def probed(node: RayNode, command: str) -> Verdict:
    """Time a probe against KubeRay's limit."""
    limit = pods.HEAD_PROBE_SECONDS if node.is_head else pods.WORKER_PROBE_SECONDS
    seconds = node.probe(command, node.loaded.patience(60))
    if seconds is None:
        return too_slow(f"`{command}` never passed")
    detail, metrics = (f"{seconds * 1000:.0f} ms of KubeRay's {limit} s", {"latency_seconds": round(seconds, 3)})
    if node.loaded.emulated:
        return passed(f"{detail} (emulated: the time does not count)", **metrics)
    return (passed if seconds <= limit else too_slow)(detail, **metrics)


_PROBE_REMEDY = "Read dashboard_agent.log and dashboard.log in the kept logs. KubeRay would restart this Pod forever."


@check("probe-raylet", _PROBE_REMEDY)
def probe_raylet(member: ClusterMember) -> Verdict:
    if member.loaded.emulated and not member.head.loaded.emulated:
        member.node.wait_for_agent(member.head)
    return probed(member.node, pods.RAYLET_PROBE)


@check("probe-gcs", _PROBE_REMEDY)
def probe_gcs(member: ClusterMember) -> Verdict:
    if not member.node.is_head:
        return skipped("this architecture ran as a worker of a native head, and only heads have this probe")
    return probed(member.node, pods.GCS_PROBE)


@check("probe-http", _PROBE_REMEDY)
def probe_http(member: ClusterMember) -> Verdict:
    if versions.is_newer(pods.HTTP_PROBE_FROM, member.loaded.scanned.ray_version or ""):
        return skipped(f"KubeRay uses this probe from Ray {pods.HTTP_PROBE_FROM}")
    # The kubelet asks the Pod's address, not localhost.
    return probed(member.node, f"wget -T 2 -q -O- http://{member.node.container.address}:{pods.HTTP_PROBE_PATH}")


def answered(loaded: LoadedImage, machine: str, what: str) -> Verdict:
    """Judge the machine type that something in the image has answered with."""
    return (passed if machine == MACHINE[loaded.scanned.arch] else failed)(f"{what} answered {machine}")


@check("task", _SEE_LOGS)
def task(member: ClusterMember) -> Verdict:
    return answered(member.loaded, member.task["machine"], "a task")


@check("cross-arch", "Both architectures need the same Ray and the same Python patch version.")
def cross_arch(member: ClusterMember) -> Verdict:
    if member.node.is_head:
        return skipped("this architecture ran as the head; a worker of the other architecture carries this check")
    route = f"{member.head.loaded.scanned.arch} to {member.loaded.scanned.arch} and back"
    return passed(f"4 MiB went from {route}") if member.task["intact"] else failed(f"an object changed from {route}")


@check("token-auth", "Nothing in the image may change RAY_AUTH_MODE, or how Ray checks its token.")
def token_auth(member: ClusterMember) -> Verdict:
    version, node = member.loaded.scanned.ray_version or "", member.node
    seconds = member.loaded.patience(30)
    return tokens.judge(member.head.container, version, node.container.address, seconds, is_head=node.is_head)


def nameless(container: Container, seconds: float) -> str | None:
    """Say in which kind of shell Python cannot tell the user's name, which torch and vLLM ask for on import."""
    for option, shell in (("-c", "a shell"), ("-lc", "a login shell")):
        outcome = container.execute(["/bin/bash", option, "python -c 'import getpass; getpass.getuser()'"], seconds)
        if outcome.code is None:
            raise Rejected(f"Python took more than {seconds:.0f} s to start in {shell}", timed_out=True)
        if outcome.code != 0:
            return f"getpass.getuser() fails in {shell}: {''.join(outcome.output.strip().splitlines()[-1:])}"
    return None


@check(
    "restricted", "Ray must need to write only under /tmp, and all of its files must be readable by anyone.", version=2
)
def restricted(member: ClusterMember) -> Verdict:
    if not member.loaded.emulated:  # an emulated node is started restricted, to spare a second one
        member = ClusterMember(member.loaded, member.cluster, member.cluster.start(member.loaded, restricted=True))
        if not member.node.wait_until_started() or member.node.probe(pods.RAYLET_PROBE, 60) is None:
            return too_slow(f"a restricted worker never became ready: {member.node.container.cause()}")
    uid = member.cluster.lab.arbitrary_uid
    if (member.task["uid"], member.task["read_only"]) != (uid, True):
        return failed(f"the engine did not apply the restrictions: {member.task}")
    if problem := nameless(member.node.container, member.loaded.patience(30)):
        verdict = failed if member.loaded.scanned.ours else warned
        return replace(verdict(f"as {uid}:0, {problem}"), remedy="Leave the variable USER set. torch needs a name.")
    instead = "" if uid == pods.ARBITRARY_UID else f" (this engine remaps user ids, and has no {pods.ARBITRARY_UID})"
    return passed(f"a task ran as {uid}:0, with a name, a read-only root and no capabilities{instead}")


@check("node-stays-up", "Ray reported success and then died. Read raylet.err and dashboard_agent.log in the kept logs.")
def node_stays_up(member: ClusterMember) -> Verdict:
    member.node.container.finish(member.started + SETTLE_SECONDS - time.monotonic())
    member.node.container.require_running()
    age = time.monotonic() - member.started
    if member.node.probe(pods.RAYLET_PROBE, member.loaded.patience(10)) is None:
        return too_slow(f"the node is not healthy {age:.0f} s after it started")
    return passed(f"healthy {age:.0f} s after it started")


@check("job", "Read the job's logs and dashboard_JobHead.log in the kept logs.")
def job(member: ClusterMember) -> Verdict:
    """An agent that serves a job's logs is a Ray driver, and so fails under QEMU. The job answers in a file."""
    if member.head.loaded.emulated:
        return skipped("under QEMU, the head's job agent cannot find its raylet; this needs a native head")
    head, name = member.head.container, f"smoke-{member.loaded.scanned.arch}"
    place = json.dumps({f"node:{member.node.container.address}": 0.001})
    program = f"import platform; open('/tmp/{name}', 'w').write(platform.machine())"
    submit = ["ray", "job", "submit", "--address=http://127.0.0.1:8265", "--no-wait", f"--submission-id={name}"]
    head.require([*submit, f"--entrypoint-resources={place}", "--", "python", "-c", program], 180, "submitting the job")
    member.drive("cluster.require_job", name=name)
    return answered(
        member.loaded, member.node.container.require(["cat", f"/tmp/{name}"], 60, "the job"), "a submitted job"
    )


@check("serve", "Read the logs under serve/ in Ray's session folder. Serve needs the extra 'serve'.")
def serve(member: ClusterMember) -> Verdict:
    if not member.loaded.scanned.has_serve:
        return skipped("the extra 'serve' is not installed")
    container, route = member.node.container, member.loaded.scanned.arch
    member.drive("applications.run_sample", 120, address=container.address, route=route)
    verdict = probed(member.node, pods.SERVE_PROBE)
    if verdict.status != "passed":
        return verdict
    fetch = ["wget", "-T", "60", "-q", "-O-", f"http://localhost:8000/{route}"]
    tasks.poll(lambda: container.execute(fetch, 90).code == 0, member.loaded.patience(20), 2)
    return answered(member.loaded, container.require(fetch, 90, "the request").strip(), "a deployment, over HTTP,")


def _probe_wheel() -> tuple[str, bytes]:
    """The file name and content of a wheel whose module, smoke_probe, tells the machine type."""
    buffer, info = io.BytesIO(), "smoke_probe-1.0.dist-info"
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("smoke_probe.py", "from platform import machine\n")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: smoke-probe\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return "smoke_probe-1.0-py3-none-any.whl", buffer.getvalue()


@check("runtime-env", "A runtime_env with pip needs pip and virtualenv in the image, and a writable /tmp.")
def runtime_env(member: ClusterMember) -> Verdict:
    container, (name, content) = member.node.container, _probe_wheel()
    container.require(["/bin/bash", "-c", f"cat >/tmp/{name}"], 60, "writing a wheel to /tmp", content)
    machine = member.drive("cluster.runtime_env", 120, address=container.address, wheel=f"/tmp/{name}")
    return answered(member.loaded, machine, "a wheel that runtime_env installed offline")


PROBES = (probe_raylet, probe_gcs, probe_http)
TASKS = (task, cross_arch, token_auth, restricted)
FULL = (job, serve, runtime_env)
