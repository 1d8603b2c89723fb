"""The Serve config in a RayService. Ray reads it only once the head is up, and ignores the keys that it does not know.

`check` has no Ray to ask, so these are the keys of Ray 2.61. tests/system/test_serve_keys.py compares them with Ray's.
"""

import difflib
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from buildkit.kuberay.check.clusters import Cluster
from buildkit.kuberay.check.findings import Finding, failure
from buildkit.kuberay.manifests import dig, embedded, entries, items, placeholder, text
from buildkit.util.yamlfile import Map, Seq, line_of

_CHECK = "serve-config"
_TOP, _APPLICATION, _DEPLOYMENT = "the top of the config", "an application", "a deployment"
KEYS = {
    _DEPLOYMENT: """name num_replicas max_ongoing_requests max_queued_requests backpressure_config user_config
        autoscaling_config graceful_shutdown_wait_loop_s graceful_shutdown_timeout_s health_check_period_s
        health_check_timeout_s ray_actor_options placement_group_bundles placement_group_strategy
        placement_group_bundle_label_selector max_replicas_per_node logging_config request_router_config
        gang_scheduling_config deployment_actors rolling_update_percentage max_surge_percent""",
    _APPLICATION: """name route_prefix import_path runtime_env host port deployments autoscaling_policy args
        logging_config external_scaler_enabled""",
    _TOP: """proxy_location http_options grpc_options controller_options logging_config tracing_config applications
        target_capacity config_id""",
    "ray_actor_options": """runtime_env num_cpus num_gpus memory resources accelerator_type label_selector
        fallback_strategy""",
    "autoscaling_config": """min_replicas initial_replicas max_replicas target_ongoing_requests metrics_interval_s
        look_back_period_s smoothing_factor upscale_smoothing_factor downscale_smoothing_factor upscaling_factor
        downscaling_factor downscale_delay_s downscale_to_zero_delay_s upscale_delay_s aggregation_function policy""",
    "http_options": """host port root_path request_timeout_s keep_alive_timeout_s ssl_keyfile ssl_certfile
        ssl_keyfile_password ssl_ca_certs""",
    "grpc_options": "port grpc_servicer_functions request_timeout_s enable_reflection",
}
_RENAMED = {
    "max_concurrent_queries": "max_ongoing_requests",
    "target_num_ongoing_requests_per_replica": "target_ongoing_requests",
}
_IMPORT_PATH = re.compile(r"[^:]+:[^:]+|[^:]+\.[^:.]+")
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")


def config_of(cluster: Cluster) -> Any:
    """The config of a RayService, with the lines of the file; None if there is none that can be read."""
    return embedded(text(cluster.document, "spec", "serveConfigV2")) if cluster.kind == "RayService" else None


def _is_template(value: str) -> bool:
    return placeholder(value) is not None


def _unknown_keys(node: Any, level: str) -> Iterator[Finding]:
    known = KEYS[level].split()
    for key in entries(node):
        if key in known or key.startswith("_") or _is_template(key):
            continue
        inside = f"at {level}" if level == _TOP else f"inside {level}"
        if home := next((other for other, keys in KEYS.items() if key in keys.split()), None):
            detail, remedy = f"{key} does nothing {inside}", f"Move it to {home}."
        else:
            snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", key).lower()
            close = difflib.get_close_matches(_RENAMED.get(key, snake_case), known, n=1, cutoff=0.8)
            detail = f"Ray Serve knows no {key} {inside}, and ignores it"
            remedy = f"Write {close[0]}." if close else "Remove it, unless your Ray is newer than 2.61 and knows it."
        yield Finding(line_of(key), "serve-config-key", "warned", detail, remedy)


def _local_paths(runtime_env: Any) -> Iterator[Finding]:
    paths: list[tuple[str, str | None]] = [("working_dir", text(runtime_env, "working_dir"))]
    paths += [("py_modules", each) for each in items(runtime_env, "py_modules") if isinstance(each, str)]
    for key, path in paths:
        if path and not _URI.match(path) and not _is_template(path):
            detail = f"{key} is the local path {path}, and a Serve config takes only a URI, such as that of a zip file"
            yield failure(path, _CHECK, detail, f"Remove {key}: the code is in the image.")


def _import_path(application: Any, name: str) -> Iterator[Finding]:
    path = text(application, "import_path")
    if path is None:
        misspelt = difflib.get_close_matches("import_path", list(entries(application)), n=1, cutoff=0.7)
        has = f"has {misspelt[0]} for import_path" if misspelt and misspelt != ["import_path"] else "has no import_path"
        yield failure(application, _CHECK, f"the application {name} {has}", "Write import_path: module:attribute.")
    elif not _IMPORT_PATH.fullmatch(path) and not _is_template(path):
        yield failure(path, _CHECK, f"{path} is not an import path", "Write module:attribute.")


def _deployment(deployment: Any) -> Iterator[Finding]:
    yield from _unknown_keys(deployment, _DEPLOYMENT)
    for key in ("ray_actor_options", "autoscaling_config"):
        yield from _unknown_keys(dig(deployment, key), key)
    yield from _local_paths(dig(deployment, "ray_actor_options", "runtime_env"))
    if text(deployment, "name") is None:
        yield failure(deployment, _CHECK, "a deployment has no name", "Give it the name that it has in the code.")
    replicas = text(deployment, "num_replicas")
    if replicas and replicas.isdecimal() and entries(deployment, "autoscaling_config"):
        detail = "a deployment has both a fixed num_replicas and autoscaling_config"
        yield failure(replicas, _CHECK, detail, "Remove one, or write num_replicas: auto.")


def _application(application: Any) -> Iterator[Finding]:
    name = text(application, "name") or "default"
    yield from _import_path(application, name)
    yield from _unknown_keys(application, _APPLICATION)
    yield from _local_paths(dig(application, "runtime_env"))
    for key in entries(application):
        if key in ("host", "port"):
            yield failure(key, _CHECK, f"the application {name} has its own {key}", "Move it to http_options.")
    route = text(application, "route_prefix")
    if route and route != "/" and not _is_template(route) and (route[0] != "/" or route[-1] == "/"):
        detail = f"{route} is not a route prefix"
        yield failure(route, _CHECK, detail, "Start it with a slash, and do not end it with one.")
    deployments = items(application, "deployments")
    for deployment in deployments:
        yield from _deployment(deployment)
    for finding in _repeated(deployments, "name", None, f"two deployments of {name} share the name"):
        yield replace(finding, remedy="Join the two entries.")


def _repeated(nodes: list[Any], key: str, default: str | None, what: str) -> Iterator[Finding]:
    """A key that is absent has the default. One that is null has no value."""
    seen = set()
    for node in nodes:
        value = text(node, key) if key in entries(node) else default
        if value is not None and value in seen:
            yield failure(text(node, key) or node, _CHECK, f"{what} {value}", f"Give each its own {key}.")
        seen.add(value)


def check(cluster: Cluster) -> Iterator[Finding]:
    """What Ray Serve will refuse or ignore in `serveConfigV2`."""
    config = config_of(cluster)
    if not isinstance(config, Map):
        return
    if not isinstance(dig(config, "applications"), Seq):
        yield failure(config, _CHECK, "the Serve config has no list of applications", "Write `applications:` in it.")
    yield from _unknown_keys(config, _TOP)
    for key in ("http_options", "grpc_options"):
        yield from _unknown_keys(dig(config, key), key)
    applications = items(config, "applications")
    for application in applications:
        yield from _application(application)
    yield from _repeated(applications, "name", "default", "two applications share the name")
    yield from _repeated(applications, "route_prefix", "/", "two applications share the route")
