"""Compare how two images start: their variables, labels, user, command and the like.

What looks like a secret is hidden. A diff ends up in pull requests, which more people can read than the image.
"""

import json
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from buildkit.checks.diff.model import Difference
from buildkit.util.redact import is_secret_name, without_named_secrets

_HIDDEN = "***"


def _is_secret_option(word: object) -> bool:
    return isinstance(word, str) and bool(re.fullmatch(r"--?[\w.-]+", word)) and is_secret_name(word)


def _in_word(word: Any) -> Any:
    """In a list of words, a value runs to the end of its word, spaces included."""
    option, equals, _ = word.partition("=") if isinstance(word, str) else ("", "", "")
    return f"{option}={_HIDDEN}" if equals and _is_secret_option(option) else _without_secrets(word)


def _without_secrets(value: Any) -> Any:
    """Return a text, a command or a mapping of them with no secret in it."""
    if isinstance(value, dict):
        return {name: _HIDDEN if is_secret_name(name) else _without_secrets(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_HIDDEN if _is_secret_option(before) else _in_word(word) for before, word in pairwise([None, *value])]
    return without_named_secrets(value) if isinstance(value, str) else value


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
    if value and is_secret_name(name):
        return _HIDDEN
    safe = _without_secrets(value)
    return safe if safe is None or isinstance(safe, str) else json.dumps(safe, sort_keys=True)


def compare(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[Difference]:
    """Of two images' config documents. Times and history are left out."""
    old, new = _settings(before), _settings(after)
    differing = sorted(key for key in old | new if old.get(key) != new.get(key))
    return [
        Difference(kind, name, _shown(name, old.get((kind, name))), _shown(name, new.get((kind, name))))
        for kind, name in differing
    ]
