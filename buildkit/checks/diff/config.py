"""Compare how two images start: their variables, labels, user, command and the like.

What looks like a secret is hidden. A diff ends up in pull requests, which more people can read than the image.
"""

import json
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from buildkit.checks.diff.model import Difference
from buildkit.util.redact import redact

_HIDDEN = "***"
_SECRET_WORDS = {"key", "keys", "pass", "pw", "pwd", "auth", "authorization", "cookie", "dsn", "pat", "salt"}
_SECRET_PARTS = re.compile(r"token(?!s|iz)|secret|passw|passphrase|credential|(api|access|private|license)key")
_NAME_AND_VALUE = re.compile(
    r"""(?P<head>(?<![\w.-])(?:(?P<option>--?[\w.-]+)[= ]+|(?P<name>[\w.-]+)["']?[=:] *)(?:(?:Bearer|Basic) +)?)"""
    r"""(?=(?P<value>"[^"]*"|'[^']*'|[^\s-]\S*))"""
)


def _is_secret_name(name: str) -> bool:
    """Whether a variable, label or option with this name probably holds a secret."""
    words = re.split(r"[^a-z0-9]+", name.lower())
    return bool(_SECRET_WORDS.intersection(words) or _SECRET_PARTS.search(name.lower()))


def _in_text(text: str) -> str:
    """Hide the values in `--token VALUE`, `PASSWORD=VALUE` and `Authorization: VALUE`."""
    text = redact(text)
    for found in reversed(list(_NAME_AND_VALUE.finditer(text))):
        if _is_secret_name(found["option"] or found["name"]):
            text = text[: found.start("value")] + _HIDDEN + text[found.end("value") :]
    return text


def _is_secret_option(word: object) -> bool:
    return isinstance(word, str) and bool(re.fullmatch(r"--?[\w.-]+", word)) and _is_secret_name(word)


def _in_word(word: Any) -> Any:
    """In a list of words, a value runs to the end of its word, spaces included."""
    option, equals, _ = word.partition("=") if isinstance(word, str) else ("", "", "")
    return f"{option}={_HIDDEN}" if equals and _is_secret_option(option) else _without_secrets(word)


def _without_secrets(value: Any) -> Any:
    """Return a text, a command or a mapping of them with no secret in it."""
    if isinstance(value, dict):
        return {name: _HIDDEN if _is_secret_name(name) else _without_secrets(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_HIDDEN if _is_secret_option(before) else _in_word(word) for before, word in pairwise([None, *value])]
    return _in_text(value) if isinstance(value, str) else value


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
    if value and _is_secret_name(name):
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
