"""A failed build's log becomes a typed error, and only a passing fault makes us build again."""

import pytest

from buildkit.docker.builds import UnknownSystemPackage, explain, run_logged
from buildkit.docker.engine import EngineError
from buildkit.errors import Failure, NotReady
from buildkit.util.network import NetworkFault
from buildkit.util.progress import Progress


class FaultyEngine:
    """Its first builds fail with the given line."""

    def __init__(self, said, failures):
        self.said, self.failures, self.builds = said, failures, 0

    def build(self, request):
        self.builds += 1
        yield "#1 DONE\n"
        if self.builds <= self.failures:
            yield f"{self.said}\n"
            raise EngineError("buildx failed.")


@pytest.mark.parametrize(
    ("said", "attempts"),
    [
        ("ERROR: failed to solve: failed to get edge: inconsistent graph state", 4),
        ("ERROR: failed to solve: not found", 4),
        ("ERROR: failed to solve: no active sessions", 4),
        ("ERROR: failed to build: failed to solve: no active session for k0xza: context deadline exceeded", 4),
        ("#7 0.512 RuntimeError: no active sessions", 1),
        ("ERROR: failed to solve: debian:absent: not found", 1),
    ],
)
def test_a_build_is_tried_again_a_few_times_at_most(tmp_path, said, attempts):
    engine = FaultyEngine(said, failures=9)
    with pytest.raises(Failure) as raised:
        run_logged(engine, None, "image", tmp_path, Progress())
    assert engine.builds == attempts
    assert said in (tmp_path / "image.build.log").read_text()
    assert ("--jobs 1" in raised.value.remedy) == (attempts > 1)


def test_a_fault_that_passes_does_not_fail_the_build(tmp_path):
    engine = FaultyEngine("ERROR: failed to solve: no active sessions", failures=1)
    run_logged(engine, None, "image", tmp_path, Progress())
    assert (engine.builds, (tmp_path / "image.build.log").read_text()) == (2, "#1 DONE\n")


@pytest.mark.parametrize(
    ("said", "kind"),
    [
        ("E: Unable to locate package absent", UnknownSystemPackage),
        ("E: Version '9' for 'wget' was not found", UnknownSystemPackage),
        ("E: Unable to correct problems, you have held broken packages.", UnknownSystemPackage),
        ("W: Temporary failure resolving 'mirror'\n#4 E: Unable to locate package wget", NetworkFault),
        ("something else", Failure),
    ],
)
def test_only_a_package_that_apt_cannot_install_is_the_fault_of_the_matrix(tmp_path, said, kind):
    log = tmp_path / "'apt'.log"
    log.write_text(f"#4 [amd64 1/1] RUN list\n#4 {said}\n#4 ERROR: exit code: 100\n")
    assert type(explain("system-packages", log)) is kind


def step(said, code=1, title="[manager 1/2] RUN go"):
    return f"#4 {title}\n#4 0.5 {said}\n#4 ERROR: process did not complete successfully: exit code: {code}"


DNS = 'main.go:5:2: x.example/m@v1.0.0: Get "https://go.example/m.zip": dial tcp: lookup go.example: i/o timeout'
COMPILE_ERROR = step('./main.go:5:9: cannot use "connection reset" (untyped string constant) as int value', 65)
NO_CACHE = "#2 importing cache manifest from r.example/cache\n#2 ERROR: dial tcp: lookup r.example: no such host\n"


@pytest.mark.parametrize(
    ("log", "builds", "status", "words"),
    [
        (step(DNS), 5, 3, "the network failed"),
        (step("dial tcp 127.0.0.1:9: connect: connection refused"), 2, 3, "the network failed"),
        (step(f"{DNS}\n#4 Could not connect to 127.0.0.1:9 (111: Connection refused)"), 5, 3, "the network failed"),
        (step("Cannot download /opt/m: the download broke off (IncompleteRead).", 75), 1, 3, "the network failed"),
        ('ERROR: failed to resolve source metadata for r.example/b: Head "https://r.example": EOF', 5, 3, "network"),
        ("ERROR: failed to resolve source metadata for r.example/b: not found", 1, 1, "base image cannot be pulled"),
        (COMPILE_ERROR, 1, 1, "does not compile"),
        (NO_CACHE + COMPILE_ERROR, 1, 1, "does not compile"),
        (step("main.go:5:2: x.example/m@v1.0.0: reading https://go.example/m.zip: 404 Not Found"), 1, 1, "Go proxy"),
        (step("error sending request: invalid peer certificate: UnknownIssuer"), 1, 1, "SSL_CERT_FILE"),
        (step("Hash mismatch for `ray==2.61.0`"), 1, 1, "differs from the lock"),
    ],
)
def test_only_the_network_is_tried_again_and_only_it_is_blamed(tmp_path, log, builds, status, words):
    engine = FaultyEngine(log, failures=99)
    with pytest.raises((Failure, NotReady)) as raised:
        run_logged(engine, None, "image", tmp_path, Progress())
    assert (engine.builds, raised.value.exit_code) == (builds, status)
    assert words in str(raised.value)
    assert ("does not compile" in str(raised.value)) == (words == "does not compile")


def test_each_step_has_tries_of_its_own(tmp_path):
    class EachStepFailsThrice(FaultyEngine):
        def build(self, request):
            self.said = step(DNS, title=f"[stage-{self.builds // 3} 1/1] RUN download")
            return super().build(request)

    engine = EachStepFailsThrice("", failures=9)
    run_logged(engine, None, "image", tmp_path, Progress())
    assert engine.builds == 10
