"""Deploy with Ray Serve, and ask over HTTP."""

import json
import platform
import time
from contextlib import suppress
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from .placing import on


def serve(address: str, route: str) -> None:
    from ray import serve

    class Machine:
        def __call__(self, request: Any) -> str:
            return platform.machine()

    deployment = serve.deployment(ray_actor_options=on(address), health_check_timeout_s=600)(Machine)
    # Serve gives its proxies a fixed 60 s, which an emulated one can miss. The caller's request decides.
    with suppress(TimeoutError):
        serve.run(deployment.bind(), name=route, route_prefix=f"/{route}")


def ask(path: str, body: Any = None) -> dict[str, Any]:
    """Serve's answer over HTTP, on this node."""
    request = Request(f"http://127.0.0.1:8000{path}", body and body.encode(), {"Content-Type": "application/json"})
    try:
        response = build_opener(ProxyHandler({})).open(request, timeout=120)
    except HTTPError as error:
        response = error
    return {"status": response.status, "body": response.read(200).decode(errors="replace")}


def confined(deployment: dict[str, Any], address: str) -> dict[str, Any]:
    """Options that put a deployment's replicas on one node, whatever they ask for."""
    config = deployment["deployment_config"]
    runtime_env = config["ray_actor_options"].get("runtime_env") or {}
    options = {"name": config["name"], "health_check_timeout_s": 600}
    options["ray_actor_options"] = {**on(address), "num_gpus": 0, "runtime_env": runtime_env}
    return options if config.get("autoscaling_config") else {**options, "num_replicas": 1}


def own_app(address: str, import_path: str, request: str) -> dict[str, Any]:
    """Deploy an application by its import path, move it to one node, and call it."""
    from ray import serve
    from ray.serve.context import _get_global_client
    from ray.serve.schema import ServeDeploySchema

    serve.start(proxy_location="HeadOnly")
    client = _get_global_client()

    def deploy(**more: Any) -> None:
        client.deploy_apps(ServeDeploySchema(applications=[{"name": "own", "import_path": import_path, **more}]))

    def until(is_done: Any) -> Any:
        while True:
            app = client.get_serve_details()["applications"].get("own")
            if app and (app["status"] == "DEPLOY_FAILED" or is_done(app)):
                return app
            time.sleep(1)

    def runs_there(app: dict[str, Any]) -> bool:
        replicas = [replica for each in app["deployments"].values() for replica in each["replicas"]]
        return app["status"] == "RUNNING" and all(replica["node_ip"] == address for replica in replicas)

    if "own" not in client.get_serve_details()["applications"]:
        deploy()
    app = until(lambda app: app["deployments"])
    if app["deployments"]:
        deploy(deployments=[confined(each, address) for each in app["deployments"].values()])
        time.sleep(2)  # until the controller has seen the change
        app = until(runs_there)
    if app["status"] == "DEPLOY_FAILED":
        return {"problem": "\n".join([app["message"], *(each["message"] for each in app["deployments"].values())])}
    answer = ask(**json.loads(request))
    for _ in range(10):
        if "Path '" not in answer["body"]:  # the proxy's own 404, until it has learnt the route
            break
        time.sleep(1)
        answer = ask(**json.loads(request))
    return answer
