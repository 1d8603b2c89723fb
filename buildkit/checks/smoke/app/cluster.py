"""The smallest cluster that runs an application on one architecture. It starts when a check first needs it."""

import threading
from dataclasses import dataclass, field
from typing import Any

from buildkit.checks.smoke.ray.driver import ask
from buildkit.checks.smoke.ray.nodes import Cluster, Node
from buildkit.kuberay import pods
from buildkit.matrix.plan import environment
from buildkit.results import Rejected
from buildkit.runtime.lab import Lab, LoadedImage

CPUS = 4
"""The CPUs that Ray is told of. Ray Data needs several, and they need not be real."""
_ROOM = ("--memory=8000000000", "--object-store-memory=400000000")
_NO_IDLE_WORKERS = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}


@dataclass
class AppCluster:
    """One node. An emulated one gets a native head with no CPUs, because a head is very slow under QEMU."""

    lab: Lab
    loaded: LoadedImage
    native: LoadedImage | None = None
    nodes: list[Node] = field(default_factory=list)
    _problem: str | None = None
    _starting: threading.Lock = field(default_factory=threading.Lock)

    @property
    def head(self) -> Node:
        self._start()
        return self.nodes[0]

    @property
    def node(self) -> Node:
        """The node that runs the application."""
        self._start()
        return self.nodes[-1]

    def drive(self, action: str, given: Any, seconds: float) -> Any:
        """Call a function of payloads/driver/ on the head."""
        head = self.head
        try:
            return ask(head.container, "driver", action, given=given, timeout=self.loaded.patience(seconds))
        except Rejected:
            self.node.container.require_running()
            raise

    def _start(self) -> None:
        with self._starting:
            if self._problem is None and not self.nodes:
                try:
                    self._start_nodes()
                except Rejected as rejection:
                    self._problem = str(rejection)
        if self._problem:
            raise Rejected(self._problem)

    def _start_nodes(self) -> None:
        cluster = Cluster(self.lab, patient=self.loaded.emulated)
        env = _NO_IDLE_WORKERS | environment.resolve(self.loaded.scanned.source.expected.test)
        if self.loaded.emulated and self.native:
            self._add(cluster.start(self.native, cpus=0, env=env))
        self._add(cluster.start(self.loaded, cpus=CPUS, flags=_ROOM, env=env))

    def _add(self, node: Node) -> None:
        self.nodes.append(node)
        is_started = node.wait_until_started()
        if is_started and not node.is_head:
            node.wait_for_agent(self.nodes[0])
        if not is_started or node.probe(pods.RAYLET_PROBE, node.loaded.patience(60)) is None:
            raise Rejected(f"the application's node never became ready: {node.container.cause()}")
