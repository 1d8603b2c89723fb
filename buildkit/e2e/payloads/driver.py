"""Runs in a head Pod: `python - FUNCTION ARGUMENT...` prints the function's answer as JSON."""

import json
import platform
import sys
import urllib.error
import urllib.request
from typing import Any


def _connect() -> Any:
    import ray

    ray.init(address="auto", namespace="e2e", log_to_driver=False)
    return ray


def machine(address: str) -> Any:
    """The machine type that a task sees on the node with this address."""
    ray = _connect()
    task = ray.remote(num_cpus=0, resources={f"node:{address}": 0.001})(lambda: platform.machine())
    return ray.get(task.remote())


def occupy(count: str) -> int:
    """Start 1-CPU actors that outlive this driver."""
    ray = _connect()

    class Resident:
        def node(self) -> Any:
            return ray.get_runtime_context().get_node_id()

    for index in range(int(count)):
        ray.remote(num_cpus=1)(Resident).options(name=f"resident-{index}", lifetime="detached").remote()
    return int(count)


def release() -> int:
    """Call each of those actors, and end it. The number of nodes that they were on."""
    ray = _connect()
    actors = [ray.get_actor(name) for name in ray.util.list_named_actors()]
    nodes = set(ray.get([actor.node.remote() for actor in actors]))
    for actor in actors:
        ray.kill(actor)
    return len(nodes)


def _get(url: str) -> Any:
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=20) as answer:
            return answer.status, answer.read(1 << 16).decode(errors="replace")
    except urllib.error.HTTPError as error:
        return error.code, error.read(1 << 16).decode(errors="replace")
    except OSError as error:
        return 0, str(error)


def request(root: str) -> Any:
    """The route, status and text of a GET of the first application that Serve lists. Status 0 is no answer."""
    status, text = _get(f"{root}/-/routes")
    routes = sorted(json.loads(text)) if status == 200 else []
    return [routes[0], *_get(root + routes[0])] if routes else ["/-/routes", 0, text]


if __name__ == "__main__":
    print("\nRESULT " + json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)
