"""Choose the worker groups on which all that an app asks of Ray finds a place."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from buildkit.results import Demand

_DEVICES = {"GPU": "nvidia.com/gpu", "TPU": "google.com/tpu", "neuron_cores": "aws.amazon.com/neuroncore"}
"""Kubernetes' name for each device that KubeRay tells Ray of."""
_ON_THE_HEAD = "node:__internal_head__"
_ROOM_TO_GROW = 4


@dataclass(frozen=True)
class Workers:
    """One worker group. The default is a small one."""

    cpus: int = 1
    memory_bytes: int = 0
    """The most that one task or actor reserves."""
    others: Mapping[str, int] = field(default_factory=dict, hash=False)
    """Its devices and custom resources, by Ray's names."""
    most: int = _ROOM_TO_GROW

    @property
    def requests(self) -> dict[str, str]:
        """Ray keeps a part of a Pod's memory for the object store."""
        gibibytes = max(2 * self.cpus, math.ceil(1.5 * self.memory_bytes / 2**30) + 1)
        return {"cpu": str(self.cpus), "memory": f"{gibibytes}Gi"}

    @property
    def limits(self) -> dict[str, str]:
        return self.requests | {_DEVICES[name]: str(count) for name, count in self.others.items() if name in _DEVICES}

    @property
    def custom(self) -> dict[str, int]:
        """The resources that `ray start` must be told of."""
        return {name: count for name, count in self.others.items() if name not in _DEVICES}


def _others(bundle: Mapping[str, float]) -> tuple[str, ...]:
    """Every node has the resources that are left out here."""
    common = ("CPU", "memory", "object_store_memory")
    return tuple(sorted(name for name in bundle if name not in common and not name.startswith("node:")))


def _largest(bundles: Iterable[Mapping[str, float]], name: str) -> int:
    return math.ceil(max(bundle.get(name, 0) for bundle in bundles))


def groups_for(demands: Sequence[Demand]) -> list[Workers]:
    """Return a group for each set of devices and custom resources, so that work which needs no GPU occupies none.

    A worker holds the largest bundle of its group, and the group may grow to one worker for each bundle.
    """
    wanted = [(bundle, demand.most) for demand in demands for bundle in demand.bundles if _ON_THE_HEAD not in bundle]
    groups = []
    for names in sorted({_others(bundle) for bundle, _ in wanted}):
        bundles, counts = zip(*(each for each in wanted if _others(each[0]) == names), strict=True)
        others = {name: _largest(bundles, name) for name in names}
        cpus, most = max(1, _largest(bundles, "CPU")), max(_ROOM_TO_GROW, sum(counts))
        groups.append(Workers(cpus, _largest(bundles, "memory"), others, most))
    return groups or [Workers()]


def with_small_workers(groups: Sequence[Workers]) -> list[Workers]:
    """Put a small group first, for a cluster that has no work yet."""
    small = [group for group in groups if group.limits == Workers().limits and not group.others]
    return [*(small or [Workers()]), *(group for group in groups if group not in small)]


def head_cpus(demands: Sequence[Demand]) -> int:
    """The head offers CPUs only to work that asks to run there."""
    on_head = ((bundle, demand.most) for demand in demands for bundle in demand.bundles if _ON_THE_HEAD in bundle)
    return math.ceil(sum(bundle.get("CPU", 0) * count for bundle, count in on_head))
