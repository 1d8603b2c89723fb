"""A Ray driver: `python driver.py FUNCTION ARGUMENT...` prints the function's answer as JSON."""

import hashlib
import json
import os
import platform
import sys
import time
from contextlib import suppress
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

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


def ask(path: str, body: Any = None) -> dict[str, Any]:
    """Serve's answer over HTTP, on this node."""
    request = Request(f"http://127.0.0.1:8000{path}", body and body.encode(), {"Content-Type": "application/json"})
    try:
        response = build_opener(ProxyHandler({})).open(request, timeout=120)
    except HTTPError as error:
        response = error
    return {"status": response.status, "body": response.read(200).decode(errors="replace")}


def confined(deployment: dict[str, Any], address: str) -> dict[str, Any]:
    """Options that put a deployment's replicas on one node, whatever they ask for."""
    config = deployment["deployment_config"]
    runtime_env = config["ray_actor_options"].get("runtime_env") or {}
    options = {"name": config["name"], "health_check_timeout_s": 600}
    options["ray_actor_options"] = {**on(address), "num_gpus": 0, "runtime_env": runtime_env}
    return options if config.get("autoscaling_config") else {**options, "num_replicas": 1}


def own_app(address: str, import_path: str, request: str) -> dict[str, Any]:
    """Deploy an application by its import path, move it to one node, and call it."""
    from ray import serve
    from ray.serve.context import _get_global_client
    from ray.serve.schema import ServeDeploySchema

    serve.start(proxy_location="HeadOnly")
    client = _get_global_client()

    def deploy(**more: Any) -> None:
        client.deploy_apps(ServeDeploySchema(applications=[{"name": "own", "import_path": import_path, **more}]))

    def until(is_done: Any) -> Any:
        while True:
            app = client.get_serve_details()["applications"].get("own")
            if app and (app["status"] == "DEPLOY_FAILED" or is_done(app)):
                return app
            time.sleep(1)

    def runs_there(app: dict[str, Any]) -> bool:
        replicas = [replica for each in app["deployments"].values() for replica in each["replicas"]]
        return app["status"] == "RUNNING" and all(replica["node_ip"] == address for replica in replicas)

    if "own" not in client.get_serve_details()["applications"]:
        deploy()
    app = until(lambda app: app["deployments"])
    if app["deployments"]:
        deploy(deployments=[confined(each, address) for each in app["deployments"].values()])
        time.sleep(2)  # until the controller has seen the change
        app = until(runs_there)
    if app["status"] == "DEPLOY_FAILED":
        return {"problem": "\n".join([app["message"], *(each["message"] for each in app["deployments"].values())])}
    answer = ask(**json.loads(request))
    for _ in range(10):
        if "Path '" not in answer["body"]:  # the proxy's own 404, until it has learnt the route
            break
        time.sleep(1)
        answer = ask(**json.loads(request))
    return answer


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
