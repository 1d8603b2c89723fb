"""Work for one node: a task, a runtime environment, a job."""

import hashlib
import os
import platform
import sys
import time
from typing import Any

import ray

from .placing import call, on


def task(address: str) -> Any:
    """What the node is, and whether an object too large to be inlined survives the way there and back."""

    def describe(data: bytes) -> Any:
        read_only = bool(os.statvfs("/").f_flag & os.ST_RDONLY)
        return {"machine": platform.machine(), "uid": os.getuid(), "read_only": read_only}, data[::-1]

    data = os.urandom(4 << 20)
    answer, returned = ray.get(call(describe, ray.put(data), **on(address)))
    return {**answer, "intact": hashlib.sha256(returned[::-1]).digest() == hashlib.sha256(data).digest()}


def runtime_env(address: str, wheel: str) -> Any:
    def use_wheel() -> Any:
        return __import__("smoke_probe").machine()

    wanted = {"pip": [wheel], "env_vars": {"PIP_NO_INDEX": "1"}}
    return ray.get(call(use_wheel, runtime_env=wanted, **on(address)))


def job(name: str) -> None:
    """Wait for a submitted job, which must succeed."""
    from ray.job_submission import JobSubmissionClient

    client = JobSubmissionClient("http://127.0.0.1:8265")
    while not (info := client.get_job_info(name)).status.is_terminal():
        time.sleep(1)
    if info.status != "SUCCEEDED":
        sys.exit(info.message)
