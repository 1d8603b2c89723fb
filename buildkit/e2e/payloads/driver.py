"""Runs in a head Pod. The caller adds a last line, which calls one of the functions and reports its answer."""

import http.client
import json
import platform
import urllib.parse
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


def send(root: str, path: str, body: Any) -> Any:
    """The status and text of the answer to a GET, or with a body to a POST of JSON. Status 0 is no answer."""
    connection = http.client.HTTPConnection(urllib.parse.urlsplit(root).netloc, timeout=120)
    target = urllib.parse.quote(path, safe="/?&=%:@!$'()*+,;")
    try:
        if body is None:
            connection.request("GET", target)
        else:
            connection.request("POST", target, body.encode(), {"Content-Type": "application/json"})
        answer = connection.getresponse()
        return answer.status, answer.read(16 << 20).decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        return 0, str(error)


def report(answer: Any) -> None:
    """Print an answer where the caller finds it among Ray's own output."""
    print("\nRESULT " + json.dumps(answer), flush=True)
