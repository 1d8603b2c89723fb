"""Send an app's requests through the Service of a RayService, and judge the answers as the smoke test does."""

import json
from collections.abc import Sequence

from buildkit.errors import BadInput
from buildkit.kuberay import serve_config
from buildkit.kuberay.manifests import entries
from buildkit.matrix.model import Request
from buildkit.matrix.plan import requests
from buildkit.matrix.plan.requests import PlannedRequest
from buildkit.results import Verdict, failed, passed
from buildkit.runtime.kubernetes.kubectl import Object
from buildkit.runtime.kubernetes.workloads import Workload
from buildkit.runtime.requests import NO_ANSWER, Answer, send
from buildkit.util import tasks

_SECONDS_TO_BE_ROUTED = 30


def routes_of(service: Object) -> dict[str, str]:
    """The route prefix of each application of a RayService. Serve itself reports a config that cannot be read."""
    try:
        return serve_config.routes(serve_config.parse(str(entries(service, "spec").get("serveConfigV2", "")), "config"))
    except BadInput:
        return {}


def _address(service: Workload, resource: Object) -> str:
    host = entries(resource, "spec", "serveService", "metadata").get("name") or f"{service.name}-serve-svc"
    tasks.poll(lambda: service.kubectl.call("get", "service", host).code == 0, _SECONDS_TO_BE_ROUTED, 2)
    ports = json.loads(service.kubectl.require("get", "service", host, "--output=json"))["spec"]["ports"]
    port = next((each for each in ports if each.get("name") == "serve"), ports[0])
    return str(host) if port["port"] == 80 else f"{host}:{port['port']}"


def _send(service: Workload, address: str, request: PlannedRequest) -> Answer:
    """A Service's name and endpoints lag behind the Pods."""
    service.say(f"{service.kind} {service.name}: waiting for the answer to {request}")
    return send(service.in_head(), address, request, seconds=120, lag=_SECONDS_TO_BE_ROUTED, early=(NO_ANSWER, 503))


def judge(service: Workload, resource: Object, stated: Sequence[Request]) -> Verdict:
    """Every application gets a request: those that are stated, or else a GET of its route prefix."""
    planned = requests.requests_for(stated, routes_of(resource))
    if not planned:
        return passed("its applications are running, and none of them has a route to send a request to")
    address = _address(service, resource)
    answers = [_send(service, address, request) for request in planned]
    answered = [f"{answer.request} gave {answer.status}" for answer in answers]
    if problems := [answer.problem for answer in answers if answer.problem]:
        return failed(f"through the Service {address}, {'; '.join(problems)}")
    detail = f"through the Service {address}, {', '.join(answered)}"
    if made_up := [request.path for request in planned if request.is_default]:
        detail += f". No request of yours was sent to {', '.join(made_up)}"
    return passed(detail)
