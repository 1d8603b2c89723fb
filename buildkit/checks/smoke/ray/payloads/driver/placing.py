"""Run a function on a chosen node."""

from typing import Any

import ray


def on(address: str) -> dict[str, Any]:
    return {"num_cpus": 0, "resources": {f"node:{address}": 0.001}}


def call(function: Any, *arguments: Any, **options: Any) -> Any:
    return ray.remote(function).options(**options).remote(*arguments)
