"""Read a Serve config, say what it needs of a cluster, and scale it down to fit one small node.

Only its outline is checked here. Whether the rest is valid is for Ray to say, in the image.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from buildkit.errors import BadInput
from buildkit.kuberay.manifests import dig, entries, is_true, items, mappings
from buildkit.results import Demand
from buildkit.util import yamlfile

Config = dict[str, Any]
"""A Serve config, or one of its parts, as the values of JSON."""

SERVE_PORT = 8000
_GRPC_PORT = 9000
_MOST_REPLICAS_OF_AUTO = 100
_MOST_GPUS_OF_A_NODE = 8
_MOST_DEVICES_OF_A_MODEL = 1024
_EXAMPLE = "`serve build MODULE:APP` writes a Serve config. It starts with 'applications:'."
_RESOURCES = ("num_cpus", "num_gpus", "memory", "object_store_memory", "resources")
_NODE_CHOICES = ("accelerator_type", "label_selector", "fallback_strategy")
_PLACEMENT = (
    *("max_replicas_per_node", "gang_scheduling_config"),
    *("placement_group_bundle_label_selector", "placement_group_fallback_strategy"),
)
_ONE_REPLICA = {"min_replicas": 1, "initial_replicas": 1, "max_replicas": 1}


def parse(text: str, name: str) -> Config:
    """Return the config in `text`, which comes from the file `name`."""
    documents = yamlfile.parse(text, name)
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise BadInput(f"{name}:1: a Serve config must be one YAML mapping.", _EXAMPLE)
    document = documents[0]
    if "kind" in document and "applications" not in document:
        remedy = "Save the text of its 'serveConfigV2' as a file for 'serve', and list the manifest under 'deploy'."
        raise BadInput(f"{name}:1: this is a Kubernetes manifest, not a Serve config.", remedy)
    applications = document.get("applications")
    if not applications or not isinstance(applications, list):
        line = yamlfile.line_of(document, ["applications"])
        raise BadInput(f"{name}:{line}: this Serve config has no list of 'applications'.", _EXAMPLE)
    for index, application in enumerate(applications):
        if not isinstance(application, dict) or not isinstance(application.get("import_path"), str):
            line = yamlfile.line_of(document, ["applications", index])
            remedy = "Add one, like this:  import_path: shop.api:app"
            raise BadInput(f"{name}:{line}: this application has no 'import_path'.", remedy)
    config: Config = yamlfile.typed(document, as_kubernetes=True)
    return config


def of_import_path(import_path: str, name: str) -> Config:
    """Return the config that serves one application at /."""
    return {"applications": [{"name": name, "import_path": import_path, "route_prefix": "/"}]}


def name_of(application: Config) -> str:
    """Return the name by which Serve knows an entry of `applications`."""
    return str(application.get("name", "default"))


def routes(config: Config) -> dict[str, str]:
    """Return the route prefix of each application that has one, by the application's name."""
    prefixes = {name_of(application): application.get("route_prefix", "/") for application in config["applications"]}
    return {name: prefix for name, prefix in prefixes.items() if isinstance(prefix, str)}


def _number(value: Any) -> float | None:
    """Ray itself reports a value that is no number, in the smoke test."""
    try:
        return number if math.isfinite(number := float(value)) else None
    except (TypeError, ValueError, OverflowError):
        return None


def _whole(node: Any, key: str, default: int) -> int:
    number = _number(entries(node).get(key))
    return default if number is None else math.ceil(number)


def _amounts(resources: Any) -> dict[str, float]:
    numbers = {str(name): _number(value) for name, value in entries(resources).items()}
    return {name: number for name, number in sorted(numbers.items()) if number and number > 0}


def _together(bundles: Iterable[Mapping[str, float]]) -> dict[str, float]:
    total: Counter[str] = Counter()
    for bundle in bundles:
        total.update(bundle)
    return dict(total)


def _accelerator(options: Any) -> dict[str, float]:
    kind = dig(options, "accelerator_type")
    return {f"accelerator_type:{kind}": 0.001} if kind else {}


def replica_needs(deployment: Any) -> list[dict[str, float]]:
    """Return the resources that a replica's options name, by Ray's names. Each item must fit one Pod.

    `deployment` is an entry of a config's `deployments`, typed or not, or one as Serve reports it.
    """
    if bundles := [_amounts(bundle) for bundle in items(deployment, "placement_group_bundles")]:
        return [_together(bundles)] if dig(deployment, "placement_group_strategy") == "STRICT_PACK" else bundles
    options = entries(deployment, "ray_actor_options")
    named = {"CPU": options.get("num_cpus"), "GPU": options.get("num_gpus"), "memory": options.get("memory")}
    return [_amounts(named | _accelerator(options) | entries(options, "resources"))]


def demand_of(deployment: Any, application: str = "") -> Demand:
    """Say what a deployment asks for. GPUs that Ray would rather pack get one node, since they exchange much data."""
    bundles, scaling = replica_needs(deployment), entries(deployment, "autoscaling_config")
    is_packed = (dig(deployment, "placement_group_strategy") or "PACK") == "PACK"
    if is_packed and 1 < _together(bundles).get("GPU", 0) <= _MOST_GPUS_OF_A_NODE:
        bundles = [_together(bundles)]
    fixed, is_auto = _whole(deployment, "num_replicas", 1), dig(deployment, "num_replicas") == "auto"
    first = _whole(scaling, "initial_replicas", _whole(scaling, "min_replicas", fixed))
    most = _whole(scaling, "max_replicas", _MOST_REPLICAS_OF_AUTO if is_auto else fixed)
    return Demand(tuple(bundles), most, first, application)


