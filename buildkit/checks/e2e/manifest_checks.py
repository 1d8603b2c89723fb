"""Apply the user's own manifests, and try each Ray resource in them."""

from dataclasses import replace

from buildkit.checks.e2e import answers, proofs
from buildkit.checks.e2e.image_checks import READ_LOGS
from buildkit.checks.e2e.manifests import ManifestBundle
from buildkit.errors import BadInput, first_few
from buildkit.kuberay.manifests import entries
from buildkit.matrix.plan import requests
from buildkit.results import Check, Result, Verdict, cannot_tell, failures, passed, skipped, warned
from buildkit.runtime.kubernetes import scheduling
from buildkit.runtime.kubernetes.kubectl import Kubectl, Object
from buildkit.runtime.kubernetes.sites import KINDS, Site
from buildkit.runtime.kubernetes.stand_ins import StandIns
from buildkit.runtime.kubernetes.view import name_of
from buildkit.runtime.logs import missing_variable

_CHECK_NAMES = {
    "RayCluster": "cluster-ready",
    "RayJob": "rayjob",
    "RayService": "rayservice",
    "RayCronJob": "raycronjob",
}
_ROUTES = ("Ingress", "Gateway", "HTTPRoute", "GRPCRoute", "IngressRoute", "Route", "VirtualService")


def _api(item: Object) -> tuple[str, str]:
    return str(item.get("apiVersion")).rpartition("/")[0], item["kind"]


def _apis(kubectl: Kubectl, *options: str) -> set[tuple[str, str]]:
    """The group and kind of each resource that the cluster knows."""
    # An API that is down makes this fail, after it has listed all others.
    listing = kubectl.call("api-resources", "--no-headers", *options).stdout.splitlines()
    return {(api.rpartition("/")[0], kind) for *_, api, _, kind in map(str.split, listing)}


def require_namespaced(kubectl: Kubectl, manifest: ManifestBundle) -> None:
    """Refuse a file that would make something outside a namespace of this cluster."""
    namespaced = _apis(kubectl, "--namespaced=true")
    for item in manifest.objects:
        if _api(item)[0] != "ray.io" and _api(item) not in namespaced:
            raise BadInput(
                f"{manifest.name} holds the {item['kind']} {name_of(item)}, which no namespace there can hold.",
                "Take it out of the file: with --context, nothing outside the test's namespace is touched.",
            )


def _left_out(site: Site, manifest: ManifestBundle) -> tuple[list[Object], str]:
    """The objects that are not applied, and why."""
    others = [item for item in manifest.objects if item["kind"] not in _CHECK_NAMES]
    if site.node is None:
        routes = [item for item in others if item["kind"] in _ROUTES]
        return routes, "a copy in your cluster could take requests from the real one"
    known = _apis(site.kubectl)
    return [item for item in others if _api(item) not in known], "the node does not know that kind"


def _apply(site: Site, manifest: ManifestBundle) -> Verdict:
    """Jobs are only validated here. They start later, one at a time, when the clusters that they select are up."""
    left_out, why = _left_out(site, manifest)
    objects = [item for item in manifest.objects if item not in left_out]
    objects = [item for item in objects if item["kind"] not in _CHECK_NAMES or site.knows(item["kind"])]
    stand_ins = StandIns.of(manifest.specs, objects, manifest.env, manifest.token_secrets)
    notes = stand_ins.notes + (scheduling.prepare_node(site.kubectl, manifest.specs, objects) if site.node else [])
    if jobs := [item for item in objects if item["kind"] == "RayJob"]:
        site.kubectl.apply(*jobs, dry_run=True)
    others = [item for item in objects if item["kind"] not in _CHECK_NAMES]
    if now := [*stand_ins.objects, *others, *(item for item in objects if item not in jobs + others)]:
        site.kubectl.apply(*now)
    if manifest.values is None:
        verdict = passed(f"the API server accepted its objects ({len(objects)})")
    else:
        verdict = proofs.values_work(site, "ray", manifest.values)
    if left_out:
        names = [f"the {item['kind']} {name_of(item)}" for item in left_out]
        notes.append(f"not applied, because {why}: {first_few(names, 6)}")
        verdict = warned(verdict.detail) if verdict.status == "passed" else verdict
    return replace(verdict, detail="; ".join([verdict.detail, *notes]))


def _try(site: Site, manifest: ManifestBundle, item: Object) -> Verdict:
    kind, name = item["kind"], name_of(item)
    if not site.knows(kind):
        return skipped(f"this operator has no {kind}")
    if kind == "RayJob":
        site.kubectl.apply(item)
    spec = entries(item, "spec")
    if kind not in KINDS or spec.get("suspend") or spec.get("submissionMode") == "InteractiveMode":
        return cannot_tell("it was accepted, but does not run now")
    workload = site.workload(kind, name)
    if kind == "RayCluster":
        return proofs.cluster_works(workload, site.patience)
    if kind == "RayJob":
        return proofs.job_succeeds(workload, site.patience)
    # A request that only another of the app's services has a route for is sent there.
    routes = answers.routes_of(item)
    own = [
        request
        for request in manifest.requests
        if requests.application_at(request.path, routes) or request.path not in manifest.routed_paths
    ]
    return proofs.service_answers(workload, site.patience, requests=own)


def _with_remedy(result: Result, manifest: ManifestBundle) -> Result:
    if result.status != "failed":
        return result
    remedies = []
    if variable := missing_variable(result.detail):
        remedies.append(
            f"If {variable} is an environment variable, set it in the manifest. "
            "If it comes from a Secret, give its test value under `test.env`."
        )
    if manifest.has_findings:
        remedies.append("`ray-buildkit check` finds a fault in these manifests.")
    return replace(result, remedy=" ".join([*remedies, READ_LOGS]))


def run(site: Site, manifest: ManifestBundle) -> list[Result]:
    """Apply the manifests, and try each of their Ray resources."""

    def try_one(item: Object) -> Result:
        check = Check[Site](_CHECK_NAMES[item["kind"]], "", lambda site: _try(site, manifest, item))
        return check.run(site, f"{item['kind']}/{name_of(item)}", "native")

    site.say("apply the manifests")
    first = Check[Site]("apply" if manifest.values is None else "helm-values", "", lambda site: _apply(site, manifest))
    results = [first.run(site, manifest.name, "native")]
    if not failures(results):
        resources = [item for item in manifest.objects if item["kind"] in _CHECK_NAMES]
        results += map(try_one, sorted(resources, key=lambda item: item["kind"] == "RayJob"))
    return [_with_remedy(result, manifest) for result in results]
