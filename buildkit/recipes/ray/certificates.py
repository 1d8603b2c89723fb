"""The certificates under `ca_certificates`: reading them as users save them, and the layer that trusts them."""

import base64
import json
import re
import ssl
from pathlib import Path

from buildkit.errors import BadInput
from buildkit.matrix.plan.images import RayImage
from buildkit.recipes.dockerfile import LayerSpec, Run, Stage
from buildkit.recipes.ray import places
from buildkit.recipes.tools import locked, steps
from buildkit.util.textfile import MAX_BYTES

LISTING = "ca-certificates.json"
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
PYTHONS_BUNDLE = f"{places.PREFIX}/ssl/cert.pem"
VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH")
"""For the clients that bring roots of their own: httpx and uv, requests and pip, boto3, and gRPC."""

_BLOCK = re.compile(rb"-----BEGIN ([A-Z0-9 #]+)-----([^-]*)(-----END \1-----)?")
_PKCS7_SIGNED_DATA = bytes.fromhex("06092a864886f70d010702")
_EXPORT = "Export your CA's certificate alone, as PEM or DER."
_CONVERSIONS = {
    "PKCS7": "Convert it: openssl pkcs7 -print_certs -in FILE -out ca.crt",
    "TRUSTED CERTIFICATE": "Convert it: openssl x509 -in FILE -out ca.crt",
}


def _is_certificate(der: bytes) -> bool:
    """Whether this is one certificate and no more. OpenSSL would overlook what follows it."""
    digits = der[1] - 0x80 if len(der) > 1 else 0
    if not (0 < digits < 4 and len(der) == 2 + digits + int.from_bytes(der[2 : 2 + digits])):
        return False
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=der)
    except ssl.SSLError:
        return False
    return True


def _of_block(path: Path, block: re.Match[bytes]) -> bytes:
    kind = block[1].decode()
    if kind != "CERTIFICATE":
        raise BadInput(f"{path} holds a {kind}, and not only certificates.", _CONVERSIONS.get(kind, _EXPORT))
    try:
        der = base64.b64decode(b"".join(block[2].split()), validate=True)
    except ValueError:
        der = b""
    if not (block[3] and _is_certificate(der)):
        line = block.string.count(b"\n", 0, block.start()) + 1
        raise BadInput(f"{path}:{line}: this certificate is damaged or cut short.", _EXPORT)
    return der


def read(path: Path) -> list[str]:
    """Return each certificate of a file, as PEM. Whatever else the file holds never leaves this function."""
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        cause = f"cannot read {path}, which is listed under ca_certificates: {error.strerror}."
        raise BadInput(cause, "Name each file, by its path from the matrix's folder.") from None
    if len(content) > MAX_BYTES:
        raise BadInput(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB.", _EXPORT)
    text = content.replace(b"\0", b"")  # so a file that PowerShell wrote as UTF-16 reads like any other
    if b"PRIVATE KEY--" in text:
        raise BadInput(f"{path} holds a private key, which no image may hold.", _EXPORT)
    if found := [content] if _is_certificate(content) else [_of_block(path, each) for each in _BLOCK.finditer(text)]:
        if text.count(b"-----END ") > len(found):
            raise BadInput(f"a certificate in {path} has lost its first line.", _EXPORT)
        return [ssl.DER_cert_to_PEM_cert(der) for der in found]
    if _PKCS7_SIGNED_DATA in content[:20]:
        raise BadInput(f"{path} is a PKCS #7 file.", f"{_CONVERSIONS['PKCS7']} -inform der")
    raise BadInput(f"{path}, which is listed under ca_certificates, is no certificate.", _EXPORT)


def listings(image: RayImage) -> dict[str, str]:
    """The file beside the Dockerfile that holds them, by the files that they came from. Most images have none."""
    listed = {name: read(image.root / name) for name in image.contents.ca_certificates}
    return {LISTING: json.dumps(listed, indent=2, sort_keys=True) + "\n"} if listed else {}


def variables(image: RayImage) -> dict[str, str]:
    """The image's variables that lead to the bundle. `env` may not point them elsewhere."""
    wanted = dict.fromkeys(VARIABLES, BUNDLE) if image.contents.ca_certificates else {}
    for name in (name for name in wanted if image.contents.env.get(name, BUNDLE) != BUNDLE):
        cause = f"{image.id}: 'env' sets {name}, so some clients would not trust the ca_certificates."
        raise BadInput(cause, f"Remove {name}, and list the certificates of that file under ca_certificates.")
    return wanted


def layer(interpreter: Stage, below: Stage) -> LayerSpec:
    """`interpreter` has Python's own roots, and `below` the system's."""
    make = Run(f"python3 /steps/certificate_layer.py /lock/{LISTING}", [locked(LISTING), places.lower(below)])
    return LayerSpec("certificates", Stage("certificates", interpreter, [steps("certificate_layer.py"), make]))
