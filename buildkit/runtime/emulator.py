"""Tell a fault of the emulator from a fault of the image."""

import re
from dataclasses import replace

from buildkit.errors import NotReady
from buildkit.results import Result
from buildkit.runtime.lab import LoadedImage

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
_UNKNOWN_INSTRUCTION = re.compile(r"Illegal instruction|SIGILL|status 132\b", re.I)


def require_emulator(loaded: LoadedImage, output: str) -> None:
    """The audit has shown that the program is for its platform, so if it cannot start, the machine is at fault."""
    if loaded.emulated and "exec format error" in output.lower():
        raise NotReady(f"this engine cannot run {loaded.scanned.arch} programs: QEMU is not registered.", INSTALL_QEMU)


def keeps_ray_from_starting(result: Result, arch: str) -> bool:
    """Whether a failure is what Rosetta and qemu-x86_64 are known to do to a sound amd64 Ray."""
    if (result.status, result.mode, arch) != ("failed", "emulated", "amd64"):
        return False
    return result.check in _STARTING or bool(_UNKNOWN_INSTRUCTION.search(result.detail))


def blamed(result: Result) -> Result:
    """A crash of the emulator proves nothing, so the check still fails; but it says whose fault that was."""
    if result.status == "failed" and result.mode == "emulated" and _CRASH.search(result.detail):
        remedy = "Use QEMU 9 or newer, or test this architecture on a native machine."
        return replace(result, detail=f"the emulator crashed, not the image: {result.detail}", remedy=remedy)
    return result
