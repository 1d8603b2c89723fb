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
_SHORTEST_SECRET = 6  # a shorter one would also match words and numbers
_secrets: set[str] = set()


def remember(secret: str | None) -> None:
    """Have `redact` hide this value wherever it stands."""
    if secret and len(secret) >= _SHORTEST_SECRET:
        _secrets.update((secret, quote(secret, safe="")))


def redact(text: str) -> str:
    """The text without logins in URLs and image names, and without the secrets that were remembered."""
    if "@" in text:
        text = _BARE_LOGIN.sub("", without_login(text))
    text = _QUERY_SECRET.sub(r"\1***", text)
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
