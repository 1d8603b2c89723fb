"""What a Serve config needs of the cluster that runs it. Options that are set in the code cannot be seen here."""

import math
from dataclasses import dataclass
from typing import Any

from buildkit.util import yamlfile

SERVE_PORT = 8000


@dataclass(frozen=True)
class ServeNeeds:
    """The defaults describe one small replica."""

    port: int = SERVE_PORT
    cpus: int = 1
    """The CPUs of the largest replica. The same goes for `gpus`."""
    gpus: int = 0
    memory_bytes: int = 0
    most_replicas: int = 1
    """The number of replicas when every deployment has scaled up."""
    first_replicas: int = 1
    """The number of replicas at the start."""


def _mapping(node: Any, key: str) -> dict[str, Any]:
    found = node.get(key) if isinstance(node, dict) else None
    return found if isinstance(found, dict) else {}


def _mappings(node: Any, key: str) -> list[dict[str, Any]]:
    found = node.get(key) if isinstance(node, dict) else None
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def _whole(node: dict[str, Any], key: str, default: int) -> int:
    """Round a number up. Ray itself reports a value that is no number, in the smoke test."""
    try:
        return math.ceil(float(node[key]))
    except (KeyError, TypeError, ValueError, OverflowError):
        return default


def _most_replicas(deployment: dict[str, Any]) -> int:
    return _whole(_mapping(deployment, "autoscaling_config"), "max_replicas", _whole(deployment, "num_replicas", 1))


def _first_replicas(deployment: dict[str, Any]) -> int:
    scaling = _mapping(deployment, "autoscaling_config")
    return _whole(scaling, "initial_replicas", _whole(scaling, "min_replicas", _whole(deployment, "num_replicas", 1)))


def needs_of(config: str | None) -> ServeNeeds:
    """Read the text of a Serve config."""
    documents = yamlfile.parse(config or "", "the Serve config")
    if not documents:
        return ServeNeeds()
    applications = _mappings(documents[0], "applications")
    deployments = [each for application in applications for each in _mappings(application, "deployments")]
    options = [_mapping(deployment, "ray_actor_options") for deployment in deployments]
    unlisted = sum(not application.get("deployments") for application in applications)
    return ServeNeeds(
        port=_whole(_mapping(documents[0], "http_options"), "port", SERVE_PORT),
        cpus=max([1, *(_whole(each, "num_cpus", 1) for each in options)]),
        gpus=max([0, *(_whole(each, "num_gpus", 0) for each in options)]),
        memory_bytes=max([0, *(_whole(each, "memory", 0) for each in options)]),
        most_replicas=sum(map(_most_replicas, deployments)) + unlisted,
        first_replicas=sum(map(_first_replicas, deployments)) + unlisted,
    )
