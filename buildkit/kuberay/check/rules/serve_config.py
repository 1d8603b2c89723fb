"""The Serve config in a RayService. Ray reads it only once the head is up, and ignores the keys that it does not know.

tests/system/test_serve_keys.py compares the keys with Ray's.
"""

import difflib
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from buildkit.kuberay.check.clusters import DeclaredCluster
from buildkit.kuberay.check.findings import Finding, failure
from buildkit.kuberay.check.releases import NEWEST, OLDEST, Span, minor_of
from buildkit.kuberay.manifests import dig, embedded, entries, items, placeholder, text
from buildkit.util.yamlfile import Map, Seq, line_of

_CHECK, _KEY_CHECK = "serve-config", "serve-config-key"
_TOP, _APPLICATION, _DEPLOYMENT = "the top of the config", "an application", "a deployment"


def _keys(everywhere: str, **others: Span) -> dict[str, Span]:
    return dict.fromkeys(everywhere.split(), Span()) | others


KEYS = {
    _DEPLOYMENT: _keys(
        """name num_replicas user_config autoscaling_config graceful_shutdown_wait_loop_s graceful_shutdown_timeout_s
        health_check_period_s health_check_timeout_s ray_actor_options placement_group_bundles placement_group_strategy
        max_replicas_per_node""",
        is_driver_deployment=Span(last=7),
        max_concurrent_queries=Span(last=32),
        route_prefix=Span(last=38),
        logging_config=Span(9),
        max_ongoing_requests=Span(10),
        max_queued_requests=Span(10),
        request_router_class=Span(47, 47),
        request_router_config=Span(48),
        placement_group_bundle_label_selector=Span(54),
        deployment_actors=Span(55),
        gang_scheduling_config=Span(55),
        rolling_update_percentage=Span(56),
        backpressure_config=Span(58),
        max_surge_percent=Span(60),
    ),
    _APPLICATION: _keys(
        "name route_prefix import_path runtime_env host port deployments args",
        logging_config=Span(9),
        autoscaling_policy=Span(51),
        external_scaler_enabled=Span(53),
    ),
    _TOP: _keys(
        "proxy_location http_options grpc_options applications",
        logging_config=Span(9),
        target_capacity=Span(9),
        controller_options=Span(56),
        tracing_config=Span(59),
        config_id=Span(61),
    ),
    "ray_actor_options": _keys(
        "runtime_env num_cpus num_gpus memory resources accelerator_type",
        object_store_memory=Span(last=24),
        label_selector=Span(54),
        fallback_strategy=Span(54),
    ),
    "autoscaling_config": _keys(
        """min_replicas initial_replicas max_replicas metrics_interval_s look_back_period_s smoothing_factor
        upscale_smoothing_factor downscale_smoothing_factor downscale_delay_s upscale_delay_s""",
        target_num_ongoing_requests_per_replica=Span(last=32),
        target_ongoing_requests=Span(10),
        upscaling_factor=Span(10),
        downscaling_factor=Span(10),
        downscale_to_zero_delay_s=Span(50),
        policy=Span(50),
        aggregation_function=Span(51),
    ),
    "http_options": _keys(
        "host port root_path request_timeout_s keep_alive_timeout_s",
        **dict.fromkeys(("ssl_keyfile", "ssl_certfile", "ssl_keyfile_password", "ssl_ca_certs"), Span(50)),
    ),
    "grpc_options": _keys("port grpc_servicer_functions", request_timeout_s=Span(45), enable_reflection=Span(60)),
}
_RENAMED = {
    "max_concurrent_queries": "max_ongoing_requests",
    "target_num_ongoing_requests_per_replica": "target_ongoing_requests",
    "upscale_smoothing_factor": "upscaling_factor",
    "downscale_smoothing_factor": "downscaling_factor",
}
_OTHER_NAME = _RENAMED | {new: old for old, new in _RENAMED.items()}
_IMPORT_PATH = re.compile(r"[^:]+:[^:]+|[^:]+\.[^:.]+")
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")


def config_of(cluster: DeclaredCluster) -> Any:
    """The config of a RayService, with the lines of the file; None if there is none that can be read."""
    return embedded(text(cluster.document, "spec", "serveConfigV2")) if cluster.kind == "RayService" else None


