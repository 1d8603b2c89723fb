"""Ray's token reaches all that need it, where KubeRay is not the one to hand it out."""

from collections.abc import Iterator

from buildkit.kuberay import known_problems
from buildkit.kuberay.check.clusters import TOKEN_VARIABLES, VALUES, DeclaredCluster, has_token, lacks_token
from buildkit.kuberay.check.findings import Finding, failure
from buildkit.kuberay.manifests import dig, variables

HELM_REMEDY = (
    "Give RAY_AUTH_TOKEN from a Secret in common.containerEnv and, with autoscaling, in head.autoscalerOptions.env. "
    "The chart has no authOptions."
)
_AUTH_OPTIONS = "Set authOptions.mode to token, with rayVersion."


def _nodes(cluster: DeclaredCluster) -> Iterator[Finding]:
    if group := next((group for group in cluster.groups if not has_token(group.container)), None):
        detail = f"{group.name} has no token, and RAY_AUTH_MODE makes the head ask for one"
        remedy = HELM_REMEDY if cluster.kind == VALUES else _AUTH_OPTIONS
        yield Finding(group.line, "token-required", "failed", detail, remedy)


def _autoscaler(cluster: DeclaredCluster, variable: str) -> Iterator[Finding]:
    if cluster.autoscaling and lacks_token(cluster.spec, dig(cluster.spec, "autoscalerOptions")):
        detail = f"the autoscaler's container does not get the head's {variable}, so it never starts its work"
        key = "head.autoscalerOptions.env" if cluster.kind == VALUES else "autoscalerOptions.env"
        remedy = f"Repeat the head's RAY_AUTH_ variables in {key}."
        yield failure(dig(cluster.spec, "enableInTreeAutoscaling"), "token-autoscaler", detail, remedy)


def _operator(cluster: DeclaredCluster) -> Iterator[Finding]:
    if cluster.kind in ("RayJob", "RayCronJob", "RayService"):
        detail = f"the operator calls the dashboard for a {cluster.kind}, and knows no token but that of authOptions"
        remedy = f"{_AUTH_OPTIONS} authOptions.secretName names a Secret of your own."
        yield Finding(cluster.groups[0].line, "token-operator", "failed", detail, remedy)


def check(cluster: DeclaredCluster, ray: str | None) -> Iterator[Finding]:
    """Those that the head's own environment leaves out: workers, the autoscaler and the operator."""
    if dig(cluster.spec, "authOptions", "mode") == "token":
        return
    on_by_default = any(problem.when == "no-token" for problem in known_problems.of(ray or ""))
    heads = variables(cluster.groups[0].container)
    mode = heads.get("RAY_AUTH_MODE")
    is_on = dig(mode, "value") == "token" if mode else on_by_default and bool(TOKEN_VARIABLES & heads.keys())
    if is_on:
        if not on_by_default:  # otherwise known_problems.toml has this finding
            yield from _nodes(cluster)
        yield from _autoscaler(cluster, "RAY_AUTH_TOKEN")
        yield from _operator(cluster)
    elif mode and on_by_default:
        yield from _autoscaler(cluster, "RAY_AUTH_MODE")
