"""CA bundles. Most clients take one in place of their own roots, so a private CA is handed on together with those."""

import atexit
import os
import re
import ssl
import tempfile
from functools import cache
from pathlib import Path

_CERTIFICATE = re.compile(rb"-----BEGIN [A-Z ]*CERTIFICATE-----.*?-----END [A-Z ]*CERTIFICATE-----", re.S)


@cache
def _split(content: bytes) -> tuple[bytes, ...]:
    return tuple(_CERTIFICATE.findall(content))


def certificates(bundle: Path) -> tuple[bytes, ...]:
    """Each certificate of a PEM file."""
    return _split(bundle.read_bytes())


def system_roots() -> Path:
    """The system's bundle, whatever the environment says; Mozilla's where Python knows of none, as on macOS."""
    known = (ssl.get_default_verify_paths().openssl_cafile, "/etc/ssl/certs/ca-certificates.crt")
    if found := next(filter(os.path.isfile, known), None):
        return Path(found)
    from requests.utils import DEFAULT_CA_BUNDLE_PATH

    return Path(DEFAULT_CA_BUNDLE_PATH)


@cache
def _written(content: tuple[bytes, ...]) -> Path:
    descriptor, name = tempfile.mkstemp(prefix="ray-buildkit-", suffix=".crt")
    with os.fdopen(descriptor, "wb") as file:
        file.write(b"\n".join(content) + b"\n")
    atexit.register(Path(name).unlink, missing_ok=True)
    return Path(name)


def with_system_roots(*bundles: Path) -> Path:
    """A bundle that holds the system's roots and these. A new one lasts as long as this process."""
    held = {bundle: certificates(bundle) for bundle in (*bundles, system_roots())}
    whole = tuple(dict.fromkeys(each for found in reversed(held.values()) for each in found))
    return next((bundle for bundle, found in held.items() if set(found) == set(whole)), None) or _written(whole)