def _is_template(value: str) -> bool:
    return placeholder(value) is not None


def keys_of(level: str, minor: int | None) -> list[str]:
    """The keys that one Ray reads. Where the version is not known, those that any Ray reads."""
    return [key for key, span in KEYS[level].items() if minor is None or minor in span]


def _unknown_key(key: str, level: str, minor: int | None) -> Finding:
    known, inside = keys_of(level, minor), f"at {level}" if level == _TOP else f"inside {level}"
    snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", key).lower()
    home = next((other for other in KEYS if key in keys_of(other, NEWEST if minor is None else minor)), None)
    detail = f"Ray Serve knows no {key} {inside}, and ignores it"
    if key in KEYS[level]:
        detail = f"Ray 2.{minor} ignores {key} {inside}: only {KEYS[level][key]} reads it there"
        remedy = f"Move it to {home}." if home else "Remove it."
        remedy = f"Write {_OTHER_NAME[key]}." if _OTHER_NAME.get(key) in known else remedy
    elif home:
        detail, remedy = f"{key} does nothing {inside}", f"Move it to {home}."
    elif close := difflib.get_close_matches(snake_case, known, n=1, cutoff=0.8):
        remedy = f"Write {close[0]}."
    elif minor is None:
        detail = f"no Ray from 2.{OLDEST} to 2.{NEWEST} knows {key} {inside}, and this Ray may be another"
        return Finding(line_of(key), _KEY_CHECK, "skipped", detail, "Remove it, unless your Ray's manual has it.")
    else:
        remedy = "Remove it."
    return Finding(line_of(key), _KEY_CHECK, "warned", detail, remedy)


def _unknown_keys(node: Any, level: str, minor: int | None) -> Iterator[Finding]:
    known = keys_of(level, minor)
    for key in entries(node):
        if key.startswith("_") or _is_template(key):
            continue
        if key not in known:
            yield _unknown_key(key, level, minor)
        elif minor is None and KEYS[level][key].last < NEWEST:
            detail = f"only {KEYS[level][key]} reads {key} there, and a newer one ignores it"
            remedy = f"With a newer Ray, write {_RENAMED[key]}." if key in _RENAMED else "With a newer Ray, remove it."
            yield Finding(line_of(key), _KEY_CHECK, "skipped", detail, remedy)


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


def _deployment(deployment: Any, minor: int | None) -> Iterator[Finding]:
    yield from _unknown_keys(deployment, _DEPLOYMENT, minor)
    for key in ("ray_actor_options", "autoscaling_config"):
        yield from _unknown_keys(dig(deployment, key), key, minor)
    yield from _local_paths(dig(deployment, "ray_actor_options", "runtime_env"))
    if text(deployment, "name") is None:
        yield failure(deployment, _CHECK, "a deployment has no name", "Give it the name that it has in the code.")
    replicas = text(deployment, "num_replicas")
    if replicas and replicas.isdecimal() and entries(deployment, "autoscaling_config"):
        detail = "a deployment has both a fixed num_replicas and autoscaling_config"
        yield failure(replicas, _CHECK, detail, "Remove one, or write num_replicas: auto.")


def _application(application: Any, minor: int | None) -> Iterator[Finding]:
    name = text(application, "name") or "default"
    yield from _import_path(application, name)
    yield from _unknown_keys(application, _APPLICATION, minor)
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
        yield from _deployment(deployment, minor)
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


def check(cluster: DeclaredCluster, ray: str | None) -> Iterator[Finding]:
    """What Ray Serve will refuse or ignore in `serveConfigV2`. `ray` is the head's version."""
    config, minor = config_of(cluster), minor_of(ray)
    if not isinstance(config, Map):
        return
    if not isinstance(dig(config, "applications"), Seq):
        yield failure(config, _CHECK, "the Serve config has no list of applications", "Write `applications:` in it.")
    yield from _unknown_keys(config, _TOP, minor)
    for key in ("http_options", "grpc_options"):
        yield from _unknown_keys(dig(config, key), key, minor)
    applications = items(config, "applications")
    for application in applications:
        yield from _application(application, minor)
    yield from _repeated(applications, "name", "default", "two applications share the name")
    yield from _repeated(applications, "route_prefix", "/", "two applications share the route")
