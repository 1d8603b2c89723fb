"""Deploy Serve configs, and say how their applications are doing. Only this file uses Serve's private client."""

import os
import platform
import queue
import threading
import time
from contextlib import suppress
from typing import Any, TextIO

from ray import serve
from ray.serve.context import _get_global_client
from ray.serve.schema import ServeDeploySchema

from .cluster import connect, on
from .main import read, report


def _deploy(config: Any) -> list[str]:
    """Replace the applications with those of a config, and return their names."""
    checked = ServeDeploySchema(**config)
    _get_global_client().deploy_apps(checked)
    return [application.name for application in checked.applications]


def _state(application: Any) -> dict[str, Any]:
    deployments = application["deployments"].values()
    replicas = [[replica["state"] == "RUNNING" for replica in each["replicas"]] for each in deployments]
    messages = [each["message"] for each in (application, *deployments) if each["message"]]
    return {
        "status": application["status"],
        "message": "\n".join(messages),
        "messages": messages,
        "deployments": [each["deployment_config"] for each in deployments],
        "has_replicas": all(map(any, replicas)),
        "settled": all(each["status"] == "HEALTHY" for each in deployments) and all(map(all, replicas)),
    }


def _states() -> dict[str, Any]:
    return {name: _state(each) for name, each in _get_global_client().get_serve_details()["applications"].items()}


def _deploy_and_wait(config: Any, is_ready: Any, seconds: float) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """Return the state of each application that became ready, and Serve's messages about each of the others."""
    names, deadline = _deploy(config), time.monotonic() + seconds
    while True:
        time.sleep(0.5)
        states = _states()
        failed = [name for name in names if states[name]["status"] == "DEPLOY_FAILED"]
        waiting = [name for name in names if name not in failed and not is_ready(states[name])]
        if not waiting or time.monotonic() > deadline:
            break
    problems = {name: states[name]["messages"] for name in (*failed, *waiting)}
    for name in waiting:
        if "Traceback" not in states[name]["message"]:  # Otherwise Serve is still retrying a replica that fails.
            problems[name].append(f"TimeoutError: it was not ready after {seconds:.0f} s")
    return {name: states[name] for name in names if name not in problems}, problems


def _options(application: str, deployment: Any) -> Any:
    """Serve's details leave out a placement group."""
    info, _ = _get_global_client().get_deployment_info(deployment["name"], application)
    bundles = info.replica_config.placement_group_bundles
    options = {key: deployment.get(key) for key in ("name", "num_replicas", "ray_actor_options")}
    scaling = deployment.get("autoscaling_config") or {}
    options["autoscaling_config"] = {key: value for key, value in scaling.items() if key.endswith("_replicas")}
    strategy = info.replica_config.placement_group_strategy
    return {**options, "placement_group_bundles": bundles, "placement_group_strategy": strategy} if bundles else options


def build(whole: Any, config: Any, seconds: float) -> Any:
    """Let Ray judge the `whole` config, and build the applications with no replica, to learn what they ask for."""
    try:
        ServeDeploySchema(**whole)
    except (ValueError, TypeError) as error:
        return {"invalid": str(error)}
    connect()
    serve.start(proxy_location="HeadOnly")
    built, problems = _deploy_and_wait({**config, "target_capacity": 0}, lambda state: state["deployments"], seconds)
    deployments = {name: [_options(name, each) for each in state["deployments"]] for name, state in built.items()}
    return {"problems": problems, "deployments": deployments}


def run(config: Any, seconds: float) -> dict[str, list[str]]:
    """Return what is wrong with each application that does not come to run."""
    connect()
    return _deploy_and_wait(config, lambda state: state["status"] == "RUNNING" and state["has_replicas"], seconds)[1]


def run_sample(address: str, route: str) -> None:
    """Run an application that answers with the machine type of the node with this address."""

    class Machine:
        def __call__(self, request: Any) -> str:
            return platform.machine()

    connect()
    deployment = serve.deployment(ray_actor_options=on(address), health_check_timeout_s=600)(Machine)
    # Serve gives its proxies a fixed 60 s, which an emulated one can miss. The caller's request decides.
    with suppress(TimeoutError):
        serve.run(deployment.bind(), name=route, route_prefix=f"/{route}")


def _read_orders(orders: "queue.Queue[Any]") -> None:
    for order in iter(read, None):
        orders.put(order)
    os._exit(0)  # The toolkit is gone, perhaps killed. The container ends with this program.


def _start_serve(config: Any) -> None:
    ServeDeploySchema(**config)
    with suppress(TimeoutError):  # The proxy may be emulated, as in `run_sample`.
        serve.start(**{key: config[key] for key in ("http_options", "logging_config") if key in config})


def _report_changes(number: int, orders: "queue.Queue[Any]", reports: TextIO) -> Any:
    """Report each change of the applications' states. Return the next order."""
    last = None
    while True:
        if (now := _states()) != last:
            report({"number": number, "applications": now}, reports)
            last = now
        is_busy = any(each["status"] == "DEPLOYING" or not each["settled"] for each in now.values())
        with suppress(queue.Empty):
            return orders.get(timeout=0.3 if is_busy else 2)


def follow_orders() -> None:
    """Deploy each config that the toolkit sends, and report how that is going. All logs go to standard error."""
    reports = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    orders: queue.Queue[Any] = queue.Queue()
    threading.Thread(target=_read_orders, args=[orders], daemon=True).start()
    connect(show_logs=True)
    order, has_started = orders.get(), False
    while True:
        try:
            if not has_started:
                _start_serve(order["config"])
            _deploy(order["config"])
        except Exception as error:
            report({"number": order["number"], "refused": str(error)}, reports)
            order = orders.get()
        else:
            has_started = True
            order = _report_changes(order["number"], orders, reports)