def _llm_deployments(application: Any) -> Iterator[Config]:
    """A model of `ray.serve.llm` takes a GPU for each of its shards. One whose config is in a file counts as one."""
    models = [each for each in mappings(entries(application, "args")) if "model_loading_config" in each]
    in_files = sum(isinstance(each, str) for each in items(application, "args", "llm_configs"))
    for model in [*models, *[{}] * in_files] or [{}]:
        engine, group = entries(model, "engine_kwargs"), entries(model, "placement_group_config")
        shards = _whole(engine, "tensor_parallel_size", 1) * _whole(engine, "pipeline_parallel_size", 1)
        shard = {"CPU": 1} if is_true(model, "use_cpu") else {"CPU": 1, "GPU": 1, **_accelerator(model)}
        deployment = entries(model, "deployment_config") | {
            "placement_group_bundles": items(group, "bundles") or [shard] * min(shards, _MOST_DEVICES_OF_A_MODEL),
            "placement_group_strategy": dig(group, "strategy"),
        }
        yield from [deployment] * min(_whole(engine, "data_parallel_size", 1), _MOST_DEVICES_OF_A_MODEL)


def _written_demands(application: Any) -> list[Demand]:
    deployments = items(application, "deployments") or [{}]
    if str(dig(application, "import_path")).startswith("ray.serve.llm"):
        deployments += _llm_deployments(application)
    return [demand_of(deployment, name_of(entries(application))) for deployment in deployments]


@dataclass(frozen=True)
class ServeNeeds:
    """What Serve applications need of their cluster."""

    port: int = SERVE_PORT
    grpc_port: int | None = None
    demands: tuple[Demand, ...] = ()
    unreported: tuple[str, ...] = ()
    """The applications of which only the config is known, and not the options in their code."""


def needs_of(config: str | None, reported: Sequence[Demand] = ()) -> ServeNeeds:
    """Read the text of a Serve config. What Ray has `reported` of an application replaces what the config says."""
    documents = yamlfile.parse(config or "", "the Serve config")
    if not documents:
        return ServeNeeds(demands=tuple(reported))
    known = {demand.application for demand in reported}
    others = [each for each in items(documents[0], "applications") if name_of(entries(each)) not in known]
    grpc = entries(documents[0], "grpc_options")
    return ServeNeeds(
        port=_whole(entries(documents[0], "http_options"), "port", SERVE_PORT),
        grpc_port=_whole(grpc, "port", _GRPC_PORT) if items(grpc, "grpc_servicer_functions") else None,
        demands=(*reported, *(demand for application in others for demand in _written_demands(application))),
        unreported=tuple(name_of(entries(application)) for application in others),
    )


@dataclass(frozen=True)
class ScaledDown:
    """A config that fits one small node."""

    config: Config
    changes: tuple[str, ...]
    """What was changed, for the user. An example is "embed/Encoder: 1 replica instead of 4, without num_gpus=1"."""


def scale_down(config: Config, running: Mapping[str, Sequence[Config]] | None = None) -> ScaledDown:
    """Give each deployment one replica that asks for no resources. `args`, `user_config` and the rest are kept.

    A config does not show the options that a deployment sets in code. To scale those too, pass `running`: the
    `deployment_config` of each deployment as Serve reports it, by the application's name.
    """
    scaled, changes = deepcopy(config), []
    for application in scaled["applications"]:
        name, listed = name_of(application), application.get("deployments") or []
        if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
            continue  # Ray will say what is wrong with it.
        reported = {each["name"]: each for each in (running or {}).get(name, ())}
        listed += [{"name": each} for each in reported if not any(each == own.get("name") for own in listed)]
        for deployment in listed:
            effective = reported.get(str(deployment.get("name")), {}) | deployment
            if said := [*_to_one_replica(deployment, effective), *_without_resources(deployment, effective)]:
                changes.append(f"{name}/{deployment.get('name')}: {', '.join(said)}")
        if listed:
            application["deployments"] = listed
    if scaled.pop("target_capacity", None) is not None:
        changes.append("target_capacity is left out")
    return ScaledDown(scaled, tuple(changes))


def _to_one_replica(deployment: Config, effective: Config) -> list[str]:
    count, autoscaling = effective.get("num_replicas"), effective.get("autoscaling_config")
    if autoscaling or count == "auto":
        own = deployment.get("autoscaling_config")
        if count != "auto":  # Ray refuses a number beside autoscaling, which the code may have switched on.
            deployment.pop("num_replicas", None)
        deployment["autoscaling_config"] = (own if isinstance(own, dict) else {}) | _ONE_REPLICA
        return ["1 replica instead of autoscaling"]
    if isinstance(count, int) and count != 1:
        deployment["num_replicas"] = 1
        return [f"1 replica instead of {count}"]
    return []


def _without_resources(deployment: Config, effective: Config) -> list[str]:
    dropped = [key for key in _PLACEMENT if deployment.pop(key, None)]
    if effective.get("placement_group_bundles"):  # A config cannot remove a group that is set in code.
        deployment["placement_group_bundles"] = [{"CPU": 0.001}]
        dropped.append("the resources of its placement group")
    options = effective.get("ray_actor_options")
    # Options in a config replace those in code as a whole, so none are made up for a deployment that has none.
    if isinstance(options, dict):
        kept = {key: value for key, value in options.items() if key not in _RESOURCES + _NODE_CHOICES}
        deployment["ray_actor_options"] = kept | {"num_cpus": 0}
        asked = {key: value for key, value in options.items() if value and key not in kept}
        if asked.get("num_cpus") == 1:  # This is the default, which is not worth a word.
            del asked["num_cpus"]
        dropped += [f"{key}={value:g}" if isinstance(value, int | float) else key for key, value in asked.items()]
    return [f"without {' and '.join(dropped)}"] if dropped else []
