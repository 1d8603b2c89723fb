"""Join the cluster as a driver, and give one of its nodes a task or a job."""

import os
import platform
import sys
import time
from importlib import import_module
from typing import Any

import ray

DASHBOARD = "http://127.0.0.1:8265"


def connect(*, show_logs: bool = False) -> None:
    """Become a driver of the cluster that this node is in."""
    import_module(".usercustomize", __package__)
    ray.init(address="auto", namespace="ray-buildkit", log_to_driver=show_logs, logging_level="warning")


def on(address: str) -> dict[str, Any]:
    """Return the options that tie work to the node with this address."""
    return {"num_cpus": 0, "resources": {f"node:{address}": 0.001}}


def remote(function: Any, *arguments: Any, **options: Any) -> Any:
    return ray.remote(function).options(**options).remote(*arguments)


def task(address: str) -> Any:
    """Say what the node is, and whether an object too large to be inlined survives the way there and back."""

    def describe(data: bytes) -> Any:
        read_only = bool(os.statvfs("/").f_flag & os.ST_RDONLY)
        return {"machine": platform.machine(), "uid": os.getuid(), "read_only": read_only}, data[::-1]

    connect()
    data = os.urandom(4 << 20)
    answer, returned = ray.get(remote(describe, ray.put(data), **on(address)))
    return {**answer, "intact": returned[::-1] == data}


def runtime_env(address: str, wheel: str) -> Any:
    def use_wheel() -> Any:
        return __import__("smoke_probe").machine()

    connect()
    wanted = {"pip": [wheel], "env_vars": {"PIP_NO_INDEX": "1"}}
    return ray.get(remote(use_wheel, runtime_env=wanted, **on(address)))


def job_client() -> Any:
    from ray.job_submission import JobSubmissionClient

    return JobSubmissionClient(DASHBOARD)


def end_of_job(name: str, seconds: float) -> dict[str, str]:
    """Wait for a job's end, and return its status and Ray's message. One that takes too long is stopped."""
    client, deadline = job_client(), time.monotonic() + seconds
    while not (info := client.get_job_info(name)).status.is_terminal():
        if time.monotonic() > deadline:
            client.stop_job(name)
            break
        time.sleep(0.5)
    return {"status": info.status.value, "message": info.message or ""}


def require_job(name: str) -> None:
    """Wait for a submitted job, which must succeed."""
    if (ended := end_of_job(name, float("inf")))["status"] != "SUCCEEDED":
        sys.exit(ended["message"])


def submit(name: str, command: str, address: str, seconds: float) -> dict[str, str]:
    """Submit a job to one node, and wait for its end."""
    job_client().submit_job(entrypoint=command, submission_id=name, entrypoint_resources=on(address)["resources"])
    return end_of_job(name, seconds)
