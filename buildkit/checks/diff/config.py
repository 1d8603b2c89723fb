"""Compare how two images start: their variables, labels, user, command and the like."""

import json
from collections.abc import Mapping
from typing import Any

from buildkit.checks.diff import secrets
from buildkit.checks.diff.model import Entry


def _settings(config: Mapping[str, Any]) -> dict[tuple[str, str], Any]:
    given = dict(config.get("config") or {})
    found: dict[tuple[str, str], Any] = {
        ("label", name): str(value) for name, value in (given.pop("Labels", None) or {}).items()
    }
    for entry in given.pop("Env", None) or ():
        name, _, value = entry.partition("=")
        found["env", name] = value
    for name, value in given.items():
        if value:
            found["setting", name] = value
    return found


def _shown(name: str, value: Any) -> str | None:
    if value and secrets.is_secret_name(name):
        return secrets.HIDDEN
    safe = secrets.hidden(value)
    return safe if safe is None or isinstance(safe, str) else json.dumps(safe, sort_keys=True)


def compare(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[Entry]:
    """Of two images' config documents. Times and history are left out."""
    old, new = _settings(before), _settings(after)
    differing = sorted(key for key in old | new if old.get(key) != new.get(key))
    return [
        Entry(kind, name, _shown(name, old.get((kind, name))), _shown(name, new.get((kind, name))))
        for kind, name in differing
    ]
