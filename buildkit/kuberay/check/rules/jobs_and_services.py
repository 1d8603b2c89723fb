"""What KubeRay refuses around the cluster: in names, and in a RayJob, a RayCronJob or a RayService."""

import re
import zoneinfo
from collections.abc import Iterator
from typing import Any

from buildkit.errors import BadInput
from buildkit.kuberay.check.clusters import DeclaredCluster
from buildkit.kuberay.check.findings import Finding, failure
from buildkit.kuberay.check.placement import unschedulable
from buildkit.kuberay.manifests import dig, entries, integer, is_true, items, parse, placeholder, text
from buildkit.util.yamlfile import Map, Text

_LONGEST_NAME = {"RayCluster": 53, "RayJob": 47, "RayService": 47, "RayCronJob": 36}
_CRON_RANGES = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 6))
_CRON_WORDS = re.compile(r"@(yearly|annually|monthly|weekly|daily|midnight|hourly|every \S+)")


def _name(cluster: DeclaredCluster) -> Iterator[Finding]:
    name, longest = text(cluster.document, "metadata", "name"), _LONGEST_NAME.get(cluster.kind)
    if name is None or longest is None:
        return
    if found := placeholder(name):
        yield Finding(name.line, "name", "skipped", f"the name holds {found.what}", found.remedy)
    elif len(name) > longest:
        detail = f"the name has {len(name)} characters, and KubeRay allows a {cluster.kind} {longest}"
        yield failure(name, "name", detail, "Shorten it.")
    elif not re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", name):
        remedy = "Use lower-case letters, digits and hyphens, and start with a letter."
        yield failure(name, "name", f"{name} cannot be the name of a Service, so KubeRay refuses it", remedy)


def _embedded_yaml(value: Any, key: str, check: str) -> Iterator[Finding]:
    """A key that is repeated in it does not trouble KubeRay."""
    if value is None:
        return
    if not isinstance(value, Text):
        yield failure(value, check, f"{key} must be text that holds YAML", f"Start it with `{key}: |`.")
        return
    try:
        documents = parse(value, key, allow_repeated_keys=True)
    except BadInput as error:
        yield failure(value, check, error.cause.rstrip("."), error.remedy)
        return
    if documents and not isinstance(documents[0], Map) and not placeholder(value):
        yield failure(value, check, f"{key} must hold a YAML mapping", "Write `key: value` lines in it.")


def _job_conflicts(job: Any) -> Iterator[tuple[str, str, str]]:
    """The key at fault, what is wrong, and the remedy."""
    selects, mode = bool(entries(job, "clusterSelector")), dig(job, "submissionMode")
    retries, shuts_down = (integer(job, "backoffLimit") or 0) > 0, is_true(job, "shutdownAfterJobFinishes")
    shut_down = "Set shutdownAfterJobFinishes: true."
    if not selects and not dig(job, "rayClusterSpec"):
        yield "entrypoint", "the job has no cluster to run on", "Give rayClusterSpec or clusterSelector."
    if selects and not text(job, "clusterSelector", "ray.io/cluster"):
        yield "clusterSelector", "clusterSelector names no cluster", "Give its name under the key ray.io/cluster."
    if is_true(job, "suspend") and selects:
        yield "suspend", "a job with clusterSelector cannot be suspended", "Remove suspend."
    elif is_true(job, "suspend") and not shuts_down:
        yield "suspend", "only a job that shuts its cluster down can be suspended", shut_down
    if (integer(job, "ttlSecondsAfterFinished") or 0) > 0 and not shuts_down:
        yield "ttlSecondsAfterFinished", "ttlSecondsAfterFinished is only for a cluster that is shut down", shut_down
    if retries and (selects or mode == "InteractiveMode"):
        detail = f"a job with {'clusterSelector' if selects else mode} cannot be retried"
        yield "backoffLimit", detail, "Remove backoffLimit."
    for key in ("clusterSelector", "submitterPodTemplate", "submitterConfig") if mode == "SidecarMode" else ():
        if dig(job, key):
            yield key, f"SidecarMode does not go with {key}", "Remove one of them."
    if items(job, "deletionStrategy", "deletionRules") and shuts_down:
        yield "deletionStrategy", "deletionRules does not go with shutdownAfterJobFinishes", "Remove one of them."


