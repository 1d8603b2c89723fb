"""The one place that takes logins out of text. Errors, progress, results, logs and locks all pass through it."""

import re
from urllib.parse import quote, unquote

# People paste logins unescaped, so one may hold '@', and after its ':' also '/' or '#'.
_USER_AND_PASSWORD = r"[^\s/]*:[^\s/]*@"
_WITH_A_SLASH = r"[^\s/:\[]*:(?!\d*(?:[/\s'\")]|$))\S*?@(?:[^\s/]*@)?"  # the ':' is not that of a port
_TOKEN_ALONE = r"[^\s/]*@"
_LOGIN = re.compile(rf"(?<=://)(?:{_USER_AND_PASSWORD}|{_WITH_A_SLASH}|{_TOKEN_ALONE})")
_BARE_LOGIN = re.compile(r"(?<![^\s'\"(=])[^\s/:'\"(=]+:(?!//)[^\s/]+@(?!sha256)(?=[\w-]+[.:/])")
_QUERY_SECRET = re.compile(r"(?i)([?&][\w-]*(?:token|password|secret|signature|key)=)[^\s&'\"]+")
_CHANNEL_TOKEN = re.compile(r"(://[^\s/]+/t/)[\w-]{8,}(?=/)")  # as conda writes the URL of a private channel
_SHORTEST_SECRET = 6  # a shorter one would also match words and numbers
_secrets: set[str] = set()
_passwords: set[str] = set()
_TOKEN = re.compile(r"(?=.*\d)[\w-]{20,}")
_SECRET_WORDS = {"key", "keys", "pass", "pw", "pwd", "auth", "authorization", "cookie", "dsn", "pat", "salt"}
_SECRET_PARTS = re.compile(r"token(?!s|iz)|secret|passw|passphrase|credential|(api|access|private|license)key")
_NAME_AND_VALUE = re.compile(
    r"""(?P<head>(?<![\w.-])(?:(?P<option>--?[\w.-]+)[= ]+|(?P<name>[\w.-]+)["']?[=:] *)(?:(?:Bearer|Basic) +)?)"""
    r"""(?=(?P<value>"[^"]*"|'[^']*'|[^\s-]\S*))"""
)
_RANDOM_LOOKING = re.compile(r"(?<![^\W_])(?:(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{16,}|[a-z]{28,}|AKIA\w{16})", re.I)
_LOGS_IN = re.compile(r"(?i)login|basic|netrc|sshpass|mysql")
_USER_OPTION = re.compile(r"(?<!\S)(-u|--user)([= ]+)\S+:\S+")


def hide(value: str | None) -> None:
    """Have `redact` hide this value wherever it stands."""
    if value and len(value) >= _SHORTEST_SECRET:
        _secrets.update((value, quote(value, safe="")))


def note_password(password: str | None) -> None:
    """Note a password or token that this run has read, so that no image may hold it."""
    if password and not password.startswith("${"):  # a variable that is not set stays as it was written
        _passwords.add(password)


def remember(password: str | None) -> None:
    """Note a password that may also turn up in some program's output, and hide it there."""
    hide(password)
    note_password(password)


def remember_login(user: str | None, password: str | None) -> None:
    """Note a login. A name that comes with no password is hidden, and counts as one if it has the form of a token."""
    hide(password or user)
    note_password(password or (user if _TOKEN.fullmatch(user or "") else None))


def passwords() -> set[str]:
    """Return the passwords that this run has read so far."""
    return _passwords.copy()


def redact(text: str) -> str:
    """The text without logins in URLs and image names, and without the secrets that were remembered."""
    if "@" in text:
        text = _BARE_LOGIN.sub("", without_login(text))
    text = _CHANNEL_TOKEN.sub(r"\1***", _QUERY_SECRET.sub(r"\1***", text))
    for secret in sorted(_secrets.copy(), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def without_login(text: str) -> str:
    """A URL as it may be stored."""
    return _LOGIN.sub("", text)


def with_escaped_login(url: str) -> str:
    """The URL as other programs read it: with its login percent-encoded."""

    def escaped(login: re.Match[str]) -> str:
        parts = login[0].removesuffix("@").split(":", 1)
        return ":".join(quote(unquote(part), safe="") for part in parts) + "@"

    return _LOGIN.sub(escaped, url, count=1)


def is_secret_name(name: str) -> bool:
    """Whether a variable, label or option with this name probably holds a secret."""
    words = re.split(r"[^a-z0-9]+", name.lower())
    return bool(_SECRET_WORDS.intersection(words) or _SECRET_PARTS.search(name.lower()))


def speaks_of_secret(text: str) -> bool:
    """Whether a script has a word such as `password` or `login`. The value may then stand anywhere in it."""
    return is_secret_name(text) or bool(_LOGS_IN.search(text))


def without_named_secrets(text: str) -> str:
    """Hide the values in `--token VALUE`, `PASSWORD=VALUE` and `Authorization: VALUE`."""
    text = redact(text)
    for found in reversed(list(_NAME_AND_VALUE.finditer(text))):
        if is_secret_name(found["option"] or found["name"]):
            text = text[: found.start("value")] + "***" + text[found.end("value") :]
    return text


def without_likely_secrets(text: str) -> str:
    """Also hide each word that looks like a token. That hides digests too, which is the smaller harm."""
    return _RANDOM_LOOKING.sub("***", _USER_OPTION.sub(r"\1\2***", without_named_secrets(text)))


def may_hold_secret(text: str) -> bool:
    """Whether text of a user's is better not copied into a file."""
    return without_likely_secrets(text) != text
