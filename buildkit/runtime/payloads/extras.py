"""The smallest real use of each of Ray's extras. Each answers 42."""

import importlib
import subprocess
import sys
import tempfile
from typing import Any

import ray

from .cluster import connect, job_client, on, remote, require_job
from .requests import send


def use(extra: str, address: str) -> Any:
    """Use an extra on the node with this address."""
    connect()
    return globals()[f"use_{extra}"](address)


def use_default(address: str) -> Any:
    client = job_client()
    name = client.submit_job(entrypoint="python -c 'print(2 * 21)'", entrypoint_resources=on(address)["resources"])
    require_job(name)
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
    _, answer = send("127.0.0.1:8000", f"/{address}/twice?number=21", 120)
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
    return ray.get(remote(round_trip, **on(address)))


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

    return ray.get(remote(sample, **on(address)))


def use_client(head: str) -> Any:
    """From a process that is no part of the cluster."""
    program = "import ray, sys; ray.init(sys.argv[1]); print(ray.get(ray.put(42)))"
    for _ in range(3):  # on a sound head too, gRPC now and then aborts the fork for a client (Ray issue 63202)
        said = subprocess.run([sys.executable, "-c", program, f"ray://{head}:10001"], stdout=subprocess.PIPE)
        if said.returncode == 0:
            return int(said.stdout.split()[-1])
    sys.exit("three tries failed")
