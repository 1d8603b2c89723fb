"""Checks of a running node, and of the init container that workers start with."""

import json
import re
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from buildkit import tasks, versions
from buildkit.arch import MACHINE
from buildkit.results import Rejected, Verdict, check, failed, passed, skipped, warned
from buildkit.smoke import kuberay
from buildkit.smoke.driver import drive, wheel
from buildkit.smoke.kuberay import Cluster, Node
from buildkit.smoke.lab import BACKGROUND, Subject, last_words

SETTLE_SECONDS = 25
_SEE_LOGS = "Read the node's logs, which are kept. A missing library or an import error is the usual cause."

# The body of KubeRay's wait-gcs-ready loop, tried $2 times, and then the container's own memory figures.
# That loop outlives a crash, and sound images have one now and then, so a crash earns up to three tries.
_INIT_LOOP = """
for ((try = 1; ; try++)); do
  timeout "$3" ray health-check --address "$1" >/dev/shm/said 2>&1; code=$?
  ((code == 0 || code == 137 || try >= (code > 128 ? 3 : $2))) && break
  ((code > 128)) && echo "crashed with status $code: $(tail -n 3 /dev/shm/said | tr '\\n' ' ')"
  sleep 5
done
tail -n 3 /dev/shm/said; cd /sys/fs/cgroup
echo "code=$code peak=$(cat memory.peak memory/memory.max_usage_in_bytes 2>/dev/null)"
cat memory.events memory/memory.oom_control 2>/dev/null; true
"""


@dataclass
class Trial:
    """One half in a cluster: as its head, or as a worker of the other half's head."""

    subject: Subject
    cluster: Cluster
    node: Node
    started: float = 0.0

    @property
    def head(self) -> Node:
        assert self.cluster.head
        return self.cluster.head

    @property
    def machine(self) -> str:
        return MACHINE[self.subject.half.arch]

    def drive(self, action: str, *arguments: str, seconds: float = 90) -> Any:
        try:
            return drive(self.head.container, action, *arguments, timeout=self.subject.patience(seconds))
        except Rejected:
            self.node.container.require_running()
            raise

    @cached_property
    def task(self) -> Any:
        return self.drive("task", self.node.container.address)


@check("node-start", _SEE_LOGS)
def node_start(trial: Trial) -> Verdict:
    if not trial.node.wait_until_started():
        return failed(f"`ray start` never reported success: {last_words(trial.node.container.logs())}")
    trial.started = time.monotonic()
    return passed(f"the {'head' if trial.node.is_head else 'worker'} started with KubeRay's command line")


def probed(node: Node, command: str) -> Verdict:
    limit = kuberay.HEAD_PROBE_SECONDS if node.is_head else kuberay.WORKER_PROBE_SECONDS
    seconds = node.probe(command, node.subject.patience(60))
    if seconds is None:
        return failed(f"`{command}` never passed")
    detail, metrics = (f"{seconds * 1000:.0f} ms of KubeRay's {limit} s", {"latency_seconds": round(seconds, 3)})
    if node.subject.emulated:
        return passed(f"{detail} (emulated: the time does not count)", **metrics)
    return (passed if seconds <= limit else failed)(detail, **metrics)


_PROBE_REMEDY = "Read dashboard_agent.log and dashboard.log in the kept logs. KubeRay would restart this Pod forever."


@check("probe-raylet", _PROBE_REMEDY)
def probe_raylet(trial: Trial) -> Verdict:
    if trial.subject.emulated and not trial.head.subject.emulated:
        # Each emulated try costs a second of the CPU that the agent needs to start, so the head waits for it.
        remote = kuberay.RAYLET_PROBE.replace("localhost", trial.node.container.address)
        tasks.poll(lambda: trial.head.probe(remote, 0) or not trial.node.container.state().running, 300, 2)
    return probed(trial.node, kuberay.RAYLET_PROBE)


@check("probe-gcs", _PROBE_REMEDY)
def probe_gcs(trial: Trial) -> Verdict:
    if not trial.node.is_head:
        return skipped("this half ran as a worker of a native head, and only heads have this probe")
    return probed(trial.node, kuberay.GCS_PROBE)


