"""What the benchmarks measure traffic and memory with."""

import subprocess
import sys

import requests

from benchmarks.meters import Relay, memory_peak
from buildkit.util import tasks
from tests.support.servers import Server


def test_the_relay_counts_each_direction():
    with Server(lambda request: request.answer(200, bytes(3_000_000))) as server, Relay(server.server_port) as relay:
        answer = requests.put(f"http://127.0.0.1:{relay.server_address[1]}/", data=bytes(1_000_000), timeout=30)
    assert len(answer.content) == 3_000_000
    assert (relay.uploaded // 1000, relay.downloaded // 1000) == (1000, 3000)


def test_the_peak_of_memory_counts_a_child():
    command = [sys.executable, "-c", "held = b'x' * 100_000_000; input()"]
    with memory_peak() as peak, subprocess.Popen(command, stdin=subprocess.PIPE) as child:
        tasks.poll(lambda: peak.bytes > 100e6, 60, 0.1)
        child.communicate(b"\n")
    assert 100e6 < peak.bytes < 150e6
