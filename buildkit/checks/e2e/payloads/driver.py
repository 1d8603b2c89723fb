"""Runs in a head Pod. The caller adds a last line, which calls one of the functions and reports its answer."""

import http.client
import json
import platform
import urllib.parse
from typing import Any

_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 10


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


def _exchange(address: str, target: str, body: Any) -> Any:
    connection = http.client.HTTPConnection(address, timeout=120)
    if body is None:
        connection.request("GET", target)
    else:
        connection.request("POST", target, body.encode(), {"Content-Type": "application/json"})
    return connection.getresponse()


def send(address: str, path: str, body: Any, follows_redirects: bool) -> Any:
    """The status and text of the answer to a GET, or with a body to a POST of JSON. Status 0 is no answer.

    Redirects are followed only within the Service. FastAPI sends one for a path that lacks its last slash.
    """
    url = f"http://{address}" + urllib.parse.quote(path, safe="/?&=%:@!$'()*+,;")
    try:
        for _ in range(_MOST_REDIRECTS):
            answer = _exchange(address, url.removeprefix(f"http://{address}"), body)
            url = urllib.parse.urljoin(url, answer.getheader("Location", ""))
            if not (follows_redirects and answer.status in _REDIRECTS and url.startswith(f"http://{address}/")):
                return answer.status, answer.read(16 << 20).decode(errors="replace")
            body = body if answer.status in (307, 308) else None
    except (OSError, http.client.HTTPException) as error:
        return 0, str(error)
    return 0, "it redirects without end"


def report(answer: Any) -> None:
    """Print an answer where the caller finds it among Ray's own output."""
    print("\nRESULT " + json.dumps(answer), flush=True)
