"""Hide what looks like a secret. A diff ends up in pull requests, which more people can read than the image."""

import re
from itertools import pairwise
from typing import Any

from buildkit.util.redact import redact

HIDDEN = "***"
_SECRET_WORDS = {"key", "keys", "pass", "pw", "pwd", "auth", "authorization", "cookie", "dsn", "pat", "salt"}
_SECRET_PARTS = re.compile(r"token(?!s|iz)|secret|passw|passphrase|credential|(api|access|private|license)key")
_NAME_AND_VALUE = re.compile(
    r"""(?P<head>(?<![\w.-])(?:(?P<option>--?[\w.-]+)[= ]+|(?P<name>[\w.-]+)["']?[=:] *)(?:(?:Bearer|Basic) +)?)"""
    r"""(?=(?P<value>"[^"]*"|'[^']*'|[^\s-]\S*))"""
)


def is_secret_name(name: str) -> bool:
    """Whether a variable, label or option with this name probably holds a secret."""
    words = re.split(r"[^a-z0-9]+", name.lower())
    return bool(_SECRET_WORDS.intersection(words) or _SECRET_PARTS.search(name.lower()))


def _in_text(text: str) -> str:
    """Hide the values in `--token VALUE`, `PASSWORD=VALUE` and `Authorization: VALUE`."""
    text = redact(text)
    for found in reversed(list(_NAME_AND_VALUE.finditer(text))):
        if is_secret_name(found["option"] or found["name"]):
            text = text[: found.start("value")] + HIDDEN + text[found.end("value") :]
    return text


def _is_secret_option(word: object) -> bool:
    return isinstance(word, str) and bool(re.fullmatch(r"--?[\w.-]+", word)) and is_secret_name(word)


def _in_word(word: Any) -> Any:
    """In a list of words, a value runs to the end of its word, spaces included."""
    option, equals, _ = word.partition("=") if isinstance(word, str) else ("", "", "")
    return f"{option}={HIDDEN}" if equals and _is_secret_option(option) else hidden(word)


def hidden(value: Any) -> Any:
    """Return a text, a command or a mapping of them with no secret in it."""
    if isinstance(value, dict):
        return {name: HIDDEN if is_secret_name(name) else hidden(each) for name, each in value.items()}
    if isinstance(value, list):
        return [HIDDEN if _is_secret_option(before) else _in_word(word) for before, word in pairwise([None, *value])]
    return _in_text(value) if isinstance(value, str) else value
