"""A Ray driver: `python driver.py FUNCTION ARGUMENT...` prints the function's answer as JSON."""

import hashlib
import importlib
import json
import os
import platform
import subprocess
import sys
import tempfile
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


def use_default(address: str) -> Any:
    from ray.job_submission import JobSubmissionClient

    client = JobSubmissionClient("http://127.0.0.1:8265")
    name = client.submit_job(entrypoint="python -c 'print(2 * 21)'", entrypoint_resources=on(address)["resources"])
    job(name)
    return int(client.get_job_logs(name).split()[-1])


def use_serve(address: str) -> Any:
    from fastapi import FastAPI  # type: ignore[import-not-found]
    from ray import serve

    api = FastAPI()

    class Ingress:
        @api.get("/twice")  # type: ignore[untyped-decorator]
        def twice(self, number: int) -> int:
            return 2 * number

    serve.start(proxy_location="HeadOnly")
    deployment = serve.deployment(ray_actor_options=on(address), health_check_timeout_s=600)(
        serve.ingress(api)(Ingress)
    )
    serve.run(deployment.bind(), name=f"ingress-{address}", route_prefix=f"/{address}")
    answer = ask(f"/{address}/twice?number=21")["body"]
    return int(answer) if answer.isdecimal() else answer


def use_data(address: str) -> Any:
    """Nodes share no folder. With several, Ray Data's older reader is used, which keeps a local:// path to one."""

    def round_trip() -> Any:
        import ray.data

        if len(ray.nodes()) > 1:
            ray.data.DataContext.get_current().use_datasource_v2 = False
        folder = f"local://{tempfile.mkdtemp()}"
        ray.data.from_items([{"n": 20}, {"n": 22}], override_num_blocks=1).write_parquet(
            folder, ray_remote_args=options
        )
        return sum(row["n"] for row in ray.data.read_parquet(folder, ray_remote_args=options).take_all())

    options = {"num_cpus": 0.01}
    return ray.get(call(round_trip, **on(address)))


def use_tune(address: str) -> Any:
    from ray import tune

    def trial(config: dict[str, int]) -> dict[str, int]:
        return {"twice": 2 * config["n"]}

    placed = tune.with_resources(trial, {"cpu": 0.01, **on(address)["resources"]})
    (result,) = tune.Tuner(placed, param_space={"n": 21}).fit()
    if result.error:
        raise result.error
    return result.metrics["twice"]


def use_train(address: str) -> Any:
    """A worker's failure fails `fit`."""
    import ray.train

    is_v2 = getattr(ray.train, "is_v2_enabled", bool)()  # Ray Train before 2.43 has one version alone
    module = importlib.import_module(f"ray.train{'.v2.api' if is_v2 else ''}.data_parallel_trainer")

    def loop() -> None:
        ray.train.report({"workers": ray.train.get_context().get_world_size()})

    resources = {"resources_per_worker": {"CPU": 0.01, **on(address)["resources"]}}
    scaling = ray.train.ScalingConfig(
        num_workers=1, **resources, **({} if is_v2 else {"trainer_resources": {"CPU": 0}})
    )
    return module.DataParallelTrainer(loop, scaling_config=scaling).fit().error or 42


def use_rllib(address: str) -> Any:
    """The extra has no deep-learning framework, so an episode is sampled, and nothing is learnt."""

    def sample() -> Any:
        import gymnasium
        from ray.rllib.algorithms.ppo import PPOConfig
        from ray.rllib.policy.sample_batch import SampleBatch

        environment = gymnasium.make(PPOConfig().environment("CartPole-v1").env)
        batch = SampleBatch({"obs": [environment.reset(seed=seed)[0] for seed in range(42)]})
        batch.compress()
        return len(batch.decompress_if_needed()["obs"])

    return ray.get(call(sample, **on(address)))


def use_client(head: str) -> Any:
    """From a process that is no part of the cluster."""
    program = "import ray, sys; ray.init(sys.argv[1]); print(ray.get(ray.put(42)))"
    for _ in range(3):  # a sound head's first connection can fail after 40 s, for a cause not yet known
        said = subprocess.run([sys.executable, "-c", program, f"ray://{head}:10001"], stdout=subprocess.PIPE)
        if said.returncode == 0:
            return int(said.stdout.split()[-1])
    sys.exit("three tries failed")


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
