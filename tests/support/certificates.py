"""Certificate authorities and servers' certificates, made by openssl."""

from dataclasses import dataclass
from pathlib import Path

from tests.support.tools import program, run

AUTHORITY = ("basicConstraints=critical,CA:TRUE", "keyUsage=keyCertSign")
OLD_AUTHORITY = ("basicConstraints=CA:TRUE",)
"""As many companies have one. curl accepts it, and Python's default context does not from 3.13."""
SERVER = ("subjectAltName=IP:127.0.0.1,DNS:localhost",)


@dataclass
class Issued:
    certificate: Path
    key: Path


def issue(folder, name, extensions=AUTHORITY, by=None):
    """With no `by`, it signs itself."""
    made = Issued(folder / f"{name}.crt", folder / f"{name}.key")
    command = [program("openssl"), "req", "-x509", "-config", "/dev/null", "-subj", f"/CN={name}", "-nodes"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", made.key, "-out", made.certificate]
    identifiers = ("subjectKeyIdentifier=hash", *(["authorityKeyIdentifier=keyid"] if by else []))
    command += [f"-addext={each}" for each in (*extensions, *identifiers)]
    run(*command, *(["-CA", by.certificate, "-CAkey", by.key] if by else []))
    return made
