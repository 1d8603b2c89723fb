"""Which checks an image's own contents get, and the order in which they run.

They need nothing from the checks of Ray itself, so they can run alone when only the app's code has changed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from buildkit.checks.audit import ScannedImage
from buildkit.checks.smoke import architectures
from buildkit.checks.smoke.app import jobs, models, suites
from buildkit.checks.smoke.app.imports import import_paths, imports
from buildkit.checks.smoke.app.serving import app_serves, names_application
from buildkit.checks.smoke.ray import conda_checks, node_checks, shell_checks
from buildkit.checks.smoke.ray.shell_checks import Shell
from buildkit.matrix.model import Contents
from buildkit.matrix.plan import environment
from buildkit.matrix.plan.images import Image
from buildkit.results import Check, Result, Verdict, could_not_run, failures, not_run, skipped
from buildkit.runtime.app_cluster import AppCluster
from buildkit.runtime.lab import LIFETIME, Lab, LoadedImage
from buildkit.runtime.nodes import RayNode
from buildkit.util import tasks
from buildkit.util.progress import Doing


def _runs_task(cluster: AppCluster) -> Verdict:
    answer = cluster.drive("cluster.task", 90, address=cluster.node.container.address)
    return node_checks.answered(cluster.loaded, answer["machine"], "a task")


task = Check(node_checks.task.name, node_checks.task.remedy, _runs_task, node_checks.task.version)
"""The one check of Ray that never stands from an earlier image, since a project's files can break Ray in many ways."""


def _adds_packages(image: Image) -> bool:
    return bool(image.application or image.contents.pip or image.contents.requirements or image.contents.conda)


@dataclass(frozen=True)
class AppChecks:
    """The checks of one image, by what they need."""

    of_files: Sequence[Check[ScannedImage]]
    of_imports: Sequence[Check[Shell]]
    in_shell: Sequence[Check[Shell]]
    """The team's own commands, which always run as fresh processes."""
    in_cluster: Sequence[Check[AppCluster]]
    suites: Sequence[Check[suites.Subject]]

    @property
    def all(self) -> list[Check[Any]]:
        return [*self.of_files, *self.of_imports, *self.in_shell, *self.in_cluster, *self.suites]


def checks_for(expected: Contents, planned: Image | None) -> AppChecks:
    """Return the checks of an image of the matrix, or with no `planned` image those of one from elsewhere."""
    listed = planned.application.jobs if planned and planned.application else {}
    return AppChecks(
        models.checks_for(expected),
        [*([imports] if planned and _adds_packages(planned) else []), *([jobs.resolve(listed)] if listed else [])],
        [
            *([conda_checks.activation] if planned and planned.uses_conda else []),
            *(shell_checks.own(each) for each in expected.checks if not suites.is_suite(each)),
        ],
        [app_serves, *(jobs.test_of(name, job.test) for name, job in listed.items() if job.test)],
        [suites.check_of(each) for each in expected.checks if suites.is_suite(each)],
    )


def settings_of(image: Image) -> dict[str, object]:
    """Return what the matrix sets for each check, by its name. With another setting, it has to run again."""
    contents, application = image.contents, image.application
    env = environment.as_setting(contents.test)
    config = application.config if application else None
    settings: dict[str, object] = {}
    for own in contents.checks:
        given = {"given": suites.beside_image(image, own)} if suites.is_suite(own) else {}
        settings[f"own-{own.name}"] = own.model_dump(mode="json") | ({"env": env} if env else {}) | given
    dependencies = sorted({*contents.pip, *(application.dependencies if application else ())})
    settings["imports"] = [dependencies, import_paths(config), sorted(contents.test.skip_imports), env]
    if application:
        requests = [request.model_dump(mode="json") for request in application.requests]
        settings["app-serves"] = config and [config, requests, env]
        entrypoints = {name: [job.entrypoint, bool(job.test)] for name, job in application.jobs.items()}
        settings["job-entrypoints"] = [entrypoints, sorted(contents.test.skip_imports), env]
        settings |= {f"job-test-{name}": [job.test, env] for name, job in application.jobs.items()}
    return settings


def _do(checks: Sequence[Check[Any]], subject: object, loaded: LoadedImage, doing: Doing) -> list[Result]:
    results = []
    for check in checks:
        with doing(f"{loaded.scanned.arch} {check.name}"):
            results.append(check.run(subject, loaded.target, loaded.mode))
    return results


