"""Only a fault of BuildKit itself makes us build again."""

import pytest

from buildkit.docker.retries import despite_solver_faults
from buildkit.errors import Failure


@pytest.mark.parametrize(
    ("said", "attempts"),
    [
        ("ERROR: failed to solve: failed to get edge: inconsistent graph state", 4),
        ("ERROR: failed to solve: not found", 4),
        ("ERROR: failed to solve: debian:absent: not found", 1),
    ],
)
def test_a_build_is_tried_again_a_few_times_at_most(tmp_path, said, attempts):
    log, calls = tmp_path / "build.log", []

    def build():
        calls.append(None)
        log.write_text(f"#1 DONE\n{said}\n")
        raise Failure("it failed.", "Read the log.")

    with pytest.raises(Failure):
        despite_solver_faults(build, log)
    assert (len(calls), log.exists()) == (attempts, True)
