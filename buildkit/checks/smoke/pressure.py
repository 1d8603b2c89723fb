"""How hard others compete for this machine's CPUs."""

import hashlib
import os
import statistics
import threading
import time
from typing import Self

import psutil

from buildkit.util import tasks

STARVED = 4.0
"""With this many rivals for each CPU, Ray's fixed timeouts fail sound images."""
CALM = 2.0
"""With fewer, a machine that was starved has recovered. Our own containers are one of these."""
REMEDY = "Stop other work on this machine, or use one with more CPUs, and run the command again."
_SPIN_SECONDS = 0.02
_BLOCK = bytes(4 << 20)
_EVERY_SECONDS = 2
_WINDOW = 5


def _rivals_of_a_spin() -> float:
    """From how long a little work has to wait. To the scheduler, all of an engine's containers are one rival."""
    wall, cpu = time.monotonic(), time.thread_time()
    while time.thread_time() - cpu < _SPIN_SECONDS:
        hashlib.sha512(_BLOCK)  # which does not hold the interpreter's lock
    return max((time.monotonic() - wall) / (time.thread_time() - cpu) - 1, 0)


def _runnable_per_cpu() -> float:
    states = [process.info["status"] for process in psutil.process_iter(["status"]) if process.pid != os.getpid()]
    return states.count(psutil.STATUS_RUNNING) / (os.cpu_count() or 1)


def now() -> float:
    """Rivals for each CPU. This counts the processes in containers singly, so ours must have been removed."""
    samples = []
    for _ in range(3):
        samples.append(max(_rivals_of_a_spin(), _runnable_per_cpu()))
        tasks.pause(0.1)
    return statistics.median(samples)


class Gauge:
    """Watches while our own containers run."""

    def __init__(self) -> None:
        self._samples: list[float] = []
        self._ended = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    def _watch(self) -> None:
        while not self._ended.wait(_EVERY_SECONDS):
            self._samples.append(_rivals_of_a_spin())

    @property
    def worst(self) -> float:
        """Rivals for each CPU in the worst ten seconds so far. Ray rides out a shorter burst."""
        windows = (self._samples[start : start + _WINDOW] for start in range(len(self._samples) - _WINDOW + 1))
        return max(map(statistics.median, windows), default=0.0)
