"""Where the checks run: a new namespace, on a throwaway node or in the user's cluster."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from shutil import which

from buildkit.errors import BadInput, NotReady
from buildkit.results import Rejected
from buildkit.runtime.kubernetes.kubectl import Kubectl
from buildkit.runtime.kubernetes.node import KubernetesNode
from buildkit.runtime.kubernetes.operator import Charts
from buildkit.runtime.kubernetes.view import name_of
from buildkit.runtime.kubernetes.workloads import Workload, say_nothing
from buildkit.util import files
from buildkit.util.progress import Progress
from buildkit.util.redact import redact

_BELOW = {"RayCluster": (), "RayJob": ("rayclusters.ray.io", "jobs.batch"), "RayService": ("rayclusters.ray.io",)}
KINDS = tuple(_BELOW)
"""The resources that can be waited for."""


def _resource(kind: str) -> str:
    return f"{kind.lower()}s.ray.io"


@dataclass(frozen=True)
class Site:
    """A namespace that belongs to this run."""

    kubectl: Kubectl
    charts: Charts
    node: KubernetesNode | None
    """None in the user's cluster."""
    say: Callable[[str], None] = say_nothing
    """Tells the user what is being waited for."""

    @property
    def patience(self) -> float:
        """Seconds for a Pod to become ready. A real cluster may have to add a node, and to pull the image."""
        return 300 if self.node else 900

    @cached_property
    def _resources(self) -> list[str]:
        return self.kubectl.ray_resources()

    def knows(self, kind: str) -> bool:
        """Whether the operator has this kind of resource."""
        return _resource(kind) in self._resources

    def workload(self, kind: str, name: str, group: str | None = None) -> Workload:
        """One of `KINDS` that has been applied."""
        resources = (_resource(kind), *_BELOW[kind])
        return Workload(self.kubectl, kind, name, resources, self.node is None, group, self.say)

    def keep_logs(self, folder: Path) -> None:
        """Write down what is about to be removed."""
        texts = {"events": self.kubectl.call("get", "events").stdout}
        with suppress(Rejected):
            for pod in map(name_of, self.kubectl.get("pods")):
                logs = ("logs", pod, "--all-containers", "--prefix", "--ignore-errors", "--tail=2000")
                calls = (("describe", "pod", pod), (*logs, "--previous"), logs)
                texts[pod] = "\n".join(self.kubectl.call(*words).stdout for words in calls)
        if self.node:
            texts["node"] = self.node.logs()
        for name, text in texts.items():
            files.write_atomic(folder / f"{name}.log", redact(text))


def _new_namespace() -> str:
    return f"ray-buildkit-e2e-{secrets.token_hex(4)}"


def _make_namespace(kubectl: Kubectl, remedy: str) -> None:
    """It is not cut short, so that it cannot arrive after its own removal."""
    made = kubectl.call("create", "namespace", kubectl.namespace, timeout=30, interruptible=False)
    if made.code != 0:
        raise NotReady(f"cannot create a namespace: {made.stderr.strip()}", remedy)


def on_node(node: KubernetesNode, charts: Charts) -> Site:
    """A namespace that goes with the node."""
    kubectl = node.kubectl(_new_namespace())
    _make_namespace(kubectl, "Is the engine short of memory? Run `ray-buildkit doctor`.")
    return Site(kubectl, charts, node)


def reach(context: str, charts: Charts) -> Kubectl:
    """The user's programs, for a namespace that is not made yet. Their cluster must answer, and have an operator."""
    for program in ("kubectl", "helm") if charts.cluster else ("kubectl",):
        if not which(program):
            raise NotReady(f"--context needs {program}, which is not installed.", "Put it on PATH.")
    kubectl = Kubectl(["kubectl", f"--context={context}"], ["helm", f"--kube-context={context}"], _new_namespace())
    if context not in kubectl.call("config", "get-contexts", "--output=name").stdout.splitlines():
        raise BadInput(f"your kubeconfig has no context {context}.", "`kubectl config get-contexts` lists them.")
    try:
        resources = kubectl.ray_resources()
    except Rejected as error:
        raise NotReady(f"the cluster of {context} cannot be used: {error}", "Check that you are logged in.") from None
    if _resource("RayCluster") not in resources:
        raise BadInput(f"the cluster of {context} knows no RayCluster.", "Install KubeRay there, or drop --context.")
    return kubectl


@contextmanager
def in_context(context: str, charts: Charts, progress: Progress) -> Iterator[Site]:
    """A namespace in the user's cluster, which is removed however the block ends."""
    kubectl = reach(context, charts)
    name = kubectl.namespace
    removal = ("delete", "namespace", name, "--ignore-not-found")
    try:
        _make_namespace(kubectl, "Use a context that has that right.")
        progress.note(f"Testing in the namespace {name} of {context}.")
        yield Site(kubectl, charts, None)
    finally:
        asked = kubectl.call(*removal, "--wait=false", timeout=30, interruptible=False)
        if asked.code != 0:
            progress.warn(f"the namespace {name} may be left. Remove it with `kubectl delete namespace {name}`.")
    if asked.code == 0 and kubectl.call(*removal, timeout=180).code != 0:
        progress.warn(f"the cluster is still removing the namespace {name}.")
