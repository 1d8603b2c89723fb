"""The relay that the benchmarks count a registry's traffic with."""

import requests

from benchmarks.meters import Relay
from tests.support.servers import Server


def test_the_relay_counts_each_direction():
    with Server(lambda request: request.answer(200, bytes(3_000_000))) as server, Relay(server.server_port) as relay:
        answer = requests.put(f"http://127.0.0.1:{relay.server_address[1]}/", data=bytes(1_000_000), timeout=30)
    assert len(answer.content) == 3_000_000
    assert (relay.uploaded // 1000, relay.downloaded // 1000) == (1000, 3000)