def _job(cluster: DeclaredCluster) -> Iterator[Finding]:
    job = cluster.job
    if cluster.kind not in ("RayJob", "RayCronJob"):
        return
    for key, detail, remedy in _job_conflicts(job):
        yield failure(dig(job, key) or job or cluster.document, "job-spec", detail, remedy)
    smallest = {"ttlSecondsAfterFinished": 0, "backoffLimit": 0, "activeDeadlineSeconds": 1}
    for key, least in (smallest | {"preRunningDeadlineSeconds": 1}).items():
        if (number := integer(job, key)) is not None and number < least:
            yield failure(job[key], "job-spec", f"{key} is {number}", f"Use {least} or more.")
    policy = text(cluster.spec, "headGroupSpec", "template", "spec", "restartPolicy")
    if dig(job, "submissionMode") == "SidecarMode" and policy in ("Always", "OnFailure"):
        yield failure(policy, "job-spec", "in SidecarMode the head must not restart", "Set restartPolicy to Never.")
    yield from _embedded_yaml(dig(job, "runtimeEnvYAML"), "runtimeEnvYAML", "job-spec")
    yield from unschedulable("the job's submitter", dig(job, "submitterPodTemplate", "spec"))


def _is_schedule(schedule: str) -> bool:
    fields = schedule.split()
    if len(fields) != len(_CRON_RANGES):
        return bool(_CRON_WORDS.fullmatch(schedule))
    for field, (least, most) in zip(fields, _CRON_RANGES, strict=True):
        numbers = re.findall(r"[0-9]{1,9}", re.sub(r"/\d+", "", field))
        if not re.fullmatch(r"[\w*?,/-]+", field) or not all(least <= int(number) <= most for number in numbers):
            return False
    return True


def _cron_job(cluster: DeclaredCluster) -> Iterator[Finding]:
    if cluster.kind != "RayCronJob":
        return
    spec = dig(cluster.document, "spec")
    schedule, zone = text(spec, "schedule"), text(spec, "timeZone")
    if not placeholder(schedule) and not _is_schedule(schedule or ""):
        remedy = "Write five fields, with Sunday as 0, as in '30 3 * * 0'. A time zone goes in timeZone."
        yield failure(schedule or spec, "schedule", f"{schedule or ''!r} is not a schedule that KubeRay reads", remedy)
    if zone and not placeholder(zone) and (known := zoneinfo.available_timezones()) and zone not in {*known, "Local"}:
        yield failure(zone, "schedule", f"{zone} is not a time zone", "Write one such as Europe/Paris.")


def _service(cluster: DeclaredCluster) -> Iterator[Finding]:
    if cluster.kind != "RayService":
        return
    spec, check = dig(cluster.document, "spec"), "service-spec"
    if not cluster.groups:
        yield failure(spec, check, "the service has no cluster to run on", "Give rayClusterConfig.")
    if name := text(cluster.spec, "headGroupSpec", "headService", "metadata", "name"):
        yield failure(name, check, "a RayService names its head's Service itself", "Remove this name.")
    strategy, incremental = text(spec, "upgradeStrategy", "type"), "NewClusterWithIncrementalUpgrade"
    if strategy not in (None, "None", "NewCluster", incremental) and not placeholder(strategy):
        yield failure(strategy, check, f"there is no upgrade {strategy}", f"Write NewCluster, {incremental} or None.")
    if strategy == incremental and not (cluster.autoscaling and dig(spec, "upgradeStrategy", "clusterUpgradeOptions")):
        remedy = "Set enableInTreeAutoscaling and upgradeStrategy.clusterUpgradeOptions."
        yield failure(strategy, check, "an incremental upgrade needs the autoscaler, and its own options", remedy)
    yield from _embedded_yaml(dig(spec, "serveConfigV2"), "serveConfigV2", check)


RULES = (_name, _job, _cron_job, _service)
