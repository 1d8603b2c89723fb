"""One image with `ca_certificates` and with models that are unpacked, and what its programs make of them."""

import gzip
import json
import ssl

import pytest

from buildkit.checks.audit import ScannedImage, lookup
from buildkit.runtime.lab import RESTRICTED, Lab
from tests.support import tiny_ray
from tests.support.archives import zipped
from tests.support.certificates import OLD_AUTHORITY, SERVER, issue
from tests.support.hub import Hub
from tests.support.images import Link, Moded, tar
from tests.support.layered import Checkout, wheel_of
from tests.support.packages import put

CLIENTS = ("ssl", "requests", "httpx", "aiohttp", "boto3", "wget", "openssl", "openssl's folder")
# It gets a server's key and certificate, serves on loopback, and prints what each client says.
ASK = """
import asyncio, http.server, json, os, ssl, subprocess, sys, threading, urllib.request
import aiohttp, boto3, botocore.config, httpx, requests

class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response_only(200)
        self.send_header("Content-Length", "0")
        self.end_headers()
    do_GET = do_HEAD

with open("/dev/shm/server.pem", "w") as file:
    file.write(sys.stdin.read())
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(file.name)
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
server.handle_error = lambda *_: None
server.socket = context.wrap_socket(server.socket, server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
host = f"127.0.0.1:{server.server_port}"
url = f"https://{host}"

async def with_aiohttp():
    async with aiohttp.ClientSession() as session, session.get(url):
        pass

def with_boto3():
    login = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "region_name": "us-east-1"}
    config = botocore.config.Config(retries={"max_attempts": 0}, defaults_mode="legacy")
    boto3.client("s3", endpoint_url=url, config=config, **login).head_bucket(Bucket="own")

def program(*command):
    done = subprocess.run(command, input="", capture_output=True, text=True, env={"PATH": os.environ["PATH"]})
    assert done.returncode == 0, done.stderr

connect = ("openssl", "s_client", "-verify_return_error", "-connect", host)
clients = {
    "ssl": lambda: urllib.request.urlopen(url),
    "requests": lambda: requests.get(url),
    "httpx": lambda: httpx.get(url),
    "aiohttp": lambda: asyncio.run(with_aiohttp()),
    "boto3": with_boto3,
    "wget": lambda: program("wget", "--no-hsts", "-O-", url),
    "openssl": lambda: program(*connect),
    "openssl's folder": lambda: program(*connect, "-no-CAfile", "-no-CAstore"),
}
said = {}
for name, client in clients.items():
    try:
        client()
        said[name] = "trusted"
    except Exception as error:
        said[name] = "untrusted" if "certificate" in str(error).lower() else repr(error)
print(json.dumps(said))
"""
MISSING_ROOTS = """
import glob, ssl
def of(context):
    return set(context.get_ca_certs(binary_form=True))
public = set()
for file in ("/opt/ray/ssl/cacert.pem", *glob.glob("/usr/share/ca-certificates/mozilla/*.crt")):
    public |= of(ssl.create_default_context(cafile=file))
print(len(public) > 100, len(public - of(ssl.create_default_context())))
"""


def built(folder, native, status=0, **ray):
    checkout = Checkout(folder)
    tiny_ray.write_matrix(folder, ray, registry="localhost:5000", architectures=[native])
    checkout.run("lock")
    checkout.run("render")
    return checkout, checkout.run("build", status=status).output


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Each server's key and certificate, by the authority that has signed it."""
    folder = tmp_path_factory.mktemp("authorities")
    authorities = {name: issue(folder, name) for name in ("corp", "lab", "stranger")}
    issued = {name: issue(folder, f"of-{name}", SERVER, by=each) for name, each in authorities.items()}
    return folder, {name: each.key.read_bytes() + each.certificate.read_bytes() for name, each in issued.items()}


@pytest.fixture(scope="module")
def container(tmp_path_factory, engine, native, servers):
    """It runs as an arbitrary user, with a read-only root."""
    corp, lab = ((servers[0] / f"{name}.crt").read_text() for name in ("corp", "lab"))
    saved = {"corp.cer": ssl.PEM_cert_to_DER_cert(corp), "lab.pem": lab.replace("\n", "\r\n")}
    folder = put(tmp_path_factory.mktemp("trust"), saved)
    with tiny_ray.index(), Hub({}) as storage:
        storage.plain["a.zip"] = zipped({"punkt/english.txt": "words\n"})
        tools = {"bin/hello": Moded("#!/bin/sh\necho hello\n", 0o4700, 7), "hi": Link("bin/hello")}
        storage.plain["b.tgz"] = gzip.compress(tar(tools))
        archives = {"/opt/nltk_data/punkt": "a.zip", "/opt/tools": "b.tgz"}
        models = {path: {"url": f"{storage.url}/files/{name}", "unpack": True} for path, name in archives.items()}
        flavors = {"cpu": {"ca_certificates": "lab.pem", "models": models}}
        pip = ["requests", "httpx", "aiohttp", "boto3"]
        checkout, _ = built(folder, native, pip=pip, ca_certificates="corp.cer", flavors=flavors)
    assert "ca-certificates" in checkout.run("smoke", "--level", "quick", "--json").output
    (source,) = lookup.in_store(checkout.project, "ray-2.61.0-py312-cpu")
    with Lab(engine, folder) as lab:
        yield lab.idle(lab.load(ScannedImage(source)), "trust", **RESTRICTED, user=f"{lab.arbitrary_uid}:0")


@pytest.mark.parametrize(
    ("shell", "signer", "verdict"),
    [("-lc", "corp", "trusted"), ("-c", "lab", "trusted"), ("-c", "stranger", "untrusted")],
)
def test_every_client_trusts_the_listed_authorities_alone(container, servers, shell, signer, verdict):
    said = container.require(["/bin/bash", shell, 'python -c "$0"', ASK], 120, "asking", servers[1][signer])
    assert json.loads(said.splitlines()[-1]) == dict.fromkeys(CLIENTS, verdict)


def test_the_public_roots_of_the_system_and_of_python_stay(container):
    for start in ([], ["env", "-i"]):
        assert container.require([*start, "/opt/ray/bin/python", "-c", MISSING_ROOTS], 60, "it").split() == [
            "True",
            "0",
        ]


def test_archives_are_unpacked_for_any_user(container):
    script = "cat /opt/nltk_data/punkt/english.txt; /opt/tools/hi; stat -c '%a %u' /opt/tools/bin/hello"
    assert container.require(["/bin/bash", "-ec", script], 60, "it").split() == ["words", "hello", "755", "1000"]


@pytest.mark.long
def test_a_certificate_that_would_give_python_no_trust_stops_the_build(tmp_path, engine, native):
    issue(tmp_path, "issuing", by=issue(tmp_path, "root"))
    issue(tmp_path, "old", OLD_AUTHORITY)
    ray = {"ray/scripts/scripts.py": "", "ray-2.61.0.data/scripts/ray": "#!python\n"}
    for_any_python = {
        name.replace("cp312", "cp313"): content
        for machine in ("x86_64", "aarch64")
        for name, content in wheel_of("ray", "2.61.0", ray, machine=machine).items()
    }
    with tiny_ray.index(for_any_python):
        _, said = built(tmp_path, native, 1, python="3.13", ca_certificates="issuing.crt")
        assert "List its issuer under ca_certificates too: CN=root" in said
        _, said = built(tmp_path, native, 1, python="3.13", ca_certificates="old.crt")
        assert "does not mark its basicConstraints as critical and has no keyUsage" in said
        built(tmp_path, native, python="3.13", ca_certificates=["issuing.crt", "root.crt"])
