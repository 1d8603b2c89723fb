"""The smallest cluster that runs an application on one architecture. It starts when a check first needs it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from buildkit.kuberay import pods
from buildkit.matrix.plan import environment
from buildkit.results import Rejected
from buildkit.runtime import forks
from buildkit.runtime.lab import Lab, LoadedImage
from buildkit.runtime.nodes import NO_IDLE_WORKERS, Cluster, RayNode
from buildkit.runtime.places import Container

CPUS = 4
"""The CPUs that Ray is told of. Ray Data needs several, and they need not be real."""
ROOM = ("--memory=8000000000", "--object-store-memory=400000000")


@dataclass
class AppCluster:
    """One node, and for an emulated one the `native` image's head. It is given `nodes` that run already, or none."""

    lab: Lab
    loaded: LoadedImage
    native: LoadedImage | None = None
    nodes: list[RayNode] = field(default_factory=list)
    _awaited: list[RayNode] = field(default_factory=list)
    _problem: Rejected | None = None
    _creating: threading.Lock = field(default_factory=threading.Lock)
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

    @property
    def warm_container(self) -> Container:
        """The container of a node with forks. It can be used before Ray has started there."""
        self._create()
        return self.nodes[-1].container

    @property
    def takes_submissions(self) -> bool:
        """An emulated head cannot take a job. With forks none is submitted either, which spares Ray's supervisor."""
        return not (self.head.loaded.emulated or self.loaded.forks)

    def drive(self, function: str, timeout: float, **arguments: Any) -> Any:
        """Call a function of payloads/ on the head."""
        head = self.head
        try:
            return head.call(function, self.loaded.patience(timeout), **arguments)
        except Rejected:
            self.node.container.require_running()
            raise

    @contextmanager
    def workers_for(self, library: str) -> Iterator[None]:
        """Tell nodes with forks what the block's workers are for. See `forks.workers_for`."""
        self._start()
        with forks.workers_for([node.container for node in self.nodes if node.loaded.forks], library):
            yield

    def _start(self) -> None:
        with self._starting:
            try:
                self._create()
                while self._awaited:
                    self._await(self._awaited.pop(0))
            except Rejected as rejection:
                self._problem = rejection
                self._awaited.clear()
        if self._problem:
            raise self._problem

    def _create(self) -> None:
        with self._creating:
            if self.nodes:
                return
            loaded, cluster = self.loaded, Cluster(self.lab, patient=self.loaded.emulated)
            env = NO_IDLE_WORKERS | environment.resolve(loaded.scanned.source.expected.test)
            if loaded.emulated and self.native:
                self.nodes.append(cluster.lend_head(self.native, loaded, env, dashboard=False))
                if not loaded.forks:  # Only a node with forks waits to be told that its head has started.
                    self._await(self.nodes[0])
            env |= forks.NO_AGENT if loaded.forks else {}
            self.nodes.append(cluster.start(loaded, cpus=CPUS, flags=ROOM, env=env))
            self._awaited = self.nodes.copy() if loaded.forks else self.nodes[-1:]

    def _await(self, node: RayNode) -> None:
        is_ready = node.wait_until_started()
        if is_ready and not (node.loaded.forks and node.loaded.emulated):
            if not node.is_head:
                node.wait_for_agent(self.nodes[0])
            is_ready = node.probe(pods.RAYLET_PROBE, node.loaded.patience(60)) is not None
        if not is_ready:
            raise Rejected(f"the application's node never became ready: {node.container.cause()}", timed_out=True)
