"""The smallest cluster that runs an application on one architecture. It starts when a check first needs it."""

import threading
from dataclasses import dataclass, field
from typing import Any

from buildkit.kuberay import pods
from buildkit.matrix.plan import environment
from buildkit.results import Rejected
from buildkit.runtime import payload
from buildkit.runtime.lab import Lab, LoadedImage
from buildkit.runtime.nodes import NO_IDLE_WORKERS, Cluster, RayNode

CPUS = 4
"""The CPUs that Ray is told of. Ray Data needs several, and they need not be real."""
_ROOM = ("--memory=8000000000", "--object-store-memory=400000000")


@dataclass
class AppCluster:
    """One node. An emulated one gets a native head with no CPUs, because a head is very slow under QEMU."""

    lab: Lab
    loaded: LoadedImage
    native: LoadedImage | None = None
    nodes: list[RayNode] = field(default_factory=list)
    _problem: Rejected | None = None
    _starting: threading.Lock = field(default_factory=threading.Lock)

    @property
    def head(self) -> RayNode:
        self._start()
        return self.nodes[0]

    @property
    def node(self) -> RayNode:
        """The node that runs the application."""
        self._start()
        return self.nodes[-1]

    def drive(self, function: str, timeout: float, **arguments: Any) -> Any:
        """Call a function of payloads/ on the head."""
        head = self.head
        try:
            return payload.call(head.container, function, self.loaded.patience(timeout), **arguments)
        except Rejected:
            self.node.container.require_running()
            raise

    def _start(self) -> None:
        with self._starting:
            if self._problem is None and not self.nodes:
                try:
                    self._start_nodes()
                except Rejected as rejection:
                    self._problem = rejection
        if self._problem:
            raise self._problem

    def _start_nodes(self) -> None:
        cluster = Cluster(self.lab, patient=self.loaded.emulated)
        env = NO_IDLE_WORKERS | environment.resolve(self.loaded.scanned.source.expected.test)
        if self.loaded.emulated and self.native:
            self._add(cluster.start(self.native, cpus=0, env=env))
        self._add(cluster.start(self.loaded, cpus=CPUS, flags=_ROOM, env=env))

    def _add(self, node: RayNode) -> None:
        self.nodes.append(node)
        is_started = node.wait_until_started()
        if is_started and not node.is_head:
            node.wait_for_agent(self.nodes[0])
        if not is_started or node.probe(pods.RAYLET_PROBE, node.loaded.patience(60)) is None:
            raise Rejected(f"the application's node never became ready: {node.container.cause()}", timed_out=True)