@check("probe-http", _PROBE_REMEDY)
def probe_http(trial: Trial) -> Verdict:
    if versions.is_newer(kuberay.HTTP_PROBE_FROM, trial.subject.half.ray_version or ""):
        return skipped(f"KubeRay uses this probe from Ray {kuberay.HTTP_PROBE_FROM}")
    # The kubelet asks the Pod's address, not localhost.
    return probed(trial.node, f"wget -T 2 -q -O- http://{trial.node.container.address}:{kuberay.HTTP_PROBE_PATH}")


def _answered(trial: Trial, machine: str, what: str) -> Verdict:
    return (passed if machine == trial.machine else failed)(f"{what} answered {machine}")


@check("task", _SEE_LOGS)
def task(trial: Trial) -> Verdict:
    return _answered(trial, trial.task["machine"], "a task")


@check("cross-arch", "Both halves need the same Ray and the same Python patch version.")
def cross_arch(trial: Trial) -> Verdict:
    if trial.node.is_head:
        return skipped("this half ran as the head; a worker of the other architecture carries this check")
    route = f"{trial.head.subject.half.arch} to {trial.subject.half.arch} and back"
    return passed(f"4 MiB went from {route}") if trial.task["intact"] else failed(f"an object changed from {route}")


@check("restricted", "Ray must need to write only under /tmp, and all of its files must be readable by anyone.")
def restricted(trial: Trial) -> Verdict:
    if not trial.subject.emulated:  # an emulated node is started restricted, to spare a second one
        trial = Trial(trial.subject, trial.cluster, trial.cluster.start(trial.subject, restricted=True))
        if not trial.node.wait_until_started() or trial.node.probe(kuberay.RAYLET_PROBE, 60) is None:
            return failed(f"a restricted worker never became ready: {last_words(trial.node.container.logs())}")
    if (trial.task["uid"], trial.task["read_only"]) != (kuberay.ARBITRARY_UID, True):
        return failed(f"the engine did not apply the restrictions: {trial.task}")
    return passed(f"a task ran as {kuberay.ARBITRARY_UID}:0, with a read-only root and no capabilities")


@check("node-stays-up", "Ray reported success and then died. Read raylet.err and dashboard_agent.log in the kept logs.")
def node_stays_up(trial: Trial) -> Verdict:
    trial.node.container.finish(trial.started + SETTLE_SECONDS - time.monotonic())
    trial.node.container.require_running()
    age = time.monotonic() - trial.started
    if trial.node.probe(kuberay.RAYLET_PROBE, trial.subject.patience(10)) is None:
        return failed(f"the node is not healthy {age:.0f} s after it started")
    return passed(f"healthy {age:.0f} s after it started")


def _init_container(trial: Trial, address: str, *, live: bool) -> Verdict:
    subject, started = trial.subject, time.monotonic()
    seconds = subject.patience(120)
    command = ["/bin/bash", "-c", _INIT_LOOP, "init", address, "3" if live else "1", f"{seconds:.0f}"]
    limits = BACKGROUND if subject.emulated else kuberay.INIT_LIMITS
    container = trial.cluster.lab.run(subject, "init container", command, trial.cluster.env, **limits)
    state, said = container.finish(3 * seconds + 60), container.logs()
    figures = re.search(r"code=(\d+) peak=(\d*)", said)
    if state.oom_killed or re.search(r"^oom_kill [1-9]", said, re.M):
        return failed(f"OOM-killed: `ray health-check` needs more than {kuberay.INIT_MEMORY_MIB}Mi", headroom_mib=0)
    if not figures or int(figures[1]) >= 124 or (figures[1] == "0") != live:
        how = f"status {figures[1]}" if figures else "no end"
        return failed(f"`ray health-check` gave {how}: {last_words(said.partition('code=')[0])}")
    verdict = _init_figures(subject, figures[2], time.monotonic() - started)
    if crash := re.search(r"^crashed with status .*", said, re.M):
        return warned(f"{verdict.detail}, after a try that {last_words(crash[0])}", **verdict.metrics)
    return verdict


