"""Read buildx's plain log: the stage that is running, and why a build failed."""

import re
from pathlib import Path

from buildkit.docker.retries import SOLVER_FAULT
from buildkit.errors import Failure


class UnknownSystemPackage(Failure):
    """A build failed because apt cannot install what it was asked for, so the fault is in the matrix."""


_LINES_SHOWN = 15
_UNKNOWN_PACKAGE = (
    r"unable to locate package|has no installation candidate|version '.*' for '.*' was not found"
    r"|unmet dependencies|held broken packages"
)
_CAUSES = {
    r"no space left on device": "The disk is full. Run `ray-buildkit prune` and `docker buildx prune`.",
    r"exec format error": "A step ran on the target platform, and QEMU is not registered. Run `ray-buildkit doctor`.",
    r"certificate.verify.failed|unknown ?issuer|x509:|invalid peer certificate": (
        "A server's certificate is not trusted. Set SSL_CERT_FILE to your CA bundle."
    ),
    r"failed to resolve source metadata|pull access denied|no match for platform": (
        "The base image cannot be pulled. Check 'base' and `docker login`, or set RAY_BUILDKIT_BASE_MIRROR."
    ),
    r"temporary failure|could not resolve|dns error|no such host|network is unreachable": (
        "Build steps cannot reach the network. Set https_proxy, or RAY_BUILDKIT_BUILD_NETWORK=host."
    ),
    r"nor the snapshot service": (
        "The mirror has dropped a locked version, and the snapshot service did not give that file. Check "
        "indexes.apt_snapshot, or move the package with `ray-buildkit lock --upgrade-package apt:NAME`."
    ),
    r"locked system packages": (
        "The mirror has changed a locked file, or the base is not the one that was locked. "
        "Run `ray-buildkit lock --upgrade-package apt:NAME` to move one package, or `ray-buildkit patch` to move all."
    ),
    _UNKNOWN_PACKAGE: (
        "The base's distribution has no such package, or cannot install it with the others. "
        "Correct the entry under 'apt'."
    ),
    r"hash mismatch|checksum mismatch": "A download differs from the lock. Check the mirror, then `lock --upgrade`.",
    r"missing go\.sum entry|updates to go\.mod needed": "The operator's module is untidy. Run `go mod tidy` in it.",
    r"\.go:\d+:\d+: ": "The operator's source does not compile. Fix the error above.",
    r"exit code: 137|cannot allocate memory": "The builder ran out of memory. Give it more, or pass --jobs 1.",
    r'error mounting "sysfs"': (
        "With userns-remap, steps cannot use the host's network. Give the engine a bridge, and unset "
        "RAY_BUILDKIT_BUILD_NETWORK."
    ),
    r"dockerfile parse error": "The Dockerfile is not valid. Check the project's templates/ folder.",
    SOLVER_FAULT: (
        "BuildKit itself failed while builds overlapped. Let other builds end, and run the command again. "
        "Give `build` or `release` the option --jobs 1."
    ),
}


def stage_of(line: str) -> str | None:
    """The stage that a line of the log belongs to."""
    match = re.match(r"#\d+ (?:\[(?:linux/\S+ )?([\w-]+) +\d+/\d+\]|(exporting layers))", line)
    return match and (match[1] or match[2])


def explain(name: str, path: Path) -> Failure:
    """The failed step's last lines, and the likely cause."""
    lines = path.read_text("utf-8").splitlines()
    step = next((line.split()[0] for line in lines if re.match(r"#\d+ ERROR", line)), None)
    own = [line.partition(" ")[2] for line in lines if line.startswith(f"{step} ")] if step else lines
    shown = own if len(own) <= _LINES_SHOWN else own[:1] + own[-_LINES_SHOWN:]
    evidence = "\n".join(own[1:] + lines[-2:])
    sign = next((sign for sign in _CAUSES if re.search(sign, evidence, re.I)), None)
    kind = UnknownSystemPackage if sign == _UNKNOWN_PACKAGE else Failure
    return kind(
        f"building {name} failed:\n" + "\n".join(f"  {line[:240]}" for line in shown),
        (f"Likely cause: {_CAUSES[sign]}\n" if sign else "") + f"The whole log is {path}",
    )
