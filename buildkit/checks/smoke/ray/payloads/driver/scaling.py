"""Demand for the autoscaler."""

import time
from typing import Any

import ray
from ray.util import placement_group, remove_placement_group

from .placing import call


def create_actors(count: str, seconds_apart: str) -> None:
    class Resident:
        def ping(self) -> None:
            pass

    for index in range(int(count)):
        ray.remote(num_cpus=1)(Resident).options(name=f"resident-{index}", lifetime="detached").remote()
        time.sleep(float(seconds_apart))


def live_actors(seconds: str) -> int:
    actors = [ray.get_actor(name) for name in ray.util.list_named_actors()]
    pings = [actor.ping.remote() for actor in actors]
    answered, _ = ray.wait(pings, num_returns=len(pings), timeout=float(seconds))
    return len(ray.get(answered))


def kill_actors() -> None:
    for name in ray.util.list_named_actors():
        ray.kill(ray.get_actor(name))


def impossible_group(seconds: str) -> Any:
    """Whether four 1-CPU bundles that must share a node were placed."""
    group = placement_group([{"CPU": 1}] * 4, strategy="STRICT_PACK")
    placed = group.wait(float(seconds))
    remove_placement_group(group)
    return placed


def occupy(count: str) -> int:
    """Submit 1-CPU tasks that never end, and wait until all of them run; the number of CPUs in use."""
    tasks = [call(lambda: time.sleep(3600), num_cpus=1) for _ in range(int(count))]
    while (used := ray.cluster_resources().get("CPU", 0) - ray.available_resources().get("CPU", 0)) < len(tasks):
        time.sleep(0.5)
    return int(used)
