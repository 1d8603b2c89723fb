"""Send an app's requests through the Service of a RayService, and judge the answers as the smoke test does."""

import json
from collections.abc import Sequence

from buildkit.checks.e2e.kubectl import Object
from buildkit.checks.e2e.stand_ins import part
from buildkit.checks.e2e.workloads import Workload
from buildkit.errors import BadInput
from buildkit.kuberay import serve_config
from buildkit.matrix.plan import requests
from buildkit.matrix.plan.requests import PlannedRequest
from buildkit.matrix.testing import Request
from buildkit.results import Verdict, failed, passed
from buildkit.util import tasks

_SECONDS_TO_BE_ROUTED = 30


def routes_of(service: Object) -> dict[str, str]:
    """The route prefix of each application of a RayService. Serve itself reports a config that cannot be read."""
    try:
        return serve_config.routes(serve_config.parse(str(part(service, "spec").get("serveConfigV2", "")), "config"))
    except BadInput:
        return {}


def _address(service: Workload, resource: Object) -> str:
    host = part(resource, "spec", "serveService", "metadata").get("name") or f"{service.name}-serve-svc"
    tasks.poll(lambda: service.kubectl.call("get", "service", host).code == 0, _SECONDS_TO_BE_ROUTED, 2)
    ports = json.loads(service.kubectl.require("get", "service", host, "--output=json"))["spec"]["ports"]
    port = next((each for each in ports if each.get("name") == "serve"), ports[0])
    return str(host) if port["port"] == 80 else f"{host}:{port['port']}"


def _send(service: Workload, address: str, request: PlannedRequest) -> tuple[int, str]:
    """A Service's name and endpoints, and the routes of Serve's proxies, lag behind the Pods."""
    answers = []

    def has_arrived() -> bool:
        service.say(f"{service.kind} {service.name}: waiting for the answer to {request}")
        answers.append(
            service.drive("send", address, request.path, request.body, not 300 <= (request.status or 0) < 400)
        )
        status, text = answers[-1]
        return status not in (0, 503) and (request.status == status or not requests.is_unrouted(status, text))

    tasks.poll(has_arrived, _SECONDS_TO_BE_ROUTED, 2)
    status, text = answers[-1]
    return status, text


def judge(service: Workload, resource: Object, stated: Sequence[Request]) -> Verdict:
    """Every application gets a request: those that are stated, or else a GET of its route prefix."""
    planned = requests.requests_for(stated, routes_of(resource))
    if not planned:
        return passed("its applications are running, and none of them has a route to send a request to")
    address, problems, answered = _address(service, resource), [], []
    for request in planned:
        status, text = _send(service, address, request)
        if not status:
            problems.append(f"{request} got no answer: {requests.excerpt(text)}")
        elif problem := request.problem(status, text):
            problems.append(problem)
        answered.append(f"{request} gave {status}")
    if problems:
        return failed(f"through the Service {address}, {'; '.join(problems)}")
    return passed(f"through the Service {address}, {', '.join(answered)}")
