"""A Ray driver: `python driver.py FUNCTION ARGUMENT...` prints the function's answer as JSON."""

import hashlib
import json
import os
import platform
import sys
import time
from contextlib import suppress
from typing import Any

import ray
from ray.util import placement_group, remove_placement_group


def on(address: str) -> dict[str, Any]:
    return {"num_cpus": 0, "resources": {f"node:{address}": 0.001}}


def call(function: Any, *arguments: Any, **options: Any) -> Any:
    return ray.remote(function).options(**options).remote(*arguments)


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


def serve(address: str, route: str) -> None:
    from ray import serve

    class Machine:
        def __call__(self, request: Any) -> str:
            return platform.machine()

    deployment = serve.deployment(ray_actor_options=on(address), health_check_timeout_s=600)(Machine)
    # Serve gives its proxies a fixed 60 s, which an emulated one can miss. The caller's request decides.
    with suppress(TimeoutError):
        serve.run(deployment.bind(), name=route, route_prefix=f"/{route}")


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


def see_through_qemu() -> None:
    """QEMU puts two words of its own before each command line, which hides the raylet from a driver."""
    import psutil

    original = psutil.Process.cmdline

    def cmdline(process: Any) -> Any:
        words = original(process)
        return words[2:] if words and any(name in words[0] for name in ("qemu", "binfmt", "rosetta")) else words

    psutil.Process.cmdline = cmdline  # type: ignore[method-assign,assignment]


if __name__ == "__main__":
    see_through_qemu()
    ray.init(address="auto", namespace="smoke", log_to_driver=False)
    print("\nRESULT " + json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)
