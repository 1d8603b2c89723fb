"""The check that an app's Serve applications deploy, and answer their requests."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from buildkit.checks.audit import ScannedImage
from buildkit.checks.smoke.app import diagnosis
from buildkit.kuberay import serve_config
from buildkit.kuberay.serve_config import Config
from buildkit.matrix.model import Request
from buildkit.matrix.plan import requests
from buildkit.results import Verdict, check, failed, passed, skipped
from buildkit.runtime import emulator
from buildkit.runtime.app_cluster import AppCluster
from buildkit.runtime.logs import plain_lines
from buildkit.runtime.requests import send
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


def _on_node(config: Config, address: str) -> Config:
    """Tie each replica to one node, and give it time for its health checks under QEMU."""
    here = {f"node:{address}": 0.001}
    for deployment in (each for application in config["applications"] for each in application.get("deployments", ())):
        deployment["ray_actor_options"] = {**deployment.get("ray_actor_options", {}), "resources": here}
        deployment |= emulator.PATIENT_REPLICA
        if "placement_group_bundles" in deployment:
            deployment["placement_group_bundles"] = [here]
    return config


def _wants_gpu(deployments: Sequence[Config]) -> bool:
    bundles = (bundle for each in deployments for bundle in each.get("placement_group_bundles", ()))
    options = (each.get("ray_actor_options") or {} for each in deployments)
    return any(bundle.get("GPU") for bundle in bundles) or any(each.get("num_gpus") for each in options)


def _not_deployed(scanned: ScannedImage, problems: dict[str, str]) -> Verdict:
    detail = "; ".join(f"{name} did not deploy: {diagnosis.cause_of(text)}" for name, text in problems.items())
    return diagnosis.failure(scanned, detail, "\n".join(problems.values()))


def _last_traceback(cluster: AppCluster) -> str:
    command = ["/bin/bash", "-c", "tail -qn 300 /tmp/ray/session_latest/logs/serve/replica_*.log"]
    _, start, rest = cluster.node.container.execute(command, 60).output.rpartition("Traceback (most recent call last)")
    # The next record of the log starts with its level.
    return re.split(r"\n(?:INFO|WARNING|ERROR) ", start + rest)[0] if start else ""


def _send(cluster: AppCluster, planned: Sequence[requests.PlannedRequest]) -> Verdict:
    head, patience = cluster.head.container, cluster.loaded.patience
    answers = [send(head, _PROXY, each, seconds=patience(REQUEST_SECONDS), lag=patience(5)) for each in planned]
    problems = [answer.problem for answer in answers if answer.problem]
    said = [f"{answer.request} with {answer.status}: {requests.excerpt(answer.text)}" for answer in answers]
    if not problems:
        return passed(f"answered {'; '.join(said)}" if said else "has no route to send a request to")
    # An answer of 500 says nothing of its cause, but the replica logs it.
    crashed = any(answer.status >= 500 for answer in answers)
    logged = _last_traceback(cluster) if crashed else ""
    problems += [f"a replica logged {diagnosis.cause_of(logged)}"] if logged else []
    verdict = diagnosis.failure(cluster.loaded.scanned, "; ".join(problems), logged)
    return replace(verdict, remedy=verdict.remedy or _REQUEST_REMEDY)


@check("app-serves", "Read the logs of Serve in the kept logs. The test has no network and no GPU.", version=2)
def app_serves(cluster: AppCluster) -> Verdict:
    scanned = cluster.loaded.scanned
    config, stated = _subject(scanned)
    if config is None:
        return skipped("the image names no Serve application of its own")
    seconds = cluster.loaded.patience(DEPLOY_SECONDS)
    usable = {key: value for key, value in config.items() if key not in _START_OPTIONS}
    built = cluster.drive("applications.build", DEPLOY_SECONDS + 60, whole=config, config=usable, seconds=seconds)
    if "invalid" in built:
        detail = f"Ray {scanned.ray_version} refuses the Serve config: {' | '.join(plain_lines(built['invalid']))}"
        return replace(failed(detail[:900]), remedy="Correct these keys in the file that 'serve' names.")

    problems, scaled = built["problems"], serve_config.scale_down(usable, built["deployments"])
    for_gpu = [name for name, text in problems.items() if diagnosis.needs_gpu_driver(text)]
    if len(for_gpu) == len(problems):
        kept = [each for each in scaled.config["applications"] if serve_config.name_of(each) not in for_gpu]
        placed = _on_node(scaled.config | {"applications": kept}, cluster.node.container.address)
        problems = cluster.drive("applications.run", DEPLOY_SECONDS + 60, config=placed, seconds=seconds)
        # A replica that asked for no GPU would not get one in production either.
        asked = [name for name in problems if _wants_gpu(built["deployments"][name])]
        for_gpu += [name for name in asked if diagnosis.needs_gpu_driver(problems[name])]
    if broken := {name: text for name, text in problems.items() if name not in for_gpu}:
        return _not_deployed(scanned, broken)

    running = [name for name in map(serve_config.name_of, config["applications"]) if name not in for_gpu]
    notes = [f"does not apply without a GPU driver: {', '.join(for_gpu)}"] if for_gpu else []
    if not running:
        return skipped(notes[0])
    routes = serve_config.routes(config)
    planned = requests.requests_for(stated, routes)
    verdict = _send(cluster, [each for each in planned if requests.application_at(each.path, routes) not in for_gpu])
    if verdict.status != "passed":
        return verdict
    notes += [f"scaled down: {'; '.join(scaled.changes)}"] if scaled.changes else []
    notes += [f"not applied: {', '.join(sorted(config.keys() - usable))}"] if config != usable else []
    return passed(". ".join([f"{', '.join(running)} ran on {MACHINE[scanned.arch]}, and {verdict.detail}", *notes]))
