"""Put one bundle into /out, for the system and for Python: the roots that either had, and the user's certificates."""

from __future__ import annotations

import hashlib
import json
import os
import re
import ssl
import subprocess
import sys
from pathlib import Path

from seal import LOWER, PREFIX, keep_folders, seal, staged

BUNDLE = Path("/etc/ssl/certs/ca-certificates.crt")
PYTHONS_BUNDLE = PREFIX / "ssl/cert.pem"
LOCAL = Path("/usr/local/share/ca-certificates")
IS_STRICT = "import ssl; print(ssl.VERIFY_X509_STRICT in ssl.create_default_context().verify_flags)"
STRICT_NEEDS = {
    "Basic Constraints: critical": "does not mark its basicConstraints as critical",
    "Key Usage:": "has no keyUsage",
    "Subject Key Identifier:": "has no subjectKeyIdentifier",
}


def certificates_in(bundle: Path) -> list[str]:
    found = re.findall(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", bundle.read_text("latin-1"), re.S)
    return [ssl.DER_cert_to_PEM_cert(ssl.PEM_cert_to_DER_cert(each)) for each in found]


def openssl(certificate: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([f"{PREFIX}/bin/openssl", *arguments], input=certificate, capture_output=True, text=True)


def field(certificate: str, *options: str) -> str:
    done = openssl(certificate, "x509", "-noout", *options)
    done.check_returncode()
    return done.stdout.strip()


def require_usable(certificate: str, file: str, is_strict: bool) -> None:
    """Stop at a certificate that would be in the bundle, and yet would not make Python trust a server."""
    what = f"The certificate of {field(certificate, '-subject').partition('=')[2]} in {file}"
    done = openssl(certificate, "verify", "-no_check_time", "-no-CApath", "-no-CAstore", f"-CAfile={staged(BUNDLE)}")
    if done.returncode:
        reason = "".join(re.findall(r"depth lookup: ?(.*)", done.stderr)[:1])
        issuer = field(certificate, "-issuer").partition("=")[2]
        sys.exit(f"{what} leads to no root ({reason}).\nList its issuer under ca_certificates too: {issuer}")
    extensions = field(certificate, "-ext", "basicConstraints,keyUsage,subjectKeyIdentifier,subjectAltName")
    lacks = [problem for text, problem in STRICT_NEEDS.items() if f"X509v3 {text}" not in extensions]
    is_a_servers = "CA:FALSE" in extensions or re.search(r"DNS:|IP Address:", extensions)
    if is_strict and lacks and not is_a_servers:
        sys.exit(
            f"{what} {' and '.join(lacks)}, so from version 3.13 Python refuses each server that it has signed.\n"
            "Have the CA's certificate issued again with these extensions, or give the image Python 3.12."
        )


def link_by_subject(certificate: str, file: Path) -> None:
    """The system's OpenSSL looks a certificate up by the hash of its subject."""
    subject, number = field(certificate, "-subject_hash"), 0
    folders = (staged(BUNDLE.parent), LOWER / BUNDLE.parent.relative_to("/"))
    while any(os.path.lexists(each / f"{subject}.{number}") for each in folders):
        number += 1
    (folders[0] / f"{subject}.{number}").symlink_to(file)


def main() -> None:
    listed = json.loads(Path(sys.argv[1]).read_text("utf-8"))
    own = {certificate: file for file, certificates in listed.items() for certificate in certificates}
    system, pythons = certificates_in(LOWER / BUNDLE.relative_to("/")), certificates_in(PYTHONS_BUNDLE)
    for folder in (BUNDLE.parent, LOCAL, PYTHONS_BUNDLE.parent):
        staged(folder).mkdir(parents=True)
    staged(BUNDLE).write_text("".join(dict.fromkeys([*system, *pythons, *own])))
    staged(PYTHONS_BUNDLE).symlink_to(BUNDLE)

    is_strict = subprocess.check_output([PREFIX / "bin/python", "-S", "-B", "-c", IS_STRICT], text=True) == "True\n"
    for certificate in (each for each in own if each not in system):
        if certificate not in pythons:
            require_usable(certificate, own[certificate], is_strict)
        # From here, update-ca-certificates takes it again in an image that is built on this one.
        file = LOCAL / f"ray-buildkit-{hashlib.sha256(certificate.encode()).hexdigest()[:16]}.crt"
        staged(file).write_text(certificate)
        link_by_subject(certificate, file)
    keep_folders(LOWER)
    seal()


main()
