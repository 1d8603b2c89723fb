"""The real registry, and what stands in front of it: a proxy that injects faults, and a token server."""

import base64
import http.client
import json
import secrets
import socket
import ssl
import struct
import subprocess
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from buildkit.release.local_registry import listens
from buildkit.util import tasks
from tests.support.tools import program, run

USER, PASSWORD = "publisher", "correct-horse"
HTPASSWD = f"{USER}:$2b$04$35O5wKE3R93ugPPD8BkMme0YS.mA9pqvgHy81viKUT/PcE59bv4Xe\n"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@dataclass
class Registry:
    host: str
    folder: Path

    def blob_file(self, digest):
        return self.folder / "docker/registry/v2/blobs/sha256" / digest[7:9] / digest[7:] / "data"


@contextmanager
def registry(folder, http=None, **sections):
    port = free_port()
    config = {
        "version": "0.1",
        "log": {"level": "error", "accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(folder)}, "delete": {"enabled": True}},
        "http": {"addr": f"127.0.0.1:{port}", "relativeurls": True, **(http or {})},
        **sections,
    }
    (folder / "config.yml").write_text(json.dumps(config))
    with (folder / "log").open("w") as log:
        process = subprocess.Popen([program("docker-registry"), "serve", folder / "config.yml"], stdout=log, stderr=log)
    try:
        assert tasks.poll(lambda: listens(port), 30, 0.05), (folder / "log").read_text()
        yield Registry(f"127.0.0.1:{port}", folder)
    finally:
        process.terminate()
        process.wait()


def certificate(folder, name="test"):
    key, cert = folder / "key.pem", folder / "cert.pem"
    names = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    run(program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names, "-keyout", key, "-out", cert)
    return key, cert


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.respond(self)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def handle(self):
        is_secure = isinstance(self.connection, ssl.SSLSocket)
        if is_secure or self.connection.recv(1, socket.MSG_PEEK) != b"\x16":  # else hang up on a TLS greeting
            super().handle()

    def answer(self, status, body=b"", headers=None):
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, respond=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        if respond:
            self.respond = respond

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        pass  # clients are cut off and killed on purpose


class Proxy(Server):
    """Passes requests to the real registry. `fault(number, request)` returns true if it has dealt with one."""

    def __init__(self, upstream):
        super().__init__()
        self.upstream = upstream
        self.token = None
        self.lock = threading.Lock()
        self.arm()

    def arm(self, fault=None):
        self.fault, self.seen = fault, []

    @property
    def writes(self):
        return [(method, path) for method, path in self.seen if method not in ("GET", "HEAD")]

    def demand_new_token(self):
        self.token = secrets.token_hex(8)

    def challenge(self, request):
        request.answer(401, headers={"WWW-Authenticate": f'Bearer realm="http://{self.host}/token",service="test"'})

    def respond(self, request):
        with self.lock:
            self.seen.append((request.command, request.path))
            number, fault = len(self.seen), self.fault
        if fault and fault(number, request):
            return
        if request.path.startswith("/token"):
            request.answer(200, json.dumps({"token": self.token}).encode())
        elif self.token and request.headers.get("Authorization") != f"Bearer {self.token}":
            self.challenge(request)
        else:
            request.answer(*self.forward(request))

    def forward(self, request, method=None):
        connection = http.client.HTTPConnection(self.upstream, timeout=30)
        try:
            headers = {name: value for name, value in request.headers.items() if name != "Content-Length"}
            connection.request(method or request.command, request.path, None if method else request.body, headers)
            response = connection.getresponse()
            kept = {name: value for name, value in response.getheaders() if name != "Transfer-Encoding"}
            return response.status, response.read(), kept
        finally:
            connection.close()


class TokenServer(Server):
    """Signs real tokens, which the real registry checks."""

    def __init__(self, key, cert):
        super().__init__()
        self.key, self.issued = key, []
        self.chain = "".join(cert.read_text().splitlines()[1:-1])
        self.lifetime = 60

    def respond(self, request):
        query = parse_qs(request.body.decode() or urlsplit(request.path).query)
        basic = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        known = request.headers.get("Authorization") == basic or query.get("refresh_token") == [PASSWORD]
        if not known and (request.headers.get("Authorization") or request.body):
            return request.answer(
                401, json.dumps({"errors": [{"code": "DENIED", "message": str(request.headers)}]}).encode()
            )
        scopes = [scope.split(":") for asked in query.get("scope", []) for scope in asked.split()]
        access = [
            {"type": kind, "name": name, "actions": actions.split(",") if known else ["pull"]}
            for kind, name, actions in scopes
        ]
        claims = {"iss": "test", "aud": "test", "sub": USER, "exp": int(time.time()) + 60, "nbf": 0, "access": access}

        def encode(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        signed = b".".join(
            encode(json.dumps(part).encode()) for part in ({"typ": "JWT", "alg": "RS256", "x5c": [self.chain]}, claims)
        )
        signature = subprocess.run(
            ["openssl", "dgst", "-sha256", "-sign", self.key], input=signed, capture_output=True, check=True
        ).stdout
        self.issued.append((signed + b"." + encode(signature)).decode())
        return request.answer(200, json.dumps({"access_token": self.issued[-1], "expires_in": self.lifetime}).encode())
