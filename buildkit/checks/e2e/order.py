"""The order of an image's checks. At most two run at once, since Ray's nodes abort when they are starved."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from buildkit.checks.e2e import checks, proofs
from buildkit.checks.e2e.checks import Deployment
from buildkit.results import Check, Mode, Result, failures
from buildkit.util import tasks

Line = Sequence[Check[Deployment]]
"""Checks that run one after the other."""

_FIRST = (checks.cluster_ready, checks.task)
_ON_THAT_CLUSTER = ((checks.cross_arch,), (checks.ray_job, checks.worker_replaced, checks.autoscaler))
_ON_THEIR_OWN = ((checks.ray_service, checks.app_jobs), (checks.helm_values,))
CHECKS = (*_FIRST, *(each for line in (*_ON_THAT_CLUSTER, *_ON_THEIR_OWN) for each in line))


def not_run(target: str, why: str) -> list[Result]:
    """The results of checks that could not run."""
    return [each.skip(target, "native", why) for each in CHECKS]


def run(deployment: Deployment, target: str, say: Callable[[str], None]) -> list[Result]:
    """Every check's result."""

    def run_one(each: Check[Deployment]) -> Result:
        say(each.name)
        mode: Mode = "emulated" if each is checks.cross_arch and deployment.emulated else "native"
        result = each.run(deployment, target, mode)
        if result.status == "failed" and (variable := proofs.missing_variable(result.detail)):
            remedy = f"If {variable} is an environment variable, give its test value under `test.env`."
            return replace(result, remedy=f"{remedy} {result.remedy}")
        return result

    def side_by_side(lines: Sequence[Line]) -> list[Result]:
        ended = tasks.each(lambda line: [run_one(each) for each in line], lines)
        return [result for results in ended for result in results]

    results = []
    for each in _FIRST:
        results.append(run_one(each))
        if failures(results):
            return results + [later.blocked(results[-1]) for later in CHECKS[len(results) :]]
    results += side_by_side(_ON_THAT_CLUSTER)
    if not failures(results):  # otherwise its logs are still wanted
        deployment.site.kubectl.call("delete", "raycluster", deployment.image.cluster_name, "--wait=false")
    return results + side_by_side(_ON_THEIR_OWN)
