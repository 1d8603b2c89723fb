"""Values of KubeRay's `ray-cluster` chart, read as the chart reads them: into the spec of a RayCluster."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from buildkit.kuberay.check.findings import Finding, failure
from buildkit.kuberay.manifests import dig, embedded, entries, is_true, items, mappings, text
from buildkit.util.yamlfile import Map, Seq, Text, line_of

_CHART = "ray-cluster"
_DEFAULT_REPOSITORY = "rayproject/ray"
_IMAGE_KEYS = {"repository", "tag", "pullPolicy"}
_WORKER = {"groupName": "workergroup", "replicas": "1", "minReplicas": "1", "maxReplicas": "5"}
# The chart's own values hold this group, switched off.
_SMALL_GROUP = {"disabled": "true", "replicas": "0", "minReplicas": "0", "maxReplicas": "5"}
_CLUSTER_KEYS = ("rayVersion", "enableInTreeAutoscaling", "autoscalerOptions")
_POD_KEYS = (
    *("initContainers", "nodeSelector", "affinity", "restartPolicy", "volumes"),
    *("serviceAccountName", "priorityClassName", "runtimeClassName"),
)
_NO_AUTH_OPTIONS = "Remove it, and give the token through common.containerEnv, or write a RayCluster."
_NO_PROBES = "Write a RayCluster to set probes."
_IGNORED_AT_THE_TOP = {"authOptions": _NO_AUTH_OPTIONS, **dict.fromkeys(_CLUSTER_KEYS, "Move it under head.")}
_IGNORED_IN_THE_IMAGE = {
    "registry": "Move it into image.repository.",
    "digest": "Remove it, so that `pin` writes the digest into image.tag.",
}
_HARMFUL_IF_IGNORED = ("authOptions", "registry", "digest")
"""Without these the head is open, or another image runs."""
_NAME_THE_CHART = "If these are values of your own chart, name that chart under `deploy`, or check what Helm renders."
_IGNORED_IN_A_GROUP = {
    "authOptions": _NO_AUTH_OPTIONS,
    "env": "Name it containerEnv.",
    "livenessProbe": _NO_PROBES,
    "readinessProbe": _NO_PROBES,
}


def at(near: Any, value: Any) -> Any:
    """A value that the chart makes, as if it stood at the line of `near`."""
    made: Map | Seq | Text
    if value is None or isinstance(value, Map | Seq | Text):
        return value
    if isinstance(value, dict):
        made = Map({key: at(near, each) for key, each in value.items() if each is not None})
    elif isinstance(value, list):
        made = Seq(at(near, each) for each in value)
    else:
        made = Text(value)
    made.line = line_of(near)
    return made


def are_values(document: Any) -> bool:
    """Whether a document sets anything that is peculiar to the chart."""
    if dig(document, "kind"):
        return False
    has_groups = any(entries(document, key) for key in ("head", "worker", "additionalWorkerGroups"))
    has_the_charts_keys = entries(document, "image").keys() <= _IMAGE_KEYS
    has_tag = dig(document, "image", "tag") not in (None, "")
    return has_groups or bool(items(document, "common", "containerEnv")) or (has_tag and has_the_charts_keys)


@dataclass(frozen=True)
class Release:
    """A chart with values inside another document: a resource of Flux or Argo CD, or the values of a parent chart."""

    node: Any
    chart: str
    values: Any
    obstacle: str | None = None
    """Why these values are not all that decides the release."""

    @property
    def is_kuberays(self) -> bool:
        return self.chart.rstrip("/").rpartition("/")[2] == _CHART

    @property
    def unread(self) -> str | None:
        """Why what it deploys cannot be told from the document."""
        return self.obstacle if self.is_kuberays else f"the chart {self.chart} is not at hand"


def _obstacle(settings: Any, keys: tuple[str, ...]) -> str | None:
    return next((f"it also has {key}" for key in keys if dig(settings, key)), None)


def releases(document: Any) -> Iterator[Release]:
    """The releases in a document."""
    if own := entries(document, _CHART):
        yield Release(own, _CHART, own)
    for node in mappings(document):
        if text(node, "kind") == "HelmRelease" and (spec := entries(node, "spec")):
            chart = text(spec, "chart", "spec", "chart") or text(spec, "chartRef", "name") or "that it names"
            yield Release(node, chart, dig(spec, "values"), _obstacle(spec, ("valuesFrom", "postRenderers")))
        elif "repoURL" in node and (text(node, "chart") or "helm" in node):
            helm, chart = dig(node, "helm"), text(node, "chart") or text(node, "path") or "that it names"
            own = dig(helm, "valuesObject") or embedded(text(helm, "values"))
            obstacle = _obstacle(helm, ("valueFiles", "parameters", "fileParameters"))
            if own is None and dig(helm, "values"):
                obstacle = "its values are not YAML within the limits"
            yield Release(node, chart, own, obstacle)


def _image(values: Any, group: Any) -> Any:
    """A group's own `image` takes nothing from the top one. None is the chart's default tag."""
    if own := dig(group, "image"):
        tag = text(own, "tag")
        return at(tag or own, f"{text(own, 'repository') or ''}:{tag or ''}")
    tag = text(values, "image", "tag")
    return at(tag, f"{text(values, 'image', 'repository') or _DEFAULT_REPOSITORY}:{tag}") if tag else None


def _group(values: Any, group: Any, container_name: str, *, has_defaults: bool) -> dict[str, Any]:
    container = {
        "name": container_name,
        "image": _image(values, group),
        "env": items(values, "common", "containerEnv") + items(group, "containerEnv"),
        **{
            key: dig(group, key)
            for key in ("command", "args", "envFrom", "resources", "securityContext", "volumeMounts")
        },
    }
    if has_defaults and "volumeMounts" not in entries(group):
        container["volumeMounts"] = [{"name": "log-volume", "mountPath": "/tmp/ray"}]
    pod = {key: dig(group, key) for key in _POD_KEYS}
    return {
        "rayStartParams": {**entries(group, "rayStartParams"), **entries(group, "initArgs")},
        "template": {
            "metadata": {"annotations": dig(group, "annotations")},
            "spec": pod | {"containers": [container, *items(group, "sidecarContainers")]},
        },
    }


def _workers(values: Any) -> Iterator[Any]:
    listed = [(dig(values, "worker"), _WORKER)]
    for name, group in entries(values, "additionalWorkerGroups").items():
        if group is not None:
            defaults = _SMALL_GROUP if name == "smallGroup" else {}
            listed.append((at(group, {**entries(group), "groupName": name}), defaults))
    for own, defaults in listed:
        group = at(own or values, defaults | entries(own))
        if not is_true(group, "disabled"):
            settings = {key: dig(group, key) for key in _WORKER}
            if settings["maxReplicas"] == "0":  # to the chart's `default`, zero is not set
                del settings["maxReplicas"]
            yield at(group, settings | _group(values, group, "ray-worker", has_defaults=bool(defaults)))


def as_spec(values: Any) -> Any:
    """The chart has a head and the group `worker`, whether or not the values mention them."""
    head = dig(values, "head")
    spec = {
        **{key: dig(head, key) for key in _CLUSTER_KEYS},
        "headGroupSpec": at(head or values, _group(values, head, "ray-head", has_defaults=True)),
        "workerGroupSpecs": list(_workers(values)),
    }
    if is_true(values, "gcsFaultTolerance", "enabled"):
        spec["gcsFaultToleranceOptions"] = dig(values, "gcsFaultTolerance")
    return at(values, spec)


def _groups_by_path(values: Any) -> dict[str, Any]:
    more = {f"additionalWorkerGroups.{name}": each for name, each in entries(values, "additionalWorkerGroups").items()}
    return {"head": dig(values, "head"), "worker": dig(values, "worker")} | more


def malformed_images(values: Any) -> Iterator[Finding]:
    """The chart joins an image's repository and tag, whatever they hold."""
    for path, owner in {"": values, **{f"{path}.": group for path, group in _groups_by_path(values).items()}}.items():
        image, remedy = dig(owner, "image"), 'Write it like this:  image: {repository: HOST/NAME, tag: "1.0"}'
        if image and not isinstance(image, dict):
            yield failure(image, "image-absent", f"{path}image must be a mapping", remedy)
        for key in ("repository", "tag"):
            if isinstance(dig(image, key), dict | list):
                yield failure(image[key], "image-absent", f"{path}image.{key} must be text", remedy)


def ignored(values: Any) -> Iterator[Finding]:
    """Keys that look as if they did something."""
    more, groups = entries(values, "additionalWorkerGroups"), _groups_by_path(values)
    places = [("", values, _IGNORED_AT_THE_TOP), ("image.", dig(values, "image"), _IGNORED_IN_THE_IMAGE)]
    places += [(f"{path}.", group, _IGNORED_IN_A_GROUP) for path, group in groups.items()]
    for path, mapping, remedies in places:
        for key in entries(mapping):
            if key in remedies:
                detail = f"the ray-cluster chart, up to 1.7.0, does not read {path}{key}"
                if key in _HARMFUL_IF_IGNORED and mapping[key]:
                    yield failure(key, "values-ignored", detail, f"{remedies[key]} {_NAME_THE_CHART}")
                else:
                    yield Finding(line_of(key), "values-ignored", "warned", detail, remedies[key])
    if (small := entries(more, "smallGroup")) and "disabled" not in small:
        detail = "the chart's own values disable smallGroup, so it makes no such group"
        yield Finding(line_of(more, ["smallGroup"]), "values-ignored", "warned", detail, "Add disabled: false.")
