"""Which checks an image's own contents get, and the order in which they run.

They need nothing from the checks of Ray itself, so they can run alone when only the app's code has changed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from buildkit.checks.audit import ScannedImage
from buildkit.checks.smoke.app import jobs, models
from buildkit.checks.smoke.app.imports import import_paths, imports
from buildkit.checks.smoke.app.serving import app_serves
from buildkit.checks.smoke.ray import node_checks, shell_checks
from buildkit.checks.smoke.ray.shell_checks import Shell
from buildkit.matrix.model import Contents
from buildkit.matrix.plan import environment
from buildkit.matrix.plan.images import Image
from buildkit.results import Check, Result, Verdict, failures, skipped
from buildkit.runtime.app_cluster import AppCluster
from buildkit.runtime.lab import LIFETIME, Lab, LoadedImage
from buildkit.util import tasks
from buildkit.util.progress import Doing


def _runs_task(cluster: AppCluster) -> Verdict:
    answer = cluster.drive("cluster.task", 90, address=cluster.node.container.address)
    return node_checks.answered(cluster.loaded, answer["machine"], "a task")


task = Check(node_checks.task.name, node_checks.task.remedy, _runs_task, node_checks.task.version)
"""The one check of Ray that never stands from an earlier image, since a project's files can break Ray in many ways."""


def _adds_packages(image: Image) -> bool:
    return bool(image.application or image.contents.pip or image.contents.requirements)


@dataclass(frozen=True)
class AppChecks:
    """The checks of one image, by what they need."""

    of_files: Sequence[Check[ScannedImage]]
    in_shell: Sequence[Check[Shell]]
    in_cluster: Sequence[Check[AppCluster]]

    @property
    def all(self) -> list[Check[Any]]:
        return [*self.of_files, *self.in_shell, *self.in_cluster]


def checks_for(expected: Contents, planned: Image | None) -> AppChecks:
    """Return the checks of an image of the matrix, or with no `planned` image those of one from elsewhere."""
    listed = planned.application.jobs if planned and planned.application else {}
    return AppChecks(
        models.checks_for(expected),
        [
            *([imports] if planned and _adds_packages(planned) else []),
            *([jobs.resolve(listed)] if listed else []),
            *map(shell_checks.own, expected.checks),
        ],
        [app_serves, *(jobs.test_of(name, job.test) for name, job in listed.items() if job.test)],
    )


def settings_of(image: Image) -> dict[str, object]:
    """Return what the matrix sets for each check, by its name. With another setting, it has to run again."""
    contents, application = image.contents, image.application
    env = environment.as_setting(contents.test)
    config = application.config if application else None
    settings: dict[str, object] = {}
    for own in contents.checks:
        settings[f"own-{own.name}"] = own.model_dump(mode="json") | ({"env": env} if env else {})
    dependencies = sorted({*contents.pip, *(application.dependencies if application else ())})
    settings["imports"] = [dependencies, import_paths(config), sorted(contents.test.skip_imports), env]
    if application:
        requests = [request.model_dump(mode="json") for request in application.requests]
        settings["app-serves"] = config and [config, requests, env]
        entrypoints = {name: [job.entrypoint, bool(job.test)] for name, job in application.jobs.items()}
        settings["job-entrypoints"] = [entrypoints, sorted(contents.test.skip_imports), env]
        settings |= {f"job-test-{name}": [job.test, env] for name, job in application.jobs.items()}
    return settings


def _run_one(
    lab: Lab, loaded: LoadedImage, native: LoadedImage | None, doing: Doing, *, with_task: bool
) -> list[Result]:
    source = loaded.scanned.source
    checks = checks_for(source.expected, source.planned)

    def do(these: Sequence[Check[Any]], subject: object) -> list[Result]:
        results = []
        for check in these:
            with doing(f"{loaded.scanned.arch} {check.name}"):
                results.append(check.run(subject, loaded.target, loaded.mode))
        return results

    def in_shell() -> list[Result]:
        if not checks.in_shell:
            return []
        lifetime = LIFETIME + int(loaded.patience(sum(2 * own.timeout for own in source.expected.checks)))
        env = environment.resolve(source.expected.test)
        return do(checks.in_shell, Shell.open(lab, loaded, "app shell", env, lifetime))

    def in_cluster() -> list[Result]:
        cluster = AppCluster(lab, loaded, native)
        results = do([task] if with_task else [], cluster)
        if broken := failures(results):
            return results + [check.blocked(broken[0]) for check in checks.in_cluster]
        results += do(checks.in_cluster, cluster)
        if not failures(results):  # The logs of a failure are still to be read.
            lab.remove([node.container for node in cluster.nodes])
        return results

    parts = tasks.together(lambda: do(checks.of_files, loaded.scanned), in_shell, in_cluster)
    return [result for part in parts for result in part]


def run(
    lab: Lab,
    all_loaded: Sequence[LoadedImage],
    tested: set[str],
    doing: Doing,
    *,
    with_task: bool = False,
) -> list[Result]:
    """Test the architectures in `tested`. The native image lends a head to an emulated one that needs a cluster.

    The `task` is emulated only if the native architecture is not among them.
    """
    native = next((loaded for loaded in all_loaded if not loaded.emulated), None)
    chosen = [loaded for loaded in all_loaded if loaded.scanned.arch in tested]
    spared = [loaded for loaded in chosen if with_task and loaded.emulated and native in chosen]
    parts = tasks.each(
        lambda loaded: _run_one(lab, loaded, native, doing, with_task=with_task and loaded not in spared), chosen
    )
    why = "not run again under emulation, since only the app's code has changed and the native image runs this check"
    settled = replace(skipped(why), reason="settled before")
    parts.append([task.result(settled, loaded.target, "static") for loaded in spared])
    return [result for part in parts for result in part]
