"""Deploy with Ray Serve, and ask over HTTP."""

import platform
from contextlib import suppress
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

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


def ask(path: str) -> dict[str, Any]:
    """Serve's answer over HTTP, on this node."""
    try:
        response = build_opener(ProxyHandler({})).open(f"http://127.0.0.1:8000{path}", timeout=120)
    except HTTPError as error:
        response = error
    return {"status": response.status, "body": response.read(200).decode(errors="replace")}
