"""Deploy each Serve config that arrives on standard input, and report on standard output how that is going.

Both carry one JSON document a line. The applications' own output goes to standard error.
"""

import json
import os
import queue
import sys
import threading
from contextlib import suppress
from typing import Any, TextIO


def read_orders(orders: "queue.Queue[Any]") -> None:
    for line in sys.stdin:
        orders.put(json.loads(line))
    os._exit(0)  # ray-buildkit is gone, perhaps killed. The container ends with this program.


def described(application: Any) -> Any:
    deployments = application["deployments"].values()
    messages = [application["message"], *(each["message"] for each in deployments)]
    return {
        "status": application["status"],
        "message": "\n".join(filter(None, messages)),
        "deployments": [each["deployment_config"] for each in deployments],
        "settled": all(
            each["status"] == "HEALTHY" and all(replica["state"] == "RUNNING" for replica in each["replicas"])
            for each in deployments
        ),
    }


def deploy(config: Any, *, is_first: bool) -> None:
    from ray import serve
    from ray.serve.context import _get_global_client
    from ray.serve.schema import ServeDeploySchema

    checked = ServeDeploySchema(**config)
    if is_first:
        # Serve gives its proxy a fixed 60 s, which an emulated one can miss.
        with suppress(TimeoutError):
            serve.start(**{key: config[key] for key in ("http_options", "logging_config") if key in config})
    _get_global_client().deploy_apps(checked)


def follow(number: int, orders: "queue.Queue[Any]", reports: TextIO) -> Any:
    """Report each change of the applications' state. Return the next order."""
    from ray.serve.context import _get_global_client

    last = None
    while True:
        applications = _get_global_client().get_serve_details()["applications"]
        now = {name: described(application) for name, application in applications.items()}
        if now != last:
            print(json.dumps({"number": number, "applications": now}, default=str), file=reports)
            last = now
        is_busy = any(each["status"] == "DEPLOYING" or not each["settled"] for each in now.values())
        with suppress(queue.Empty):
            return orders.get(timeout=0.3 if is_busy else 2)


def main() -> None:
    reports = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    orders: queue.Queue[Any] = queue.Queue()
    threading.Thread(target=read_orders, args=[orders], daemon=True).start()

    import ray

    ray.init(address="auto", logging_level="warning")
    order, is_first = orders.get(), True
    while True:
        try:
            deploy(order["config"], is_first=is_first)
        except Exception as error:
            print(json.dumps({"number": order["number"], "refused": str(error)}), file=reports)
            order = orders.get()
        else:
            is_first = False
            order = follow(order["number"], orders, reports)


if __name__ == "__main__":
    main()
