"""Which servers of a node are asked whether they refuse a caller that lacks the token."""

import pytest

from buildkit.checks import tokens


@pytest.mark.parametrize(
    ("version", "is_head", "ports"),
    [
        ("2.51.1", True, set()),
        ("2.52.0", True, {"6379", "8265"}),
        ("2.53.0", False, set()),
        ("2.54.0", True, {"6379", "8265", "52365"}),
        ("2.61.0", False, {"52365"}),
    ],
)
@pytest.mark.parametrize(("status", "verdict"), [(401, "passed"), (400, "failed"), (0, "failed")])
def test_only_a_refusal_by_every_server_that_has_the_token_passes(
    monkeypatch, version, is_head, ports, status, verdict
):
    asked = set()

    def call(place, function, timeout, address, **request):
        asked.add(address.partition(":")[2])
        return "UNAUTHENTICATED" if function == "requests.ask_gcs" else (status, "an answer")

    monkeypatch.setattr(tokens.payload, "call", call)
    found = tokens.judge(None, version, "node", 1, is_head=is_head)
    assert (asked, found.status) == (ports, verdict if ports else "skipped")


@pytest.mark.parametrize(
    ("gcs", "others", "timed_out"),
    [
        ("DEADLINE_EXCEEDED", (401, ""), True),
        ("UNAUTHENTICATED", (0, "TimeoutError: timed out"), True),
        ("DEADLINE_EXCEEDED", (200, ""), False),
        ("OK", (0, "TimeoutError: timed out"), False),
    ],
)
def test_load_excuses_a_late_answer_but_never_a_server_that_lets_a_caller_in(monkeypatch, gcs, others, timed_out):
    def call(place, function, timeout, **request):
        return gcs if function == "requests.ask_gcs" else others

    monkeypatch.setattr(tokens.payload, "call", call)
    found = tokens.judge(None, "2.61.0", "node", 1, is_head=True)
    assert (found.status, found.timed_out) == ("failed", timed_out)
