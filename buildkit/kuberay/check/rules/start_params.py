"""`rayStartParams`. KubeRay pastes each entry, unquoted, into a line for bash, which hands the words to `ray start`.

shlex stands in for bash, and click, which `ray start` is made with, reads the words.
tests/system/test_start_options.py compares the options with Ray's.
"""

import difflib
import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import click

from buildkit.kuberay.check import values
from buildkit.kuberay.check.clusters import VALUES, DeclaredCluster, Group
from buildkit.kuberay.check.findings import Finding, failure
from buildkit.kuberay.check.releases import NEWEST, OLDEST, Span, minor_of
from buildkit.kuberay.manifests import entries, items, size, text
from buildkit.util import yamlfile
from buildkit.util.yamlfile import Text, line_of

_CHECK = "start-params"
_NAMES = {
    "integer": """port object-manager-port node-manager-port gcs-server-port min-worker-port max-worker-port
        ray-client-server-port memory object-store-memory redis-max-memory num-cpus num-gpus dashboard-port
        dashboard-agent-listen-port dashboard-agent-grpc-port dashboard-grpc-port runtime-env-agent-port
        metrics-export-port system-reserved-memory""",
    "text": """node-ip-address address node-name redis-username redis-password redis-shard-ports worker-port-list
        resources dashboard-host plasma-directory object-spilling-directory autoscaling-config temp-dir storage
        plasma-store-socket-name raylet-socket-name tracing-startup-hook labels labels-file cgroup-path
        proxy-server-url""",
    "flag": """head block no-redirect-output enable-object-reconstruction no-monitor ray-debugger-external
        disable-usage-stats enable-resource-isolation verbose""",
    "boolean": "include-dashboard include-log-monitor",
    "float": "system-reserved-cpu",
    "json": "system-config",
    "choice": "log-style log-color",
}
OPTIONS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
CHOICES = {"log-style": ("auto", "record", "pretty"), "log-color": ("auto", "false", "true")}
SPANS = {
    "redis-max-memory": Span(last=43),
    **dict.fromkeys(("gcs-server-port", "dashboard-grpc-port", "storage"), Span(last=47)),
    **dict.fromkeys(("plasma-store-socket-name", "raylet-socket-name"), Span(last=47)),
    **dict.fromkeys(("redis-username", "include-log-monitor"), Span(41)),
    **dict.fromkeys(("object-spilling-directory", "labels-file", "enable-resource-isolation"), Span(45)),
    **dict.fromkeys(("system-reserved-cpu", "system-reserved-memory", "cgroup-path"), Span(45)),
    "proxy-server-url": Span(55),
}
_TYPES = {"integer": click.INT, "float": click.FLOAT, "boolean": click.BOOL}
_TAKES = {"integer": "a whole number", "float": "a number", "boolean": "true or false", "flag": "true or false"}
_JSON = ("resources", "system-config")
_HEAD_ONLY = ("port", "redis-shard-ports", "include-dashboard")
_KEPT_IF_FALSE = ("log-color", "include-dashboard", "include-log-monitor")
_LAST_THAT_KUBERAY_ADDS = "metrics-export-port"
_EXPANSION = re.compile(r"\$\w+|\$\{[^{}]*\}|\$\(\([^()]*\)\)|\$\([^()]*\)|`[^`]*`|\{\{.*?\}\}")


def has_own_command(group: Group) -> bool:
    """Whether KubeRay leaves the container's command alone, so that the parameters need not reach `ray start`."""
    annotations = entries(group.settings, "template", "metadata", "annotations")
    command = " ".join(map(str, items(group.container, "command") + items(group.container, "args")))
    return str(annotations.get("ray.io/overwrite-container-cmd")).lower() == "true" or "ray start" in command


def _pasted(name: str, value: str) -> str:
    """What KubeRay's `convertParamMap` makes of an entry."""
    if value.lower() in ("true", "false") and name not in _KEPT_IF_FALSE:
        return f"--{name}" if value.lower() == "true" else ""
    return f"--{name}={value}"


