"""Read a Serve config, say what it needs of a cluster, and scale it down to fit one small node.

Only its outline is checked here. Whether the rest is valid is for Ray to say, in the image.
"""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from buildkit.errors import BadInput
from buildkit.kuberay.manifests import entries, items
from buildkit.util import yamlfile

Config = dict[str, Any]
"""A Serve config, or one of its parts, as the values of JSON."""

SERVE_PORT = 8000
_GRPC_PORT = 9000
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


@dataclass(frozen=True)
class ServeNeeds:
    """What a config needs of its cluster, apart from options that are set in code. The default is one small replica."""

    port: int = SERVE_PORT
    grpc_port: int | None = None
    cpus: int = 1
    """The CPUs of the largest replica. The same goes for `gpus`."""
    gpus: int = 0
    memory_bytes: int = 0
    most_replicas: int = 1
    """The number of replicas when every deployment has scaled up."""
    first_replicas: int = 1
    """The number of replicas at the start."""


def _whole(node: Any, key: str, default: int) -> int:
    """Round a number up. Ray itself reports a value that is no number, in the smoke test."""
    try:
        return math.ceil(float(node[key]))
    except (KeyError, TypeError, ValueError, OverflowError):
        return default


def _most_replicas(deployment: Any) -> int:
    return _whole(entries(deployment, "autoscaling_config"), "max_replicas", _whole(deployment, "num_replicas", 1))


def _first_replicas(deployment: Any) -> int:
    scaling = entries(deployment, "autoscaling_config")
    return _whole(scaling, "initial_replicas", _whole(scaling, "min_replicas", _whole(deployment, "num_replicas", 1)))


def needs_of(config: str | None) -> ServeNeeds:
    """Read the text of a Serve config."""
    documents = yamlfile.parse(config or "", "the Serve config")
    if not documents:
        return ServeNeeds()
    applications = items(documents[0], "applications")
    deployments = [each for application in applications for each in items(application, "deployments")]
    options = [entries(deployment, "ray_actor_options") for deployment in deployments]
    unlisted = sum(not items(application, "deployments") for application in applications)
    grpc = entries(documents[0], "grpc_options")
    return ServeNeeds(
        port=_whole(entries(documents[0], "http_options"), "port", SERVE_PORT),
        grpc_port=_whole(grpc, "port", _GRPC_PORT) if items(grpc, "grpc_servicer_functions") else None,
        cpus=max([1, *(_whole(each, "num_cpus", 1) for each in options)]),
        gpus=max([0, *(_whole(each, "num_gpus", 0) for each in options)]),
        memory_bytes=max([0, *(_whole(each, "memory", 0) for each in options)]),
        most_replicas=sum(map(_most_replicas, deployments)) + unlisted,
        first_replicas=sum(map(_first_replicas, deployments)) + unlisted,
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
