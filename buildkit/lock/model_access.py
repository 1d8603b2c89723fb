"""The addresses and logins that reach a model's files. They belong to the machine, so no lock or image has them."""

import os
import re
from urllib.parse import urlsplit

from buildkit.errors import NotReady
from buildkit.util import redact

_VARIABLE = re.compile(r"\$\{(\w+)\}")


def hub_endpoint() -> str:
    """Hugging Face, or the mirror that HF_ENDPOINT names."""
    endpoint = os.environ.get("HF_ENDPOINT", "").strip().rstrip("/") or "https://huggingface.co"
    try:
        parts = urlsplit(endpoint)
        is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # the hub's client could not even be imported with such a value
        is_url = False
    if not is_url:
        remedy = "Write it like https://hub.example, with any login in it percent-encoded, or unset it."
        raise NotReady("HF_ENDPOINT is not a URL.", remedy)
    return endpoint


def hub_token() -> str:
    """HF_TOKEN, or the token that `hf auth login` has stored. It is empty if there is neither."""
    from huggingface_hub import get_token  # slow to import

    token = get_token() or ""
    redact.remember(token)
    return token


def unset_variables(url: str) -> list[str]:
    """The names of the ${VARIABLES} in a URL that have no value on this machine."""
    return [name for name in _VARIABLE.findall(url) if not os.environ.get(name, "").strip()]


def filled_url(url: str) -> str:
    """The URL with its ${VARIABLES} filled in and its login escaped. The values are treated as secrets from now on."""

    def value(variable: re.Match[str]) -> str:
        found = os.environ[variable[1]].strip()
        redact.remember(found)
        return found

    return redact.with_escaped_login(_VARIABLE.sub(value, url))
