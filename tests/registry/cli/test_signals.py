"""A signal ends any command at once, with its JSON document and without a child."""

import threading

import pytest

from tests.support.signals import interrupt
from tests.support.tools import cli_json


@pytest.mark.parametrize("trouble", ["retries", "silence"])
def test_during_a_registrys_trouble(project, proxy, via, report, trouble):
    over = threading.Event()

    def hold_up(_, request):
        return over.wait(120) if trouble == "silence" else request.answer(503, headers={"Retry-After": "100"}) or True

    proxy.arm(hold_up)
    try:
        interrupt(
            ["publish", "--registry", via], lambda: len(proxy.seen) > 1 or (trouble == "silence" and proxy.seen), report
        )
    finally:
        over.set()


@pytest.mark.parametrize("arguments", [["plan", "--absent"], ["absent"], ["lock", "--check", "--upgrade"], ["audit"]])
def test_a_usage_error_is_one_json_document(arguments):
    assert cli_json(*arguments, status=2)["error"]["status"] == 2