def _with_ray(
    cluster: AppCluster, of_imports: Sequence[Check[Shell]], in_cluster: Sequence[Check[AppCluster]], doing: Doing
) -> list[Result]:
    """Run the checks that forks can speed up. With forks, the imports are tried where the warm interpreters are."""
    lab, loaded = cluster.lab, cluster.loaded

    def importing() -> list[Result]:
        if not of_imports:
            return []
        if loaded.forks:
            return _do(of_imports, Shell(loaded, cluster.warm_container, lab.logs), loaded, doing)
        env = environment.resolve(loaded.scanned.source.expected.test)
        return _do(of_imports, Shell.open(lab, loaded, "import shell", env), loaded, doing)

    def running() -> list[Result]:
        rest = [check for check in in_cluster if check is not task]
        results = _do([task] if task in in_cluster else [], cluster, loaded, doing)
        if broken := failures(results):
            return results + [check.blocked(broken[0]) for check in rest]
        return results + _do(rest, cluster, loaded, doing)

    results = [result for part in tasks.together(importing, running) for result in part]
    if not failures(results):  # The logs of a failure are still to be read.
        lab.clear()
    return results


def _in_doubt(results: Sequence[Result], in_cluster: Sequence[Check[AppCluster]], *, was_restricted: bool) -> set[str]:
    """Return the checks that fresh processes must decide.

    A job may need what an earlier one has left, so the cluster's checks all run again, or none. On a restricted node,
    an import may warn of the restrictions alone.
    """
    together = {check.name for check in in_cluster}
    names = {result.check for result in (*failures(results), *not_run(results))}
    if was_restricted:
        names |= {result.check for result in results if result.status == "warned"} - together
    return names | together if names & together else names


def run_one(
    lab: Lab,
    loaded: LoadedImage,
    native: LoadedImage | None,
    doing: Doing,
    *,
    with_task: bool = False,
    nodes: Sequence[RayNode] = (),
) -> list[Result]:
    """Test one architecture. `nodes` have forks and have passed Ray's checks; without them a cluster is started."""
    source = loaded.scanned.source
    checks = checks_for(source.expected, source.planned)
    in_cluster = [*([task] if with_task else []), *checks.in_cluster]

    def in_shell() -> list[Result]:
        if not checks.in_shell:
            return []
        lifetime = LIFETIME + int(loaded.patience(sum(2 * own.timeout for own in source.expected.checks)))
        env = environment.resolve(source.expected.test)
        return _do(checks.in_shell, Shell.open(lab.part(), loaded, "app shell", env, lifetime), loaded, doing)

    def with_ray() -> list[Result]:
        own, results = lab.part([node.container for node in nodes]), list[Result]()
        needs_node = names_application(loaded.scanned) or in_cluster != [app_serves]
        if loaded.may_fork and (nodes or needs_node):
            warm = AppCluster(own, replace(loaded, forks=True), native, list(nodes))
            results = _with_ray(warm, checks.of_imports, in_cluster, doing)
            if not (again := _in_doubt(results, in_cluster, was_restricted=bool(nodes))):
                return results
            architectures.end_forks(own, results)
            results = [result for result in results if result.check not in again]
        done = {result.check for result in results}
        of_imports = [check for check in checks.of_imports if check.name not in done]
        left = [check for check in in_cluster if check.name not in done]
        return results + _with_ray(AppCluster(own, loaded, native), of_imports, left, doing)

    def own_checks() -> list[Result]:
        return in_shell() + _do(checks.suites, suites.Subject(lab.part(), loaded), loaded, doing)

    parts = tasks.together(lambda: _do(checks.of_files, loaded.scanned, loaded, doing), with_ray, own_checks)
    return [result for part in parts for result in part]


def run(
    lab: Lab, all_loaded: Sequence[LoadedImage], tested: set[str], doing: Doing, note: Callable[[str], None]
) -> list[Result]:
    """Test the architectures in `tested`, with a `task` in place of Ray's checks.

    That is emulated only if the native architecture is not among them.
    """
    native = architectures.native_of(all_loaded)
    chosen = [loaded for loaded in all_loaded if loaded.scanned.arch in tested]
    spared = [loaded for loaded in chosen if loaded.emulated and native in chosen]
    source = chosen[0].scanned.source
    results = architectures.side_by_side(
        lab,
        chosen,
        lambda own, loaded: run_one(own, loaded, native, doing, with_task=loaded not in spared),
        checks_for(source.expected, source.planned).all,
        note,
    )
    if any(result.check == task.name and result.settles for result in results):
        why = "not run again under emulation, since only the app's code has changed and the native image has passed it"
        verdict = replace(skipped(why), reason="settled before")
    else:
        verdict = could_not_run("not run under emulation, and the native image has not passed it")
    return results + [task.result(verdict, loaded.target, "static") for loaded in spared]
