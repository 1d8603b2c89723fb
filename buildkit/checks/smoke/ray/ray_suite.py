"""The checks of a Ray image, and the order in which they run.

The native architecture is a head, with KubeRay's exact commands. An emulated one is a worker in a cluster of its own,
whose head the native image lends. It is first tested with forks, and again without them if that fails. The checks of
the image's own contents, in smoke/app/, come last, and under emulation they use the same cluster.
"""

import math
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from buildkit.checks.smoke import architectures
from buildkit.checks.smoke.app import app_suite
from buildkit.checks.smoke.ray import (
    autoscaler_checks,
    extra_checks,
    gpu_checks,
    init_checks,
    node_checks,
    shell_checks,
)
from buildkit.checks.smoke.ray.node_checks import ClusterMember
from buildkit.checks.smoke.ray.shell_checks import Shell
from buildkit.matrix.plan import environment
from buildkit.results import Check, Rejected, Result, failures
from buildkit.runtime import app_cluster
from buildkit.runtime.kubernetes.helper_images import HelperImages
from buildkit.runtime.lab import Lab, LoadedImage
from buildkit.runtime.nodes import Cluster, RayNode
from buildkit.util import tasks
from buildkit.util.progress import Doing

# With less, the autoscaler's dozen nodes wait until the first cluster is gone.
_MEMORY_TO_OVERLAP = 12e9
_AFFECTS_RAY = re.compile(r"RAY_|PYTHON|LD_|PATH$")
_OF_EXTRAS = (extra_checks.extras_import, extra_checks.extras_untested)
_FULL = (*node_checks.FULL, extra_checks.extras_emulated)
STANDARD_OF_RAY: Sequence[Check[Any]] = (
    *shell_checks.PREREQUISITES,
    shell_checks.default_extra,
    shell_checks.cli_commands,
    *_OF_EXTRAS,
    *gpu_checks.CHECKS,
    node_checks.node_start,
    *node_checks.PROBES,
    *node_checks.TASKS,
    *extra_checks.NATIVE,
    *init_checks.INIT,
    node_checks.node_stays_up,
)
"""The checks of level standard that judge Ray and its base, and not what a team adds."""
AFTER_REPLACING_VENDORED: Sequence[Check[Any]] = (node_checks.runtime_env,)
"""Ray's agent for a runtime_env runs on its vendored packages, so once they are replaced this is of level standard."""


def full_checks() -> list[Check[Any]]:
    """Those that level full adds."""
    return [*_FULL, *autoscaler_checks.CHECKS]


def _beyond_standard(loaded: LoadedImage, *, is_full: bool) -> Sequence[Check[Any]]:
    """The checks of a running node that only some levels or images get."""
    if is_full:
        return node_checks.FULL
    return AFTER_REPLACING_VENDORED if "io.ray-buildkit.vendored" in loaded.scanned.labels else ()


def _planned(loaded: LoadedImage, *, is_full: bool) -> list[Check[Any]]:
    return [*STANDARD_OF_RAY, *(_FULL if is_full else _beyond_standard(loaded, is_full=False))]


class _Run:
    """One architecture's checks, and their results so far."""

    def __init__(self, lab: Lab, loaded: LoadedImage, level: str, doing: Doing) -> None:
        self.lab = lab
        self.loaded = loaded
        self.full = level == "full"
        self.gpu = gpu_checks.Subject(lab, loaded)
        self.shell = Shell.open(lab, loaded, "shell")
        self.nodes_for_app: list[RayNode] = []
        self.obstacle: str | None = None
        self.member: ClusterMember | None = None
        self.results: dict[str, Result] = {}
        self._doing = doing

    def do(self, checks: Sequence[Check[Any]], on: object) -> bool:
        """Run checks in turn; True if none failed."""
        for check in checks:
            with self._doing(f"{self.loaded.scanned.arch} {check.name}"):
                self.results[check.name] = check.run(on, self.loaded.target, self.loaded.mode)
        return not failures(self.results[check.name] for check in checks)

    def prepare(self) -> bool:
        return all([self.do(shell_checks.PREREQUISITES, self.shell), self._with_ray(shell_checks.default_extra)])

    def commands(self) -> bool:
        return self._with_ray(shell_checks.cli_commands)

    def _with_ray(self, check: Check[Shell]) -> bool:
        """Without Ray on PATH this check would fail too, and name the wrong cause."""
        return self.results[shell_checks.path_exec.name].status == "passed" and self.do([check], self.shell)

    def extras_and_gpus(self) -> bool:
        return all([self.do(_OF_EXTRAS, self.shell), self.do(gpu_checks.CHECKS, self.gpu)])

    def await_start(self) -> bool:
        return self.do([node_checks.node_start], self.member)

    def probes(self) -> bool:
        return all(self.do([check], self.member) for check in node_checks.PROBES)

    def work(self) -> bool:
        done = self.do([node_checks.task], self.member) and self.do(node_checks.TASKS[1:], self.member)
        done = done and all(tasks.together(*self.calls(_beyond_standard(self.loaded, is_full=self.full))))
        # Last, since whoever starts Serve decides where its proxies run, and level full needs one on each node.
        extras = (check for check in extra_checks.NATIVE if check.name not in self.results)
        last = [*extras, *([extra_checks.extras_emulated] if self.full else [])]
        return done and self.do(last, self.member)

    def init_containers(self) -> bool:
        """Under emulation they share a process, so they take turns to ask for its answer."""
        if self.loaded.emulated:
            return self.do(init_checks.INIT, self.member)
        return all(tasks.together(*self.calls(init_checks.INIT)))

    def stays_up(self) -> None:
        if self.member and self.member.started:
            self.do([node_checks.node_stays_up], self.member)

    def calls(self, checks: Sequence[Check[ClusterMember]]) -> list[Callable[[], bool]]:
        """A call for each check, to run side by side."""
        return [partial(self.do, [check], self.member) for check in checks]

    @property
    def has_stopped(self) -> bool:
        return bool(failures(self.results.values()) or self.obstacle)

    def not_run(self, check: Check[Any]) -> Result:
        """The result of a check that this architecture did not get to."""
        if broken := failures(self.results.values()):
            return check.blocked(broken[0])
        return check.skip(self.loaded.target, self.loaded.mode, self.obstacle or "not run")

    def report(self) -> list[Result]:
        """Every check of Ray at this level, in a fixed order; one that did not run says why."""
        planned = _planned(self.loaded, is_full=self.full)
        return [self.results.get(check.name) or self.not_run(check) for check in planned]


