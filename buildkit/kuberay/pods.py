"""The probes, limits and token that KubeRay gives a Ray Pod."""

from typing import Any

from buildkit.util import versions

AGENT_PORT = 52365
RAYLET_PROBE = f"wget -T 2 -q -O- http://localhost:{AGENT_PORT}/api/local_raylet_healthz | grep success"
GCS_PROBE = "wget -T 2 -q -O- http://localhost:8265/api/gcs_healthz | grep success"
SERVE_PROBE = "wget -T 2 -q -O- http://localhost:8000/-/healthz | grep success"
HTTP_PROBE_PATH = f"{AGENT_PORT}/api/healthz"
HTTP_PROBE_FROM = "2.53.0"
WORKER_PROBE_SECONDS = 2
HEAD_PROBE_SECONDS = 5
INIT_MEMORY_MIB = 256
INIT_LIMITS: dict[str, Any] = {"cpus": 0.2, "memory": "256m", "memory_swap": "256m"}
SIDECAR_LIMITS: dict[str, Any] = {"cpus": 0.5, "memory": "512m", "memory_swap": "512m"}
ARBITRARY_UID = 1000710000
TOKEN_FROM = (2, 52)


def has_token(ray_version: str) -> bool:
    """Whether this Ray has token authentication. A nightly, which has no number, counts as the newest Ray."""
    version = versions.parse(versions.release_of(ray_version))
    return version is None or version.release >= TOKEN_FROM
