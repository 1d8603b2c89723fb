"""Deploy a team's Serve config, send it requests, and submit its jobs. Each function reads JSON on standard input."""

import json
import sys
import time
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import urljoin, urlsplit

from .placing import on

PROXY = "127.0.0.1:8000"
LARGEST_ANSWER = 16 << 20


def deploy_and_wait(config: Any, is_ready: Any, seconds: float) -> tuple[Any, dict[str, str]]:
    """Return Serve's details of the applications, and what is wrong with each that did not become ready."""
    from ray.serve.context import _get_global_client
    from ray.serve.schema import ServeDeploySchema

    client, schema, deadline = _get_global_client(), ServeDeploySchema(**config), time.monotonic() + seconds
    client.deploy_apps(schema)
    while True:
        time.sleep(0.5)
        known = client.get_serve_details()["applications"]
        apps = {each.name: known[each.name] for each in schema.applications}
        failed = [name for name, app in apps.items() if app["status"] == "DEPLOY_FAILED"]
        waiting = [name for name, app in apps.items() if name not in failed and not is_ready(app)]
        if not waiting or time.monotonic() > deadline:
            break
    problems = {}
    for name in failed + waiting:
        said = [apps[name]["message"], *(each["message"] for each in apps[name]["deployments"].values())]
        late = [f"it was not ready after {seconds:.0f} s"] if name in waiting else []
        problems[name] = "\n".join(said + late)
    return apps, problems


def options_of(app: str, deployment: Any) -> Any:
    """Serve's details leave out a placement group."""
    from ray.serve.context import _get_global_client

    info, _ = _get_global_client().get_deployment_info(deployment["name"], app)
    bundles = info.replica_config.placement_group_bundles
    keys = ("name", "num_replicas", "autoscaling_config", "ray_actor_options")
    options = {key: deployment["deployment_config"].get(key) for key in keys}
    options["autoscaling_config"] = bool(options["autoscaling_config"])
    return {**options, "placement_group_bundles": bundles} if bundles else options


def build_apps() -> Any:
    """Let Ray judge the config, and build its applications with no replica, to learn what their code asks for."""
    from ray import serve
    from ray.serve.schema import ServeDeploySchema

    given = json.load(sys.stdin)
    try:
        ServeDeploySchema(**given["whole"])
    except (ValueError, TypeError) as error:
        return {"invalid": str(error)}
    serve.start(proxy_location="HeadOnly")
    config = {**given["config"], "target_capacity": 0}
    apps, problems = deploy_and_wait(config, lambda app: app["deployments"], given["seconds"])
    built = {name: app["deployments"].values() for name, app in apps.items() if name not in problems}
    return {"problems": problems, "deployments": {name: [options_of(name, d) for d in built[name]] for name in built}}


def run_apps() -> Any:
    def is_running(app: Any) -> bool:
        states = [[replica["state"] for replica in each["replicas"]] for each in app["deployments"].values()]
        return app["status"] == "RUNNING" and all("RUNNING" in each for each in states)

    given = json.load(sys.stdin)
    return deploy_and_wait(given["config"], is_running, given["seconds"])[1]


def exchange(path: str, body: Any, redirects: int, seconds: float) -> dict[str, Any]:
    """Follow redirects within the proxy, such as FastAPI's from /app to /app/."""
    connection = HTTPConnection(PROXY, timeout=seconds)
    try:
        method, data = ("GET", None) if body is None else ("POST", body.encode())
        connection.request(method, path, data, {} if body is None else {"Content-Type": "application/json"})
        response = connection.getresponse()
        text = response.read(LARGEST_ANSWER).decode(errors="replace")
    except (OSError, HTTPException) as error:
        return {"status": None, "body": f"{type(error).__name__}: {error}"}
    finally:
        connection.close()
    target = urlsplit(urljoin(f"http://{PROXY}{path}", response.getheader("Location", "")))
    if redirects and response.status in (301, 302, 303, 307, 308) and target.netloc == PROXY:
        path = f"{target.path}?{target.query}" if target.query else target.path
        return exchange(path, body if response.status in (307, 308) else None, redirects - 1, seconds)
    return {"status": response.status, "body": text}


def send() -> Any:
    given, answers = json.load(sys.stdin), []
    for request in given["requests"]:
        for _ in range(10):
            answer = exchange(request["path"], request["body"], 5 * request["redirects"], given["seconds"])
            if answer["status"] != 404 or "/-/routes" not in answer["body"]:
                break
            time.sleep(0.5)  # The proxy may not have learnt the route yet.
        answers.append(answer)
    return answers


def submit() -> Any:
    """Submit a job to one node, and wait for its end. One that takes too long is stopped."""
    from ray.job_submission import JobSubmissionClient

    given, client = json.load(sys.stdin), JobSubmissionClient("http://127.0.0.1:8265")
    deadline, resources = time.monotonic() + given["seconds"], on(given["address"])["resources"]
    name = client.submit_job(entrypoint=given["command"], submission_id=given["name"], entrypoint_resources=resources)
    while not (info := client.get_job_info(name)).status.is_terminal():
        if time.monotonic() > deadline:
            client.stop_job(name)
            break
        time.sleep(0.5)
    return {"status": info.status.value, "message": info.message or ""}
