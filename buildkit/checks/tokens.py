"""Whether a running Ray node refuses callers that lack its token. The smoke test and `e2e` both ask."""

from buildkit.kuberay import pods
from buildkit.results import Verdict, failed, passed, skipped, too_slow
from buildkit.runtime import payload
from buildkit.runtime.logs import shows_timeout
from buildkit.runtime.nodes import new_token
from buildkit.runtime.places import Place

_JOB_APIS = {"dashboard": (8265, "/api/jobs/"), "job agent": (pods.AGENT_PORT, "/api/job_agent/jobs/")}
_OPEN_AGENT = "this Ray's job agent asks for no token, so only the network protects it"


def _unrefused_answer(caller: Place, host: str, server: str, token: str, seconds: float) -> str | None:
    """Return the answer that a caller with this token gets, unless that is a refusal."""
    if server == "GCS":
        code = payload.call(
            caller, "requests.ask_gcs", 3 * seconds, address=f"{host}:6379", seconds=seconds, token=token
        )
        return None if code == "UNAUTHENTICATED" else str(code)
    port, path = _JOB_APIS[server]
    if server == "dashboard":  # Unless its operator says otherwise, a head serves this on loopback alone.
        host = "127.0.0.1"
    # The body names no job, so nothing runs even where the caller is let in.
    status, text = payload.call(
        caller,
        "requests.send",
        3 * seconds,
        address=f"{host}:{port}",
        path=path,
        seconds=seconds,
        body="{}",
        token=token,
    )
    if status in (401, 403):
        return None
    return f"status {status}" if status else str(text)


def judge(caller: Place, ray_version: str, host: str, seconds: float, *, is_head: bool) -> Verdict:
    """Ask the node at `host`. The `caller` is its cluster's head.

    That a caller with the token gets in is shown by the other checks, which all use it.
    """
    if not pods.has_token(ray_version):
        return skipped("this Ray has no token authentication")
    has_guarded_agent = pods.agent_has_token(ray_version)
    servers = [*(["GCS", "dashboard"] if is_head else []), *(["job agent"] if has_guarded_agent else [])]
    if not servers:
        return skipped(_OPEN_AGENT)
    wrong = [
        f"the {server} answered a caller with {which} token with {said}"
        for server in servers
        for which, token in (("no", ""), ("another", new_token()))
        if (said := _unrefused_answer(caller, host, server, token, seconds))
    ]
    if wrong:
        return (too_slow if all(map(shows_timeout, wrong)) else failed)("; ".join(wrong))
    refused = f"a caller with no token, or with another, is refused by: {', '.join(servers)}"
    return passed(refused if has_guarded_agent else f"{refused}; {_OPEN_AGENT}")
