"""What `e2e` does so that its one small node can run a RayService that is sized for production."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

from buildkit.checks.e2e import image_checks
from buildkit.results import Demand, Rejected
from tests.support.ray_manifests import APP

GPU_IN_CONFIG = "applications: [{import_path: a:b, deployments: [{name: A, ray_actor_options: {num_gpus: 1}}]}]"


def applied(image, *, on_node=True):
    """The Serve config that is applied, the limits of its workers, and the changes to the node."""
    texts, changes = [], []

    def workload(*names):
        raise Rejected("no operator runs here")

    kubectl = SimpleNamespace(
        apply=texts.append,
        get=lambda kind: [{"metadata": {"name": "node"}}],
        require=lambda *words: changes.append(words[-1]),
    )
    site = SimpleNamespace(kubectl=kubectl, knows=bool, workload=workload, node=on_node)
    image_checks.ray_service.run(image_checks.Deployment(site, image, {}), "t", "native")
    spec = YAML(typ="safe").load(texts[0])["spec"]
    (group,) = spec["rayClusterConfig"]["workerGroupSpecs"]
    limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
    return YAML(typ="safe").load(spec["serveConfigV2"]), limits, "".join(changes)


def reporting(bundle, replicas=1):
    return replace(APP, demands={"app-serves": (Demand((bundle,), replicas, replicas, "app"),)})


@pytest.mark.parametrize("on_node", [True, False])
def test_only_the_throwaway_node_offers_a_gpu_that_the_code_asks_for(on_node):
    config, limits, changes = applied(reporting({"CPU": 2, "GPU": 1}), on_node=on_node)
    assert (limits["cpu"], limits["nvidia.com/gpu"], "target_capacity" in config) == ("2", "1", False)
    assert ("nvidia.com/gpu" in changes) == on_node


@pytest.mark.parametrize(("replicas", "on_node", "capacity"), [(4, True, None), (40, True, 1), (40, False, None)])
def test_many_replicas_that_the_code_asks_for_are_scaled_down(replicas, on_node, capacity):
    config, _, changes = applied(reporting({"CPU": 1}, replicas), on_node=on_node)
    assert (config.get("target_capacity"), changes) == (capacity, "")


def test_a_gpu_that_the_config_asks_for_is_left_out():
    config, limits, changes = applied(replace(APP, serve=None, serve_config=GPU_IN_CONFIG))
    assert config["applications"][0]["deployments"][0]["ray_actor_options"] == {"num_cpus": 0}
    assert ("nvidia.com/gpu" in limits, changes) == (False, "")
