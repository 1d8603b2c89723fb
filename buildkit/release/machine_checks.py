"""Conditions under which a release works differently, or only with help."""

import os

from packaging.version import InvalidVersion, Version

from buildkit.checks.smoke import pressure
from buildkit.docker.engine import Engine
from buildkit.kuberay.pods import ARBITRARY_UID
from buildkit.release.publish import signing as cosign
from buildkit.results import Verdict, check, failed, passed, skipped, warned
from buildkit.runtime.lab import MAPPED_UID
from buildkit.util import settings, trust

_LEAST_MEMORY_GB, _COMFORTABLE_MEMORY_GB = 2.5, 3.5
NO_VERSION = "0.0.0"
"""What some builds of buildx say, such as conda-forge's."""
_ADDS_EVENT_FROM = Version("0.30")


@check(
    "memory",
    "Docker Desktop: Settings > Resources. Colima: `colima stop; colima start --cpu 4 --memory 8`. "
    "Linux: use a larger machine. --level quick starts no Ray.",
)
def memory(engine: Engine) -> Verdict:
    gigabytes = engine.info.memory / 1e9
    if gigabytes < _LEAST_MEMORY_GB:
        return failed(f"{gigabytes:.1f} GB for containers is too little for Ray's smoke test")
    return (passed if gigabytes >= _COMFORTABLE_MEMORY_GB else warned)(f"{gigabytes:.1f} GB for containers")


@check("load", pressure.REMEDY)
def load(_: None) -> Verdict:
    rivals = pressure.now()
    detail = f"{rivals:.1f} other tasks for each CPU"
    return passed(detail) if rivals < pressure.STARVED else warned(f"{detail}: smoke tests may not be able to run")


@check("user-ids", f"Nothing is needed. To test uid {ARBITRARY_UID} itself, use an engine that does not remap.")
def user_ids(engine: Engine) -> Verdict:
    if engine.info.remapped:
        return warned(f"the engine is rootless or has userns-remap, so the check `restricted` uses uid {MAPPED_UID}")
    return passed("not remapped")


@check(
    "limits",
    "Rootless Docker: use cgroup v2, with `Delegate=cpu cpuset io memory pids` in a drop-in for user@.service. "
    "Docker in a container: run that with --privileged, and delegate its cgroup's controllers.",
)
def limits(engine: Engine) -> Verdict:
    lacking = [
        name for name, can in (("memory", engine.info.limits_memory), ("CPU", engine.info.limits_cpu)) if not can
    ]
    if lacking:
        return warned(f"the engine cannot limit {' or '.join(lacking)}, so KubeRay's limits are not tested")
    return passed("the engine limits memory and CPU")


@check("provenance", "Create the builder with `--driver-opt provenance-add-gha=false`.")
def provenance(engine: Engine) -> Verdict:
    if not (os.environ.get("GITHUB_ACTIONS") and engine.driver == "docker-container"):
        return skipped("only a docker-container builder in GitHub Actions adds the workflow's event")
    try:
        adds = Version(engine.buildx_version.partition("-")[0]) >= _ADDS_EVENT_FROM
    except InvalidVersion:
        adds = True
    adds = adds or engine.buildx_version.startswith(NO_VERSION)
    if adds and engine.driver_options.get("provenance-add-gha") != "false":
        return warned("this builder puts the workflow's event, with its e-mail addresses, into the local provenance")
    return passed("the workflow's event stays out of it")


@check("ca-bundle", "Correct or unset SSL_CERT_FILE.")
def ca_bundle(_: None) -> Verdict:
    if (own := settings.own_ca_bundle()) is None:
        return skipped("none is set")
    added = set(trust.certificates(own)) - set(trust.certificates(trust.system_roots()))
    return passed(f"{own} adds {len(added)} to the system's roots")


@check("signing", cosign.INSTALL)
def signing(key: str) -> Verdict:
    cosign.format_flags(version := cosign.version())
    asked = ", with the password that you gave" if cosign.password_of(key) else ""
    return passed(f"cosign {version} opens {key}{asked}")