def _split(line: str, at: str) -> list[str]:
    """The words, without their quotes. Raises ValueError if a quote is not closed."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = at, True, ""
    return list(lexer)


def _has_unquoted(line: str, characters: str) -> bool:
    return len(_split(f"x{line}x", characters)) > 1


def words_of(line: str) -> list[str] | None:
    """The arguments that bash makes of a line with no expansions. None if it makes something else of it."""
    try:
        has_braces = _has_unquoted(line, "{") and _has_unquoted(line, ",")
        return None if has_braces or _has_unquoted(line.rstrip(), ";&|<>()\n") else _split(line, " \t\n")
    except ValueError:
        return None


def _mapping(value: str) -> dict[str, Any]:
    try:
        found = json.loads(value)
    except RecursionError:
        found = None
    if not isinstance(found, dict):
        raise ValueError("not a JSON object")
    return found


def _option(name: str, kind: str) -> click.Option:
    if kind == "flag":
        return click.Option([f"--{name}"], is_flag=True)
    if kind == "choice":
        return click.Option([f"--{name}"], type=click.Choice(CHOICES[name], case_sensitive=False))
    return click.Option([f"--{name}"], type=_mapping if name in _JSON else _TYPES.get(kind, click.STRING))


_START = click.Command("start", params=[_option(*each) for each in OPTIONS.items()], add_help_option=False)


def value_of(group: Group, name: str) -> Any:
    """What `ray start` gets for a parameter. None if the file does not tell."""
    value = text(group.settings, "rayStartParams", name)
    if value is None or _EXPANSION.search(value) or not (words := words_of(_pasted(name, value))):
        return None
    with suppress(click.UsageError):
        return _START.make_context("start", words).params[name.replace("-", "_")]
    return None


def _json_remedy(name: str, value: str) -> str:
    meant: Any = {"NAME": 1}
    for written in (value, value.strip().strip("'\""), value.replace('\\"', '"').strip().strip("'\"")):
        with suppress(ValueError):
            meant = _mapping(written)
    for_bash = json.dumps(json.dumps(meant, ensure_ascii=False), ensure_ascii=False).replace("'", "''")
    return f"Quote the JSON once for YAML and once for the shell:  {name}: '{for_bash}'"


def _value_remedy(name: str, value: Text) -> str:
    if name in _JSON:
        return _json_remedy(name, value)
    if name in CHOICES:
        return f"Write one of {', '.join(CHOICES[name])}."
    if "memory" in name and (in_bytes := size({name: value}, name)):
        return f'Write it in bytes:  {name}: "{in_bytes:.0f}"'
    return f"Write {_TAKES.get(OPTIONS[name], 'its value')}, in quotes."


def _value(group: Group, name: str, value: Text, *, is_last: bool) -> Iterator[Finding]:
    """A value may be a password, so it is shown only where it was meant as a number or a switch."""
    line, expansions = _EXPANSION.subn("1", _pasted(name, value))
    if expansions and re.search(r"[$`]", line):  # nested ones
        return
    words = words_of(line)
    try:
        if words is not None:
            _START.make_context("start", list(words))
            if not is_last and _has_unquoted(line, "\n"):
                detail = f"{name} of {group.name} ends with a line break, so `ray start` loses the options after it"
                yield failure(value, _CHECK, detail, "Write it on one line, or start its block with |- or >-.")
            return
    except click.UsageError:
        pass
    if words is None or len(words) > 1:
        detail = f"KubeRay pastes {name} of {group.name} into a shell line, where it is not one word, so Ray exits"
        remedy = f"""Quote it once for YAML and once for the shell:  {name}: "'VALUE'\""""
        yield failure(
            value,
            _CHECK,
            detail,
            remedy if OPTIONS[name] == "text" and name not in _JSON else _value_remedy(name, value),
        )
    elif not expansions or OPTIONS[name] == "flag":
        takes = "a JSON object" if name in _JSON else _TAKES.get(OPTIONS[name], "another value")
        gets = words[0].partition("=")[2] or "no value"
        detail = f"`ray start` takes {takes} for {name}, and {group.name} gives it {gets}"
        yield failure(value, _CHECK, detail, _value_remedy(name, value))