def _init_figures(subject: Subject, peak_bytes: str, took: float) -> Verdict:
    if not peak_bytes:
        return passed(f"{took:.0f} s; this kernel does not report peak memory")
    peak = round(int(peak_bytes) / 2**20, 1)
    if subject.emulated:
        return passed(f"peak {peak:.0f} MiB, {took:.0f} s (emulated, without limits: neither counts)", peak_mib=peak)
    headroom = round(kuberay.INIT_MEMORY_MIB - peak, 1)
    return passed(
        f"peak {peak:.0f} MiB, {headroom:.0f} MiB to spare, {took:.0f} s at 200m", peak_mib=peak, headroom_mib=headroom
    )


_INIT_REMEDY = (
    "KubeRay fixes wait-gcs-ready at 256Mi: keep `ray health-check` from importing Serve and pandas. "
    "A rare crash only delays a worker, since KubeRay tries again."
)


@check("init-closed-port", _INIT_REMEDY)
def init_closed_port(trial: Trial) -> Verdict:
    return _init_container(trial, f"{trial.head.container.address}:1", live=False)


@check("init-live-head", _INIT_REMEDY)
def init_live_head(trial: Trial) -> Verdict:
    trial.head.container.require_running()
    return _init_container(trial, trial.cluster.address, live=True)


@check("job", "Read the job's logs and dashboard_JobHead.log in the kept logs.")
def job(trial: Trial) -> Verdict:
    """An agent that serves a job's logs is a Ray driver, and so fails under QEMU. The job answers in a file."""
    if trial.head.subject.emulated:
        return skipped("under QEMU, the head's job agent cannot find its raylet; this needs a native head")
    head, name = trial.head.container, f"smoke-{trial.subject.half.arch}"
    place = json.dumps({f"node:{trial.node.container.address}": 0.001})
    program = f"import platform; open('/tmp/{name}', 'w').write(platform.machine())"
    submit = ["ray", "job", "submit", "--address=http://127.0.0.1:8265", "--no-wait", f"--submission-id={name}"]
    head.require([*submit, f"--entrypoint-resources={place}", "--", "python", "-c", program], 180, "submitting the job")
    trial.drive("job", name)
    return _answered(trial, trial.node.container.require(["cat", f"/tmp/{name}"], 60, "the job"), "a submitted job")


@check("serve", "Read the logs under serve/ in Ray's session folder. Serve needs the extra 'serve'.")
def serve(trial: Trial) -> Verdict:
    if not trial.subject.half.has_serve:
        return skipped("the extra 'serve' is not installed")
    container, route = trial.node.container, trial.subject.half.arch
    trial.drive("serve", container.address, route, seconds=120)
    verdict = probed(trial.node, kuberay.SERVE_PROBE)
    if verdict.status != "passed":
        return verdict
    fetch = ["wget", "-T", "60", "-q", "-O-", f"http://localhost:8000/{route}"]
    tasks.poll(lambda: container.execute(fetch, 90).code == 0, trial.subject.patience(20), 2)
    return _answered(trial, container.require(fetch, 90, "the request").strip(), "a deployment, over HTTP,")


@check("runtime-env", "A runtime_env with pip needs pip and virtualenv in the image, and a writable /tmp.")
def runtime_env(trial: Trial) -> Verdict:
    container, (name, content) = trial.node.container, wheel()
    container.require(["/bin/bash", "-c", f"cat >/tmp/{name}"], 60, "writing a wheel to /tmp", content)
    machine = trial.drive("runtime_env", container.address, f"/tmp/{name}", seconds=120)
    return _answered(trial, machine, "a wheel that runtime_env installed offline")


PROBES = (probe_raylet, probe_gcs, probe_http)
TASKS = (task, cross_arch, restricted)
INIT = (init_closed_port, init_live_head)
FULL = (job, serve, runtime_env)
