"""What Ray needs under QEMU, and how to tell a fault of the emulator from a fault of the image.

The aids go to containers and Pods, and never into an image.
"""

import re
import signal
from dataclasses import replace

from buildkit.docker.engine import Engine
from buildkit.kuberay.pods import AGENT_PORT
from buildkit.results import Result

# Graviton2's CPU is much faster to emulate than QEMU's default, and the oldest that users run.
ARM_CPU = "neoverse-n1"
# Under QEMU, Python is over ten times slower than Ray's timeouts allow for.
PATIENT = {
    "RAY_agent_register_timeout_ms": "900000",
    "RAY_worker_register_timeout_seconds": "900",
    "RAY_health_check_timeout_ms": "60000",
    "RAY_raylet_start_wait_time_s": "600",
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "900",
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "900",
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "600",
    "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": "600",
}
# An option of each Serve deployment. Serve replaces a replica that takes longer to answer.
PATIENT_REPLICA = {"health_check_timeout_s": 600}
# An idle node looks for new log files ten times a second, and reports its statistics every few seconds. That
# takes much of a small machine when the node is emulated, or one of a dozen.
QUIET = {
    "RAY_LOG_MONITOR_MANY_FILES_THRESHOLD": "0",
    "LOG_NAME_UPDATE_INTERVAL_S": "30",
    "REPORTER_UPDATE_INTERVAL_MS": "30000",
    "RAY_DASHBOARD_AGENT_CHECK_PARENT_INTERVAL_S": "5",
}
# The raylet waits only 15 s for each port that its agent chooses.
FIXED_PORTS = {"dashboard-agent-grpc-port": "52366", "runtime-env-agent-port": "52367"}
_NODE_ID = "RAY_OVERRIDE_NODE_ID_FOR_TESTING"
# It also waits a fixed 15 s for its agent's port file, and then aborts. So this script, which goes before
# `ray start`, writes the file for it. The file's name holds the node's id, which must be new after a restart.
BEFORE_RAY_START = f"""export {_NODE_ID}=$(printf %056d "${{EPOCHREALTIME//[.,]}}")
(until session=$(compgen -G '/tmp/ray/session_2*'); do sleep 1; done
printf {AGENT_PORT} >"$session/dashboard_agent_listen_port_${_NODE_ID}") & """

INSTALL_QEMU = (
    "Linux: install qemu-user-binfmt (qemu-user-static on Ubuntu and Fedora), or run `docker run --privileged "
    "--rm tonistiigi/binfmt --install all`. Docker Desktop and Colima include it: restart them."
)
# "uncaught target signal" is not among these: that is how QEMU reports a crash of the program.
_CRASH = re.compile(
    r"QEMU internal SIG|qemu-\w+: .*(assert|unable to|failed)|rosetta error|\*\*\s+ERROR:.*\.c:\d+", re.I
)
NEEDS_AMD64 = (
    "Test amd64 on an amd64 machine: run `release --stage --arch ARCH` on each kind, then `publish --receipts`. "
    "Or set `architectures: [arm64]`, or accept the audit alone with --level quick."
)
_STARTING = ("node-start", "probe-raylet", "node-stays-up", "init-closed-port", "init-live-head")
_UNKNOWN_INSTRUCTION = re.compile(r"Illegal instruction|SIGILL", re.I)
_ABORT = re.compile(rf"Check failed|SIGABRT|SIGSEGV|Segmentation fault|{_CRASH.pattern}", re.I)


def cpu_env(engine: Engine, image: str, arch: str, program: str) -> dict[str, str]:
    """Return the variable that chooses a CPU that is quick to emulate, if this engine's QEMU has one.

    Asked for the model `help`, QEMU lists its models in place of running the image's `program`.
    """
    if arch != "arm64" or arch == engine.info.arch:
        return {}
    models = engine.run_offline(image, arch, [program, "--help"], {"QEMU_CPU": "help"}, timeout=120).output.split()
    return {"QEMU_CPU": ARM_CPU} if ARM_CPU in models else {}


def keeps_ray_from_starting(result: Result, arch: str) -> bool:
    """Whether a failure is what Rosetta and qemu-x86_64 are known to do to a sound amd64 Ray.

    They lack some instructions, and they make Ray hang or crash as it starts. They do not explain a Python error.
    """
    if (result.status, result.mode, arch) != ("failed", "emulated", "amd64"):
        return False
    killed_by = result.metrics.get("exit_status", 0) - 128
    if killed_by == signal.SIGILL or bool(_UNKNOWN_INSTRUCTION.search(result.detail)):
        return True
    has_crashed = killed_by in (signal.SIGABRT, signal.SIGSEGV) or bool(_ABORT.search(result.detail))
    return result.check in _STARTING and (result.timed_out or has_crashed)


def blamed(result: Result) -> Result:
    """A crash of the emulator proves nothing, so the check still fails; but it says whose fault that was."""
    if result.status == "failed" and result.mode == "emulated" and _CRASH.search(result.detail):
        remedy = "Use QEMU 9 or newer, or test this architecture on a native machine."
        return replace(result, detail=f"the emulator crashed, not the image: {result.detail}", remedy=remedy)
    return result
