"""Run buildx: with the machine's secrets, a log that explains a failure, and more tries after a passing fault."""

import re
import shlex
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

from buildkit.docker.engine import BuildRequest, Engine, EngineError
from buildkit.errors import BuildkitError, Failure, NotReady
from buildkit.util import network, settings
from buildkit.util.network import NetworkFault
from buildkit.util.progress import Progress
from buildkit.util.redact import redact
from buildkit.util.settings import Mirrors

T = TypeVar("T")

COMPILER_FAILED = 65
"""The exit status of a step that fails after its downloads, with the network no longer in use."""
_STEP_FAILED = 66
"""That of a step of `run` whose own command has failed. It has no network, so another try would not help."""
_NETWORK_GIVEN_UP = 75
"""That of a step which has used up tries of its own, as steps/model_layer.py does, since it can resume."""
_ATTEMPTS = 4
_SOLVER_FAULTS = (
    # Another build shared steps with this one, and ended first.
    r"inconsistent graph state",
    # The same, and a shared step then asked the client of that build for a secret or a file.
    r"^ERROR: .*failed to solve: .*no active session",
    # This comes after a whole export, while other builds run and records are being removed. It names nothing.
    r"failed to solve: not found$",
)
_SOLVER_FAULT = "(?m:{})".format("|".join(_SOLVER_FAULTS))
"""What the log holds when BuildKit 0.13 fails one of two overlapping builds."""
_LINES_SHOWN = 15
_UNKNOWN_PACKAGE = (
    r"unable to locate package|has no installation candidate|version '.*' for '.*' was not found"
    r"|unmet dependencies|held broken packages"
)
_CAUSES = {
    r"no space left on device": "The disk is full. Run `ray-buildkit prune` and `docker buildx prune`.",
    r"exec format error": "A step ran on the target platform, and QEMU is not registered. Run `ray-buildkit doctor`.",
    network.UNTRUSTED: "A server's certificate is not trusted. Set SSL_CERT_FILE to your CA bundle.",
    r"failed to resolve source metadata|pull access denied|no match for platform": (
        "The base image cannot be pulled. Check 'base' and `docker login`, or set RAY_BUILDKIT_BASE_MIRROR."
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
    r"@v\S+: (?:reading \S+: 4\d\d|invalid version|unrecognized import path|module lookup disabled)": (
        "The Go proxy does not give a module that the operator needs. Check go.mod, indexes.go and GOPRIVATE."
    ),
    r"\.go:\d+:\d+: ": "The operator's source does not compile. Fix the error above.",
    r"exit code: 137|cannot allocate memory": "The builder ran out of memory. Give it more, or pass --jobs 1.",
    r'error mounting "sysfs"': (
        "With userns-remap, steps cannot use the host's network. Give the engine a bridge, and unset "
        "RAY_BUILDKIT_BUILD_NETWORK."
    ),
    r"dockerfile parse error": "The Dockerfile is not valid. Check the project's templates/ folder.",
    _SOLVER_FAULT: (
        "BuildKit itself failed while builds overlapped. Let other builds end, and run the command again. "
        "Give `build` or `release` the option --jobs 1."
    ),
}
_NO_NETWORK = (
    f"{network.REMEDY}\nIf only build steps lack the network, set https_proxy, or RAY_BUILDKIT_BUILD_NETWORK=host."
)


class UnknownSystemPackage(Failure):
    """A build failed because apt cannot install what it was asked for, so the fault is in the matrix."""


@contextmanager
def network_secrets(mirrors: Mirrors, more: Mapping[str, str] | None = None) -> Iterator[dict[str, Path]]:
    """The CA, proxies, mirrors and `more` as BuildKit secrets, which reach neither layers nor provenance."""
    variables = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in mirrors.variables().items())
    with tempfile.TemporaryDirectory() as folder:
        paths = {}
        for name, text in {"env": variables, **(more or {})}.items():
            paths[name] = Path(folder, name)
            paths[name].write_text(text, "utf-8")
        bundle = settings.ca_bundle()
        yield paths | ({"ca": bundle.absolute()} if bundle else {})


def run_logged(engine: Engine, request: BuildRequest, name: str, logs: Path, progress: Progress) -> None:
    """Build, with the log in `logs`. A failure is explained from it, and a passing fault is tried again."""
    path = logs / f"{name}.build.log"
    path.parent.mkdir(parents=True, exist_ok=True)
    despite_faults(lambda: _run_once(engine, request, name, path, progress), path, progress)


def _run_once(engine: Engine, request: BuildRequest, name: str, path: Path, progress: Progress) -> None:
    with progress.step(f"build {name}") as say, path.open("w", encoding="utf-8", buffering=1) as log:
        running = RunningSteps()
        try:
            with closing(engine.build(request)) as lines:
                for line in lines:
                    log.write(redact(line))
                    if running.follow(line):
                        say(str(running))
        except EngineError:
            raise explain(name, path) from None


