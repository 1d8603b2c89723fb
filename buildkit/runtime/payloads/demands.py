"""Ask Ray what the tasks, actors and placement groups of a job that has ended asked for."""

import time
from collections.abc import Iterator
from typing import Any

import ray
from ray._private.state import jobs
from ray.util import placement_group_table, state

from .cluster import DASHBOARD, connect, job_client

_PAGE = 10_000  # Ray lists no more than this at once.
_LISTING = {"address": DASHBOARD, "detail": True, "limit": _PAGE, "raise_on_missing_output": False}


def _tasks(driver: str) -> Iterator[Any]:
    """The creation of an actor counts as a task. After a full page, the functions that it holds are left out."""
    filters = [("job_id", "=", driver), ("type", "!=", "ACTOR_TASK")]
    while True:
        page = state.list_tasks(filters=filters, **_LISTING)
        yield from page
        if len(page) < _PAGE:
            return
        filters += [("name", "!=", name) for name in {task.name for task in page}]


def of_job(name: str) -> list[dict[str, Any]]:
    """Describe each as Serve describes a deployment. The job's command may have started several drivers."""
    started = job_client().get_job_info(name).start_time
    connect()
    own = ray.get_runtime_context().get_job_id()
    drivers = [job["JobID"] for job in jobs() if job["StartTime"] >= started and job["JobID"] != own]
    time.sleep(2)  # Workers report their tasks once a second.
    table = placement_group_table()
    found = []
    for group in state.list_placement_groups(**_LISTING):
        if group.creator_job_id in drivers:
            entry = table[group.placement_group_id]
            bundles = list(entry["bundles"].values())
            found.append({"placement_group_bundles": bundles, "placement_group_strategy": entry["strategy"]})
    counted: dict[Any, int] = {}
    for task in (task for driver in drivers for task in _tasks(driver)):
        resources = task.required_resources or {}
        if not any("_group_" in each for each in resources):  # Otherwise it runs in a bundle of a placement group.
            key = tuple(sorted(resources.items()))
            counted[key] = counted.get(key, 0) + (task.type == "ACTOR_CREATION_TASK")
    return found + [
        {"ray_actor_options": {"resources": dict(key)}, "num_replicas": max(actors, 1)}
        for key, actors in counted.items()
    ]