def _as_native_head(run: _Run, *, patient: bool) -> None:
    if not all([run.prepare(), run.commands()]):
        return
    cluster = Cluster(run.lab, patient=patient)
    run.member = ClusterMember(run.loaded, cluster, cluster.start(run.loaded))
    if run.await_start():
        if is_healthy := run.probes():
            run.do(extra_checks.ALONE, run.member)
        tasks.together(run.extras_and_gpus, run.init_containers, *([run.work] if is_healthy else []))
    run.stays_up()


def _has_started(head: RayNode) -> bool:
    try:
        return head.wait_until_started()
    except Rejected:
        return False


def _emulated(run: _Run, native: LoadedImage | None, *, forks: bool) -> None:
    """A node with forks is made fit for the app too, unless the app's test variables could sway Ray's checks."""
    loaded, cluster = replace(run.loaded, forks=forks), Cluster(run.lab, patient=True)
    env = environment.resolve(loaded.scanned.source.expected.test)
    is_shared = forks and not run.full and not any(map(_AFFECTS_RAY.match, env))
    env = env if is_shared else {}
    head = cluster.lend_head(native, loaded, env, dashboard=run.full) if native else None

    def start() -> RayNode:
        node = cluster.start(
            loaded, restricted=True, cpus=app_cluster.CPUS if is_shared else 1, flags=app_cluster.ROOM, env=env
        )
        run.member = ClusterMember(loaded, cluster, node)
        return node

    def in_cluster() -> bool:
        if head and not _has_started(head):
            run.obstacle = f"not run, because the head to join, on {head.loaded.scanned.arch}, failed"
            return False
        if not forks:
            start()
        if head:
            return all(tasks.together(lambda: run.await_start() and run.probes() and run.work(), run.init_containers))
        return run.await_start() and all(tasks.together(lambda: run.probes() and run.work(), run.init_containers))

    if not run.prepare():
        return
    if forks:
        node = start()
        run.shell = Shell(loaded, node.container, run.lab.logs)
        run.nodes_for_app = [*([head] if head else []), node] if is_shared else []
    tasks.together(in_cluster, lambda: run.commands() and run.extras_and_gpus())
    run.stays_up()


def _checks_of_ray(lab: Lab, loaded: LoadedImage, all_loaded: Sequence[LoadedImage], level: str, doing: Doing) -> _Run:
    run, native = _Run(lab, loaded, level, doing), architectures.native_of(all_loaded)
    if not loaded.emulated:
        _as_native_head(run, patient=len(all_loaded) > 1)
        return run
    _emulated(run, native, forks=loaded.may_fork)
    if loaded.may_fork and run.has_stopped and run.member:
        architectures.end_forks(lab, run.report())
        run = _Run(lab, loaded, level, doing)
        _emulated(run, native, forks=False)
    return run


def run(
    lab: Lab,
    all_loaded: Sequence[LoadedImage],
    tested: set[str],
    level: str,
    helpers: HelperImages,
    doing: Doing,
    note: Callable[[str], None],
) -> list[Result]:
    """Results for the architectures in `tested`. A native one beyond those only lends its head."""
    chosen = [loaded for loaded in all_loaded if loaded.scanned.arch in tested]
    source, is_full = chosen[0].scanned.source, level == "full"
    of_app = app_suite.checks_for(source.expected, source.planned).all
    has_room = threading.Event()
    if lab.engine.info.memory >= _MEMORY_TO_OVERLAP or not any(loaded.emulated for loaded in chosen):
        has_room.set()

    def test(own: Lab, loaded: LoadedImage) -> list[Result]:
        try:
            done = _checks_of_ray(own, loaded, all_loaded, level, doing)
        finally:
            if loaded.emulated:
                has_room.set()
        results = done.report()
        if not (done.has_stopped or done.nodes_for_app):
            own.clear()
        if is_full:
            tasks.poll(lambda: done.has_stopped or has_room.is_set(), math.inf)
            with doing(f"{loaded.scanned.arch} autoscaler"):
                results += autoscaler_checks.run(own, loaded, helpers, sound=not done.has_stopped)
        if done.has_stopped:
            return results + list(map(done.not_run, of_app))
        native = architectures.native_of(all_loaded)
        return results + app_suite.run_one(own, loaded, native, doing, nodes=done.nodes_for_app)

    checks = [*_planned(chosen[0], is_full=is_full), *(autoscaler_checks.CHECKS if is_full else ()), *of_app]
    return architectures.side_by_side(lab, chosen, test, checks, note)
