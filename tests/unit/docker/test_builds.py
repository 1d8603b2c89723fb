"""A failed build's log becomes a typed error, and only a fault of BuildKit itself makes us build again."""

import pytest

from buildkit.docker.builds import UnknownSystemPackage, explain, run_logged
from buildkit.docker.engine import EngineError
from buildkit.errors import Failure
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
        ("W: Temporary failure resolving 'mirror'\n#4 E: Unable to locate package wget", Failure),
        ("something else", Failure),
    ],
)
def test_only_a_package_that_apt_cannot_install_is_the_fault_of_the_matrix(tmp_path, said, kind):
    log = tmp_path / "'apt'.log"
    log.write_text(f"#4 [amd64 1/1] RUN list\n#4 {said}\n#4 ERROR: exit code: 100\n")
    assert type(explain("system-packages", log)) is kind
