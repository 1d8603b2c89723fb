"""The time limit and the log of a check from the matrix."""

from buildkit.checks.smoke.ray import shell_checks
from buildkit.matrix.model import OwnCheck


def test_the_whole_output_is_kept(shell):
    place = shell()
    result = shell_checks.own(OwnCheck(name="suite", command="seq 5000; exit 3")).run(place, "t", "native")
    log = place.logs / "amd64-own-suite.log"
    assert (result.status, result.timed_out, str(log) in result.remedy) == ("failed", False, True), result
    assert log.read_text().split() == [str(number) for number in range(1, 5001)]


def test_a_check_that_takes_too_long_names_its_key(shell):
    result = shell_checks.own(OwnCheck(name="slow", command="sleep 100", timeout=1)).run(shell(), "t", "native")
    assert (result.status, result.timed_out, "timeout: 1 " in result.remedy) == ("failed", True, True), result
