"""The architectures of the nodes that a Pod may be scheduled on."""

import re
from collections.abc import Iterator
from typing import Any

from buildkit.kuberay.check.findings import Finding, failure
from buildkit.kuberay.manifests import dig, entries, items, placeholder
from buildkit.util import arch
from buildkit.util.arch import ARCHITECTURES

_ARCH_LABELS = ("kubernetes.io/arch", "beta.kubernetes.io/arch")
_OTHER_ARCHITECTURES = ("386", "arm", "ppc64le", "riscv64", "s390x")
_TYPE_LABELS = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
_AWS_FAMILY_LABELS = ("karpenter.k8s.aws/instance-family", "eks.amazonaws.com/instance-family")
_GOOGLE_FAMILY_LABEL = "cloud.google.com/machine-family"
_GOOGLE = {
    **dict.fromkeys(("t2a", "c4a", "n4a", "a4x"), "arm64"),
    **dict.fromkeys(("e2", "n1", "n2", "n2d", "n4", "n4d", "t2d", "c2", "c2d", "c3", "c3d", "c4", "c4d"), "amd64"),
    **dict.fromkeys(("m1", "m2", "m3", "m4", "h3", "z3", "a2", "a3", "a4", "g2", "g4"), "amd64"),
}
_EITHER = frozenset(ARCHITECTURES)


def _aws(family: str) -> str | None:
    """A g after the generation is Graviton, as in m7g and c7gn; gb is NVIDIA's Grace."""
    match = re.fullmatch(r"([a-z]{1,3})\d{1,2}([a-z]*)(-\w+)?", family)
    if not match or match[1] == "mac":
        return None
    return "arm64" if family == "a1" or match[2].startswith("g") or "-gb" in family else "amd64"


def _instance_type(name: str) -> str | None:
    if aws := re.fullmatch(r"([\w-]+)\.(?:nano|micro|small|medium|\d*x?large|metal(?:-\w+)?)", name):
        return _aws(aws[1])
    if azure := re.fullmatch(r"standard_[a-z]+\d+(?:-\d+)?([a-z]*)(_\w+)?", name.lower()):
        return "arm64" if "p" in azure[1] or "_gb" in (azure[2] or "") else "amd64"
    if google := re.fullmatch(r"(\w+)-(?:standard|high\w+|ultra\w+|mega\w+|custom|micro|small|medium)(?:-.+)?", name):
        return _GOOGLE.get(google[1])
    return None


def _implied(label: str, value: str) -> frozenset[str] | None:
    """What a node with this label is. None if the label does not tell."""
    if label in _ARCH_LABELS:
        return None if placeholder(value) else _EITHER & {value}
    found = None
    if label in _TYPE_LABELS:
        found = _instance_type(value)
    elif label in _AWS_FAMILY_LABELS:
        found = _aws(value)
    elif label == _GOOGLE_FAMILY_LABEL:
        found = _GOOGLE.get(value)
    return frozenset([found]) if found else None


def _terms(pod: Any) -> list[list[Any]]:
    required = dig(pod, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    return [items(term, "matchExpressions") for term in items(required, "nodeSelectorTerms")]


def _by_rule(rule: Any) -> frozenset[str] | None:
    label, values = str(dig(rule, "key")), [str(value) for value in items(rule, "values")]
    if dig(rule, "operator") == "NotIn" and label in _ARCH_LABELS:
        return _EITHER - set(values)
    implied = [_implied(label, value) for value in values]
    if dig(rule, "operator") == "In" and implied and None not in implied:
        return frozenset().union(*filter(None, implied))
    return None


def _all_of(limits: list[frozenset[str] | None]) -> frozenset[str] | None:
    told = [limit for limit in limits if limit is not None]
    return _EITHER.intersection(*told) if told else None


def _allowed(pod: Any) -> frozenset[str] | None:
    """A node must match the selector, and any one term of the required affinity. None if nothing is asked."""
    limits = [_implied(label, str(value)) for label, value in entries(pod, "nodeSelector").items()]
    by_term = [_all_of([_by_rule(rule) for rule in term]) for term in _terms(pod)]
    if any(limit is not None for limit in by_term):
        limits.append(frozenset().union(*(_EITHER if limit is None else limit for limit in by_term)))
    return _all_of(limits)


def architectures(pod: Any) -> frozenset[str]:
    """Empty if the Pod asks for none, or for none that exists."""
    return _allowed(pod) or frozenset()


def _named(pod: Any) -> list[Any]:
    """The architectures that the Pod asks for by name."""
    named = [value for label, value in entries(pod, "nodeSelector").items() if label in _ARCH_LABELS]
    for rule in (rule for term in _terms(pod) for rule in term):
        if dig(rule, "key") in _ARCH_LABELS and dig(rule, "operator") == "In":
            named += items(rule, "values")
    return named


def unschedulable(name: str, pod: Any) -> Iterator[Finding]:
    """A Pod that no node can match."""
    named = _named(pod)
    if _allowed(pod) != frozenset() or any(value in _OTHER_ARCHITECTURES for value in named):
        return
    for value in named:
        if value not in ARCHITECTURES:
            try:
                remedy = f"Write {arch.normalize(str(value))}."
            except ValueError:
                remedy = "Write amd64 or arm64."
            detail = f"{name} asks for {value}, but nodes are labelled amd64 or arm64, so it is never scheduled"
            yield failure(value or pod, "node-selector", detail, remedy)
            return
    detail = f"{name} is never scheduled: no architecture fits all of its node selector and affinity"
    yield failure(dig(pod, "nodeSelector") or pod, "node-selector", detail, "Make them agree on amd64 or arm64.")
