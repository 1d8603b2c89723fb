"""The checks of a Ray image, and the order in which they run.

The native architecture leads: it is the head, and its timed probes run before the other joins it as a
worker. While that slow worker is tested, the native one goes on to its autoscaler. An image without
a native architecture leads under emulation. The checks of the image's own contents, in smoke/app/, come last.
"""

import math
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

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
from buildkit.results import Check, Result, failures
from buildkit.runtime.kubernetes.helper_images import HelperImages
from buildkit.runtime.lab import Lab, LoadedImage
from buildkit.runtime.nodes import Cluster
from buildkit.util import tasks
from buildkit.util.progress import Doing

# With less, the autoscaler's dozen nodes wait until the first cluster is gone.
_MEMORY_TO_OVERLAP = 12e9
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


def full_checks() -> list[Check[Any]]:
    """Those that level full adds."""
    return [*_FULL, *autoscaler_checks.CHECKS]


class _Run:
    """One architecture's checks, and their results so far."""

    def __init__(self, lab: Lab, loaded: LoadedImage, level: str, doing: Doing) -> None:
        self.loaded = loaded
        self.full = level == "full"
        self.gpu = gpu_checks.Subject(lab, loaded)
        self.shell = Shell.open(lab, loaded, "shell")
        self.healthy = False
        self.obstacle: str | None = None
        self.member: ClusterMember | None = None
        self.results: dict[str, Result] = {}
        self._scaling: list[Result] = []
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

    def start(self, cluster: Cluster) -> None:
        self.member = ClusterMember(self.loaded, cluster, cluster.start(self.loaded, restricted=self.loaded.emulated))

    def await_start(self) -> bool:
        return self.do([node_checks.node_start], self.member)

    def probes(self) -> bool:
        return all(self.do([check], self.member) for check in node_checks.PROBES)

    def work(self) -> bool:
        done = self.do([node_checks.task], self.member) and self.do(node_checks.TASKS[1:], self.member)
        done = done and all(tasks.together(*self.calls(node_checks.FULL if self.full else ())))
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
        """This may be asked again later, but a failure stands."""
        check = node_checks.node_stays_up
        if self.member and self.member.started and check.name not in {r.check for r in failures(self.results.values())}:
            self.do([check], self.member)

    def scale(self, lab: Lab, helpers: HelperImages) -> None:
        """The autoscaler's checks, unless they have run."""
        if self.full and not self._scaling:
            with self._doing(f"{self.loaded.scanned.arch} autoscaler"):
                sound = not failures(self.results.values())
                self._scaling = autoscaler_checks.run(lab, self.loaded, helpers, sound=sound)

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
        planned = [*STANDARD_OF_RAY, *(_FULL if self.full else ())]
        return [self.results.get(check.name) or self.not_run(check) for check in planned] + self._scaling


def _lead(run: _Run, cluster: Cluster, head_known: threading.Event, *, tested: bool) -> None:
    try:
        has_head = all([run.prepare(), run.commands()])
        if has_head:
            run.start(cluster)
            has_head = run.await_start()
        run.healthy = has_head and run.probes()
        if run.healthy and tested:
            run.do(extra_checks.ALONE, run.member)
    finally:
        head_known.set()
    if has_head and tested:
        tasks.together(run.extras_and_gpus, run.init_containers, *([run.work] if run.healthy else []))


def _follow(run: _Run, lead: _Run, cluster: Cluster, head_known: threading.Event) -> None:
    def in_cluster() -> bool:
        tasks.poll(head_known.is_set, math.inf, 0.1)
        if not lead.healthy:
            run.obstacle = f"not run, because the head to join, on {lead.loaded.scanned.arch}, failed"
            return False
        run.start(cluster)
        return all(tasks.together(lambda: run.await_start() and run.probes() and run.work(), run.init_containers))

    if run.prepare():
        tasks.together(in_cluster, lambda: run.commands() and run.extras_and_gpus())


def run(
    lab: Lab,
    all_loaded: Sequence[LoadedImage],
    tested: set[str],
    level: str,
    helpers: HelperImages,
    doing: Doing,
) -> list[Result]:
    """Results for the architectures in `tested`. A native one beyond those only lends its head."""
    runs = [_Run(lab, loaded, level, doing) for loaded in sorted(all_loaded, key=lambda loaded: loaded.emulated)]
    lead, head_known = runs[0], threading.Event()
    judged = [each for each in runs if each.loaded.scanned.arch in tested]
    cluster = Cluster(lab, patient=any(loaded.emulated for loaded in all_loaded))

    def lead_and_scale() -> None:
        _lead(lead, cluster, head_known, tested=lead in judged)
        if lead in judged and runs[1:] and lab.engine.info.memory >= _MEMORY_TO_OVERLAP:
            lead.stays_up()
            lead.scale(lab, helpers)

    tasks.together(lead_and_scale, *(partial(_follow, guest, lead, cluster, head_known) for guest in runs[1:]))
    for each in judged:
        each.stays_up()
    if not any(failures(each.results.values()) for each in judged):
        lab.clear()
    for each in judged:
        each.scale(lab, helpers)
    results = [result for each in judged for result in each.report()]
    if not failures(results):
        lab.clear()
    for each in judged:
        if each.has_stopped:
            source = each.loaded.scanned.source
            results += map(each.not_run, app_suite.checks_for(source.expected, source.planned).all)
    sound = {each.loaded.scanned.arch for each in judged if not each.has_stopped}
    return results + app_suite.run(lab, all_loaded, sound, doing)
