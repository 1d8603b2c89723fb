"""The checks of an app's jobs: each entrypoint resolves in the image, and each test command succeeds."""

import json
import shlex
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from buildkit.checks.smoke.app import diagnosis, imports
from buildkit.checks.smoke.ray.shell_checks import Shell
from buildkit.kuberay import serve_config
from buildkit.matrix.model import Job
from buildkit.results import Check, Demand, Rejected, Verdict, failed, job_check, passed, skipped, too_slow, warned
from buildkit.runtime import forks, payload
from buildkit.runtime.app_cluster import CPUS, AppCluster
from buildkit.runtime.lab import LIFETIME
from buildkit.runtime.logs import last_words
from buildkit.util.arch import MACHINE

JOB_SECONDS = 240
_MOST_AT_ONCE = 2 * CPUS
"""So many workers hold all actors of one kind that can have run at once on the test's node."""
_SKIP_REMEDY = "If the module comes only at run time, name it in the matrix:  test: {skip_imports: [NAME]}"
_UV_REMEDY = "Add to the app:  pip: [uv]"


def _of_imports(answers: Mapping[str, Any], kind: str) -> dict[str, Any]:
    """Return the "modules" or the "warnings" of all jobs, by the place of each import."""
    found = ((name, each[kind]) for name, answer in answers.items() for each in answer["imports"])
    return {f"{place} (job {name})": said for name, by_place in found for place, said in by_place.items()}


def resolve(jobs: Mapping[str, Job]) -> Check[Shell]:
    """Make the check that the image has each entrypoint's program, its script or module, and what that imports."""

    def judge(shell: Shell) -> Verdict:
        given = {name: job.entrypoint for name, job in jobs.items()}
        scanned = shell.loaded.scanned
        answers = payload.call(
            shell.container,
            "entrypoints.resolve",
            LIFETIME,
            entrypoints=given,
            own=imports.own_packages(scanned.source),
            skip=scanned.source.expected.test.skip_imports,
            seconds=shell.loaded.patience(imports.SECONDS_FOR_EACH),
        )
        if lacking := {name: answer["lacks"] for name, answer in answers.items() if answer.get("lacks")}:
            detail = "; ".join(f"{name} needs {what}, which the image lacks" for name, what in lacking.items())
            needs_uv = any(answers[name].get("program") in ("uv", "uvx") for name in lacking)
            return replace(failed(detail), remedy=_UV_REMEDY if needs_uv else "")
        if broken := [f"{name}: {answer['problem']}" for name, answer in answers.items() if answer.get("problem")]:
            return failed("; ".join(broken))
        problems = _of_imports(answers, "modules")
        for_gpu = imports.excused_for_gpu(scanned, problems)
        if unloaded := {place: problem for place, problem in problems.items() if problem and place not in for_gpu}:
            verdict = imports.cannot_load(scanned, unloaded)
            return replace(verdict, remedy=f"{verdict.remedy or 'Correct the code or the dependency.'} {_SKIP_REMEDY}")
        said = [f"{name} runs {answer.get('runs', 'what the shell decides')}" for name, answer in answers.items()]
        said += [f"imports that resolve: {len(problems) - len(for_gpu)}"] if problems else []
        said += [f"does not apply without a GPU driver: {', '.join(for_gpu)}"] if for_gpu else []
        if unknown := [name for name, answer in answers.items() if "runs" not in answer and not jobs[name].test]:
            detail = f"only a shell can tell what {', '.join(unknown)} runs, so nothing shows that the image can run it"
            remedy = f"Give the job {unknown[0]} a 'test' command, or start its entrypoint with the program itself."
            return replace(failed(detail), remedy=remedy)
        return imports.with_warnings(passed("; ".join(said)), _of_imports(answers, "warnings"))

    remedy = "Correct the job's entrypoint, or add its program to the project's scripts, to 'pip' or to 'apt'."
    return Check("job-entrypoints", remedy, judge, version="4")


def _run(cluster: AppCluster, name: str, command: str) -> tuple[str, str]:
    """Return how the job ended, as Ray names it, and the end of its output."""
    node, seconds = cluster.node.container, cluster.loaded.patience(JOB_SECONDS)
    if cluster.loaded.emulated:
        command = forks.with_aids(node, cluster.loaded, command)
    if not cluster.takes_submissions:
        outcome = node.execute(["env", "RAY_ADDRESS=auto", "/bin/bash", "-c", command], seconds)
        return {0: "SUCCEEDED", None: "RUNNING"}.get(outcome.code, "FAILED"), outcome.output
    answer = cluster.drive(
        "cluster.submit", JOB_SECONDS + 60, name=name, command=command, address=node.address, seconds=seconds
    )
    # An emulated agent cannot serve a job's log, so it is read from its file.
    log = shlex.quote(f"/tmp/ray/session_latest/logs/job-driver-{name}.log")
    output = node.execute(["/bin/bash", "-c", f"tail -n 200 {log} 2>/dev/null"], 60).output
    return answer["status"], output or answer["message"]


def _demands(cluster: AppCluster, name: str) -> tuple[Demand, ...] | None:
    """Return what a job asked for, in an order that does not depend on the run. Only a native cluster is asked."""
    if cluster.loaded.emulated:
        return None
    counts: Counter[str] = Counter()
    for demand in map(serve_config.demand_of, cluster.drive("demands.of_job", 120, name=name)):
        # The test's own node will not be there.
        here = f"node:{cluster.node.container.address}"
        bundles = [{key: value for key, value in bundle.items() if key != here} for bundle in demand.bundles]
        if any(bundles):
            counts[json.dumps(bundles, sort_keys=True)] += demand.most
    return tuple(Demand(tuple(json.loads(key)), min(count, _MOST_AT_ONCE)) for key, count in sorted(counts.items()))


def test_of(name: str, command: str) -> Check[AppCluster]:
    """Make the check that submits a job's `test`."""

    def judge(cluster: AppCluster) -> Verdict:
        scanned = cluster.loaded.scanned
        with cluster.workers_for(""):
            status, output = _run(cluster, f"test-{name}", command)
        if status == "SUCCEEDED":
            how = "was submitted" if cluster.takes_submissions else "was run on the node"
            detail = f"`{command}` {how}, and succeeded on {MACHINE[scanned.arch]}"
            try:
                return replace(passed(detail), demands=_demands(cluster, f"test-{name}"))
            except Rejected as why:
                verdict = warned(f"{detail}, but Ray did not report what it asked for: {why}")
                return replace(verdict, remedy="Check the size of its RayJob's workers, or test again with --force.")
        if status in ("PENDING", "RUNNING"):
            seconds = cluster.loaded.patience(JOB_SECONDS)
            remedy = f"Give the job a smaller 'test'. It must fit one node with {CPUS} CPUs and no GPU."
            return replace(too_slow(f"`{command}` took more than {seconds:.0f} s: {last_words(output)}"), remedy=remedy)
        cause = diagnosis.cause_of(output)
        if diagnosis.lacks_only_gpu_driver([output]) and diagnosis.is_meant_for_gpu(scanned):
            return skipped(f"`{command}` needs a GPU driver: {cause}")
        return diagnosis.failure(scanned, f"`{command}` failed: {cause}", [output])

    remedy = "Read the job's output in the kept logs. It had no network and no GPU."
    return Check(job_check(name), remedy, judge, version="3")
