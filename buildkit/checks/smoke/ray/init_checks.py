"""Checks of the init container that KubeRay's workers start with."""

import re
import time

from buildkit.checks.smoke.ray.node_checks import ClusterMember
from buildkit.kuberay import pods
from buildkit.results import Verdict, check, could_not_run, failed, passed, too_slow, warned
from buildkit.runtime.lab import BACKGROUND, LoadedImage
from buildkit.runtime.logs import last_exception, last_words, shows_timeout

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
# Or Ray would try a closed port for 40 s before it gives its status.
_BRIEF_RETRIES = {"RAY_py_gcs_connect_timeout_s": "1", "RAY_gcs_rpc_server_connect_timeout_s": "1"}


def _init_container(member: ClusterMember, address: str, *, live: bool) -> Verdict:
    loaded, started = member.loaded, time.monotonic()
    if not (loaded.emulated or member.cluster.lab.engine.info.limits_cpu):
        return could_not_run("this engine cannot limit a container's CPU; `ray-buildkit doctor` has the remedy")
    if loaded.emulated:
        # A fork can only spare the container below. Whatever goes wrong is judged there.
        forked = member.forked_health_checks.get(address)
        if forked and forked["code"] == (0 if live else 1):
            return _init_figures(loaded, str(forked["peak_bytes"]), time.monotonic() - started)
    seconds = loaded.patience(120)
    command = ["/bin/bash", "-c", _INIT_LOOP, "init", address, "3" if live else "1", f"{seconds:.0f}"]
    limits = BACKGROUND if loaded.emulated else pods.INIT_LIMITS
    env = member.cluster.env | ({} if live else _BRIEF_RETRIES)
    container = member.cluster.lab.run(loaded, "init container", command, env, **limits)
    state, said = container.finish(3 * seconds + 60), container.logs()
    figures = re.search(r"code=(\d+) peak=(\d*)", said)
    if state.oom_killed or re.search(r"^oom_kill [1-9]", said, re.M):
        return failed(f"OOM-killed: `ray health-check` needs more than {pods.INIT_MEMORY_MIB}Mi", headroom_mib=0)
    if not figures or int(figures[1]) >= 124 or (figures[1] == "0") != live:
        how = f"status {figures[1]}" if figures else "no end"
        # When its own deadline passes, the command gives status 1 and no reason, or its client's timeout.
        gave_up = not last_exception(said) or shows_timeout(said)
        is_late = not figures or figures[1] == "124" or (figures[1] == "1" and gave_up)
        return (too_slow if is_late else failed)(
            f"`ray health-check` gave {how}: {last_words(said.partition('code=')[0])}"
        )
    verdict = _init_figures(loaded, figures[2], time.monotonic() - started)
    if crash := re.search(r"^crashed with status .*", said, re.M):
        return warned(f"{verdict.detail}, after a try that {last_words(crash[0])}", **verdict.metrics)
    return verdict


def _init_figures(loaded: LoadedImage, peak_bytes: str, took: float) -> Verdict:
    if not peak_bytes:
        return passed(f"{took:.0f} s; this kernel does not report peak memory")
    peak = round(int(peak_bytes) / 2**20, 1)
    if loaded.emulated:
        return passed(f"peak {peak:.0f} MiB, {took:.0f} s (emulated, without limits: neither counts)", peak_mib=peak)
    headroom = round(pods.INIT_MEMORY_MIB - peak, 1)
    return passed(
        f"peak {peak:.0f} MiB, {headroom:.0f} MiB to spare, {took:.0f} s at 200m", peak_mib=peak, headroom_mib=headroom
    )


_INIT_REMEDY = (
    "KubeRay fixes wait-gcs-ready at 256Mi: keep `ray health-check` from importing Serve and pandas. "
    "A rare crash only delays a worker, since KubeRay tries again."
)


@check("init-closed-port", _INIT_REMEDY)
def init_closed_port(member: ClusterMember) -> Verdict:
    return _init_container(member, member.closed_port, live=False)


@check("init-live-head", _INIT_REMEDY, version=2)
def init_live_head(member: ClusterMember) -> Verdict:
    member.head.container.require_running()
    return _init_container(member, member.cluster.address, live=True)


INIT = (init_closed_port, init_live_head)
