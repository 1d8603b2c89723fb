"""`check` knows the keys of a Serve config that Ray's own schema has."""

import json

from buildkit.checks.audit import ScannedImage, lookup
from buildkit.kuberay.check.releases import NEWEST
from buildkit.kuberay.check.rules.serve_config import KEYS, keys_of
from buildkit.runtime.lab import Lab
from tests.support.builds import RAY

PROGRAM = """
import json
from ray.serve import config, schema
models = {
    "the top of the config": schema.ServeDeploySchema,
    "an application": schema.ServeApplicationSchema,
    "a deployment": schema.DeploymentSchema,
    "ray_actor_options": schema.RayActorOptionsSchema,
    "autoscaling_config": config.AutoscalingConfig,
    "http_options": schema.HTTPOptionsSchema,
    "grpc_options": schema.gRPCOptionsSchema,
}
print("KEYS", json.dumps({level: sorted(model.model_fields) for level, model in models.items()}))
"""


def keys_in(source, engine, logs):
    with Lab(engine, logs) as lab:
        container = lab.run(lab.load(ScannedImage(source)), "schema", ["python", "-c", PROGRAM])
        container.finish(120)
        return json.loads(container.logs().partition("KEYS")[2].splitlines()[0])


def test_the_keys_are_those_of_ray(released, engine, native, tmp_path):
    (source,) = lookup.in_store(released.project, f"{RAY}-{native}")
    assert keys_in(source, engine, tmp_path) == {level: sorted(keys_of(level, NEWEST)) for level in KEYS}
