"""The check that an app's Serve applications deploy, and answer their requests."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from buildkit.checks.audit import ScannedImage
from buildkit.checks.smoke.app import diagnosis, openapi
from buildkit.kuberay import serve_config
from buildkit.kuberay.serve_config import Config
from buildkit.matrix.model import Request
from buildkit.matrix.plan import requests
from buildkit.results import SERVE_CHECK, Verdict, check, failed, passed, skipped, warned
from buildkit.runtime import emulator
from buildkit.runtime.app_cluster import AppCluster
from buildkit.runtime.logs import plain_lines, shows_timeout
from buildkit.runtime.requests import NO_ANSWER, Answer, send
from buildkit.util.arch import MACHINE

DEPLOY_SECONDS = 180
REQUEST_SECONDS = 60
_PROXY = "127.0.0.1:8000"
# Serve takes these when it starts. Ray judges them, but the test's one proxy is on the head, at port 8000.
_START_OPTIONS = ("proxy_location", "http_options", "grpc_options", "tracing_config")
_REQUEST_REMEDY = (
    "Correct the application, or say what it takes and answers:  "
    "test: {requests: [{path: /predict, body: {text: hello}, status: 200}]}"
)


def _subject(scanned: ScannedImage) -> tuple[Config | None, Sequence[Request]]:
    """An image that is tested without its matrix has only its labels, which know of no Serve config."""
    if application := scanned.source.planned and scanned.source.planned.application:
        return application.config, application.requests
    import_path, request = (scanned.labels.get(f"io.ray-buildkit.{key}") for key in ("serve", "serve.request"))
    config = serve_config.of_import_path(import_path, "app") if import_path else None
    return config, [Request.model_validate(json.loads(request))] if request else []


def names_application(scanned: ScannedImage) -> bool:
    """Say whether there is anything to serve."""
    return _subject(scanned)[0] is not None


def _on_node(config: Config, address: str) -> Config:
    """Tie each replica to one node, and give it time for its health checks under QEMU."""
    here = {f"node:{address}": 0.001}
    for deployment in (each for application in config["applications"] for each in application.get("deployments", ())):
        deployment["ray_actor_options"] = {**deployment.get("ray_actor_options", {}), "resources": here}
        deployment |= emulator.PATIENT_REPLICA
        if "placement_group_bundles" in deployment:
            deployment["placement_group_bundles"] = [here]
    return config


def _not_deployed(scanned: ScannedImage, problems: dict[str, list[str]]) -> Verdict:
    causes = {name: diagnosis.cause_of("\n".join(messages)) for name, messages in problems.items()}
    detail = "; ".join(f"{name} did not deploy: {cause}" for name, cause in causes.items())
    return diagnosis.failure(scanned, detail, [message for messages in problems.values() for message in messages])


def _last_traceback(cluster: AppCluster) -> str:
    command = ["/bin/bash", "-c", "tail -qn 300 /tmp/ray/session_latest/logs/serve/replica_*.log"]
    _, start, rest = cluster.node.container.execute(command, 60).output.rpartition("Traceback (most recent call last)")
    # The next record of the log starts with its level.
    return re.split(r"\n(?:INFO|WARNING|ERROR) ", start + rest)[0] if start else ""


def _draft(cluster: AppCluster, prefix: str) -> Config | None:
    request = requests.PlannedRequest(f"{prefix.rstrip('/')}/openapi.json")
    answer = send(cluster.head.container, _PROXY, request, seconds=cluster.loaded.patience(REQUEST_SECONDS), lag=0)
    return openapi.draft(answer.text, prefix)


def _answered(cluster: AppCluster, answers: Sequence[Answer]) -> Verdict:
    """A refusal of the GET that we made up shows that the application runs, and not that it can do its work."""
    said = "; ".join(f"{answer.request} with {answer.status}: {requests.excerpt(answer.text)}" for answer in answers)
    detail = f"answered {said}" if said else "has no route to send a request to"
    made_up = [answer for answer in answers if answer.request.is_default]
    if made_up:
        detail += f". No request of yours was sent to {', '.join(answer.request.path for answer in made_up)}"
    if not (refused := [answer for answer in made_up if answer.status >= 400]):
        return passed(detail)
    drafts = list(filter(None, (_draft(cluster, answer.request.path) for answer in refused)))
    how = "This one is drafted from the app's OpenAPI document" if drafts else "For example"
    listed = json.dumps(drafts or [{"path": refused[0].request.path, "body": {"text": "hello"}}], ensure_ascii=False)
    remedy = f"Add a request that makes the app do its work. {how}:  test: {{requests: {listed}}}"
    return replace(warned(f"{detail}, so its work is untested"), remedy=remedy)


def _is_late(answer: Answer) -> bool:
    if answer.status == NO_ANSWER:
        return shows_timeout(answer.text)
    is_route_unknown_yet = answer.request.is_default and requests.is_unrouted(answer.status, answer.text)
    return answer.status == 408 or is_route_unknown_yet


def _send(cluster: AppCluster, planned: Sequence[requests.PlannedRequest]) -> Verdict:
    head, patience = cluster.head.container, cluster.loaded.patience
    answers = [send(head, _PROXY, each, seconds=patience(REQUEST_SECONDS), lag=patience(5)) for each in planned]
    problems = [answer.problem for answer in answers if answer.problem]
    if not problems:
        return _answered(cluster, answers)
    # An answer of 500 says nothing of its cause, but the replica logs it.
    crashed = any(answer.status >= 500 for answer in answers)
    logged = _last_traceback(cluster) if crashed else ""
    problems += [f"a replica logged {diagnosis.cause_of(logged)}"] if logged else []
    verdict = diagnosis.failure(cluster.loaded.scanned, "; ".join(problems), [logged])
    timed_out = all(_is_late(answer) for answer in answers if answer.problem)
    return replace(verdict, remedy=verdict.remedy or _REQUEST_REMEDY, timed_out=timed_out)


@check(SERVE_CHECK, "Read the logs of Serve in the kept logs. The test has no network and no GPU.", version=3)
def app_serves(cluster: AppCluster) -> Verdict:
    config, stated = _subject(cluster.loaded.scanned)
    if config is None:
        return skipped("the image names no Serve application of its own")
    with cluster.workers_for("ray.serve"):
        return _serves(cluster, config, stated)


def _serves(cluster: AppCluster, config: Config, stated: Sequence[Request]) -> Verdict:
    scanned = cluster.loaded.scanned
    seconds = cluster.loaded.patience(DEPLOY_SECONDS)
    usable = {key: value for key, value in config.items() if key not in _START_OPTIONS}
    built = cluster.drive("applications.build", DEPLOY_SECONDS + 60, whole=config, config=usable, seconds=seconds)
    if "invalid" in built:
        detail = f"Ray {scanned.ray_version} refuses the Serve config: {' | '.join(plain_lines(built['invalid']))}"
        return replace(failed(detail[:900]), remedy="Correct these keys in the file that 'serve' names.")

    problems, scaled = built["problems"], serve_config.scale_down(usable, built["deployments"])
    lacking = [name for name, messages in problems.items() if diagnosis.lacks_only_gpu_driver(messages)]
    for_gpu = lacking if diagnosis.is_meant_for_gpu(scanned) else []
    if len(for_gpu) == len(problems):
        kept = [each for each in scaled.config["applications"] if serve_config.name_of(each) not in for_gpu]
        placed = _on_node(scaled.config | {"applications": kept}, cluster.node.container.address)
        problems = cluster.drive("applications.run", DEPLOY_SECONDS + 60, config=placed, seconds=seconds)
        # A replica that asked for no GPU would not get one in production either.
        asked = [name for name in problems if diagnosis.wants_gpu(built["deployments"][name])]
        for_gpu += [name for name in asked if diagnosis.lacks_only_gpu_driver(problems[name])]
    if broken := {name: messages for name, messages in problems.items() if name not in for_gpu}:
        return _not_deployed(scanned, broken)

    running = [name for name in map(serve_config.name_of, config["applications"]) if name not in for_gpu]
    notes = [f"does not apply without a GPU driver: {', '.join(for_gpu)}"] if for_gpu else []
    reported = sorted(built["deployments"].items())
    demands = tuple(serve_config.demand_of(each, name) for name, deployments in reported for each in deployments)
    if not running:
        return replace(skipped(notes[0]), demands=demands)
    routes = serve_config.routes(config)
    planned = requests.requests_for(stated, routes)
    verdict = _send(cluster, [each for each in planned if requests.application_at(each.path, routes) not in for_gpu])
    if verdict.status == "failed":
        return verdict
    notes += [f"scaled down: {'; '.join(scaled.changes)}"] if scaled.changes else []
    notes += [f"not applied: {', '.join(sorted(config.keys() - usable))}"] if config != usable else []
    ran = f"{', '.join(running)} ran on {MACHINE[scanned.arch]}, and {verdict.detail}"
    return replace(verdict, detail=". ".join([ran, *notes]), demands=demands)
