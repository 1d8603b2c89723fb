"""Demand for the autoscaler."""

import time
from typing import Any

import ray
from ray.util import placement_group, remove_placement_group

from .cluster import connect, remote


def create_actors(count: int, seconds_apart: float = 0) -> None:
    """Start 1-CPU actors that outlive this driver."""

    class Resident:
        def node(self) -> Any:
            return ray.get_runtime_context().get_node_id()

    connect()
    for index in range(count):
        ray.remote(num_cpus=1)(Resident).options(name=f"resident-{index}", lifetime="detached").remote()
        time.sleep(seconds_apart)


def _actors() -> list[Any]:
    connect()
    return [ray.get_actor(name) for name in ray.util.list_named_actors()]


def nodes_of_actors(seconds: float) -> list[str]:
    """Return the node of each of those actors that answers in time."""
    asked = [actor.node.remote() for actor in _actors()]
    answered, _ = ray.wait(asked, num_returns=len(asked), timeout=seconds)
    return list(ray.get(answered))


def kill_actors() -> None:
    for actor in _actors():
        ray.kill(actor)


def impossible_group(seconds: float) -> Any:
    """Say whether four 1-CPU bundles that must share a node were placed."""
    connect()
    group = placement_group([{"CPU": 1}] * 4, strategy="STRICT_PACK")
    placed = group.wait(seconds)
    remove_placement_group(group)
    return placed


def occupy(count: int) -> int:
    """Submit 1-CPU tasks that never end, and wait until all of them run. Return the number of CPUs in use."""
    connect()
    tasks = [remote(lambda: time.sleep(3600), num_cpus=1) for _ in range(count)]
    while (used := ray.cluster_resources().get("CPU", 0) - ray.available_resources().get("CPU", 0)) < len(tasks):
        time.sleep(0.5)
    return int(used)