def _unknown(group: Group, name: str, minor: int | None) -> Finding:
    known = [each for each in OPTIONS if minor is None or minor in SPANS.get(each, Span())]
    close = difflib.get_close_matches(name.strip("-").replace("_", "-").lower(), known, n=1, cutoff=0.8)
    remedy = f"Write {close[0]}." if close else "Remove it."
    if minor is not None:
        return failure(name, _CHECK, f"{group.name} has {name}, and `ray start` has no such option", remedy)
    detail = f"{group.name} has {name}, which no Ray from 2.{OLDEST} to 2.{NEWEST} knows, and its Ray may be another"
    return Finding(line_of(name), _CHECK, "skipped", detail, f"Look for it in `ray start --help`. If not: {remedy}")


def _as_written(cluster: DeclaredCluster, group: Group, name: str, value: Any) -> Finding | None:
    """Kubernetes takes only text here. The chart quotes each value, but Helm writes 1000000 as 1e+06."""
    typed = yamlfile.typed(value, as_kubernetes=True)
    if isinstance(typed, dict | list):
        remedy = _json_remedy(name, json.dumps(typed)) if name in _JSON else "Write one value, in quotes."
        return failure(name, _CHECK, f"{name} of {group.name} must be text, and is a mapping or a list", remedy)
    if isinstance(typed, str):
        return None
    if cluster.kind != VALUES:
        return failure(value, _CHECK, f"Kubernetes takes only text for {name} of {group.name}", "Put it in quotes.")
    if abs(typed) >= 1_000_000:
        detail = f"Helm writes {name} of {group.name} with an exponent, which `ray start` refuses"
        return failure(value, _CHECK, detail, "Put it in quotes.")
    return None


def _entry(
    cluster: DeclaredCluster, group: Group, name: str, value: Text, image_ray: str | None, ray: str | None
) -> Iterator[Finding]:
    minor = minor_of(ray)
    if name not in OPTIONS:
        yield _unknown(group, name, minor)
    elif minor is not None and minor not in SPANS.get(name, Span()):
        detail = f"{group.name} has {name}, which `ray start` has only in {SPANS[name]}, and not in Ray {ray}"
        # Only the image's own version is proof. A `rayVersion` is often stale.
        yield Finding(line_of(name), _CHECK, "failed" if image_ray else "warned", detail, "Remove it.")
    elif name in _HEAD_ONLY and group is not cluster.groups[0]:
        yield failure(name, _CHECK, f"{group.name} has {name}, which `ray start` takes only for a head", "Remove it.")
    else:
        is_last = name == max(_LAST_THAT_KUBERAY_ADDS, *entries(group.settings, "rayStartParams"))
        yield from _value(group, name, value, is_last=is_last)


def check(cluster: DeclaredCluster, group: Group, image_ray: str | None, ray: str | None) -> Iterator[Finding]:
    """`image_ray` is the version that the group's image states. `ray` falls back on `rayVersion`."""
    params = entries(group.settings, "rayStartParams")
    twice = [key for key in ("num-cpus", "num-gpus", "memory", "resources") if text(params, key)]
    if twice and entries(group.settings, "resources"):
        detail = f"{group.name} has both `resources` and {twice[0]} in rayStartParams"
        yield failure(params[twice[0]], _CHECK, detail, "Keep Ray's resources in one of the two.")
    for name, value in params.items():
        if name == "labels":
            detail = f"{group.name} has labels in rayStartParams, which KubeRay refuses from 1.5 on"
            yield failure(value or params, _CHECK, detail, "Move them to the group's own `labels`.")
        elif value is None or _EXPANSION.search(name):
            continue
        elif finding := _as_written(cluster, group, name, value):
            yield finding
        elif name != "block" and not has_own_command(group):  # KubeRay sets `block` itself
            if isinstance(switch := yamlfile.typed(value, as_kubernetes=True), bool):
                value = values.at(value, str(switch).lower())  # Helm writes `yes` as true
            if _pasted(name, value):
                yield from _entry(cluster, group, name, value, image_ray, ray)