def despite_faults(build: Callable[[], T], log: Path, progress: Progress) -> T:
    """Run a build that writes `log`, and run it again after a fault of the network or of BuildKit itself.

    This serves every download of a build, from the base's pull to a step of the project's own template. The steps
    that had finished are in the cache, so another try costs little, and the failed step starts from a clean state.
    """
    note = f"the network failed, so the build of {log.name.removesuffix('.build.log')} is tried again"
    return network.retrying(lambda: _despite_solver_faults(build, log), lambda: progress.note(note))


def _despite_solver_faults(build: Callable[[], T], log: Path) -> T:
    for _ in range(_ATTEMPTS - 1):
        try:
            return build()
        except Failure:
            if not (log.exists() and re.search(_SOLVER_FAULT.encode(), log.read_bytes())):
                raise
            log.unlink()
    return build()


class RunningSteps:
    """Follows buildx's log, and as text says what the builder is working on."""

    def __init__(self) -> None:
        self._running: dict[str, str] = {}

    def follow(self, line: str) -> bool:
        """Read the next line, and return whether it starts or ends a step."""
        number, _, said = line.rstrip().partition(" ")
        if re.match(r"(DONE|CACHED|ERROR|CANCELED)\b", said):
            return self._running.pop(number, None) is not None
        if work := _work_in(said):
            self._running[number] = work
        return work is not None

    def __str__(self) -> str:
        return ", ".join(dict.fromkeys(self._running.values()))


def _work_in(heading: str) -> str | None:
    """Return what a step with this heading does, or None if the line is no such heading."""
    if heading.startswith("exporting to "):
        return "export"
    if heading.startswith("[internal] load metadata for "):
        return "look up the base"
    match = re.match(r"\[(?:linux/\S+ )?(?:([\w.-]+) +)?\d+/\d+\] (\w+)", heading)
    if match is None:
        return None
    stage, keyword = match.groups()
    if keyword == "FROM":
        return "pull the base"
    # BuildKit numbers a stage that has no name, as the last one of a whole Dockerfile is.
    return "put the layers together" if stage in (None, "image") or re.fullmatch(r"stage-\d+", stage) else stage


def _failed_step(name: str, lines: Sequence[str], log: Path) -> Failure:
    """Explain a step of `run`. Each line of its output starts with the time."""
    output = [found[1] for line in lines if (found := re.fullmatch(r"\d+\.\d+ (.*)", line))]
    evidence = "\n".join(output)
    remedy = "Correct the step under 'run'. It sees only its 'inputs', and its own tools go under its 'pip'."
    if network.is_fault(evidence) or re.search(r"network is unreachable|name resolution|resolve host", evidence, re.I):
        remedy = "A step has no network. Put downloads under 'models', and packages under 'pip' or 'apt'."
    elif re.search(r"permission denied", evidence, re.I):
        remedy = "A step runs as the image's user. If it must write to the system's folders, give it:  root: true"
    said = "\n".join(f"  {line[:240]}" for line in output[-_LINES_SHOWN:])
    return Failure(f"building {name} failed:\n{said}", f"{remedy}\nThe whole log is {log}")


def explain(name: str, path: Path) -> BuildkitError:
    """The failed step's last lines, and the likely cause."""
    lines = path.read_text("utf-8").splitlines()
    # A build goes on without a cache that it cannot import.
    imports = {line.split()[0] for line in lines if re.match(r"#\d+ importing cache manifest", line)}
    failed = (line.split()[0] for line in lines if re.match(r"#\d+ ERROR", line))
    step = next((each for each in failed if each not in imports), None)
    own = [line.partition(" ")[2] for line in lines if line.startswith(f"{step} ")] if step else lines
    shown = own if len(own) <= _LINES_SHOWN else own[:1] + own[-_LINES_SHOWN:]
    said = "\n".join(f"  {line[:240]}" for line in shown)
    evidence = "\n".join((own[1:] if step else shown) + lines[-2:])
    if own and own[-1].endswith(f"exit code: {_STEP_FAILED}"):
        return _failed_step(name, own[:-1], path)
    cause, remedy = f"the network failed while {name} was built:\n{said}", f"{_NO_NETWORK}\nThe whole log is {path}"
    if f"exit code: {_NETWORK_GIVEN_UP}" in evidence and not re.search(network.UNTRUSTED, evidence, re.I):
        return NotReady(cause, remedy)
    if f"exit code: {COMPILER_FAILED}" not in evidence and network.is_fault(evidence):
        return NetworkFault(cause, remedy, said=evidence, step=own[0] if step else "")
    sign = next((sign for sign in _CAUSES if re.search(sign, evidence, re.I)), None)
    kind = UnknownSystemPackage if sign == _UNKNOWN_PACKAGE else Failure
    return kind(
        f"building {name} failed:\n{said}",
        (f"Likely cause: {_CAUSES[sign]}\n" if sign else "") + f"The whole log is {path}",
    )
