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
AGENT_TOKEN_FROM = (2, 54)


def _is_from(ray_version: str, first: tuple[int, int]) -> bool:
    """A nightly, which has no number, counts as the newest Ray."""
    version = versions.parse(versions.release_of(ray_version))
    return version is None or version.release >= first


def has_token(ray_version: str) -> bool:
    """Whether this Ray has token authentication."""
    return _is_from(ray_version, TOKEN_FROM)


def agent_has_token(ray_version: str) -> bool:
    """Whether each node's agent asks for the token too. Where it does not, it runs the job of anyone who reaches it."""
    return _is_from(ray_version, AGENT_TOKEN_FROM)
