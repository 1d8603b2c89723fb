"""Compare how two images start: their variables, labels, user, command and the like."""

import json
import re
from collections.abc import Mapping
from typing import Any

from buildkit.diff.model import Entry
from buildkit.util.redact import redact

# A diff ends up in pull requests, which more people can read than can pull the image.
_SECRET_NAME = re.compile(r"(?i)(?:token|secret|password|passwd|credentials?|(?:api|access|private)_?key)$")


def _settings(config: Mapping[str, Any]) -> dict[tuple[str, str], str]:
    given = dict(config.get("config") or {})
    found = {("label", name): str(value) for name, value in (given.pop("Labels", None) or {}).items()}
    for entry in given.pop("Env", None) or ():
        name, _, value = entry.partition("=")
        found["env", name] = value
    for name, value in given.items():
        if value:
            found["setting", name] = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    return found


def _shown(name: str, value: str | None) -> str | None:
    if not value:
        return value
    return "***" if _SECRET_NAME.search(name) else redact(value)


def compare(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[Entry]:
    """Of two images' config documents. Times and history are left out."""
    old, new = _settings(before), _settings(after)
    differing = sorted(key for key in old | new if old.get(key) != new.get(key))
    return [
        Entry(kind, name, _shown(name, old.get((kind, name))), _shown(name, new.get((kind, name))))
        for kind, name in differing
    ]
