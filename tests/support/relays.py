"""Relays on loopback that drop the first connections of each client, and otherwise pass requests on."""

import os
import re
import socket
import threading
from collections import Counter
from urllib.parse import urlsplit

from pypi_simple import PYPI_SIMPLE_ENDPOINT
from rattler import Channel

from buildkit.util import http
from tests.support.servers import Server
from tests.support.tools import run

_PASSED_ON = ("Accept", "Range")
_PASSED_BACK = ("Content-Type", "Content-Range", "Accept-Ranges", "Docker-Content-Digest", "Last-Modified")


def python_index():
    return os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("PIP_INDEX_URL") or PYPI_SIMPLE_ENDPOINT


def conda_channel():
    return Channel(os.environ.get("RAY_BUILDKIT_CONDA_CHANNEL") or "conda-forge").base_url


def go_proxy(go):
    return re.split("[,|]", run(go, "env", "GOPROXY").stdout.strip())[0]


class Relay(Server):
    """Stands for the server of `upstream`, at `url`.

    It drops a client's connections until that client has asked `drops` times for one and the same path. So a number
    that is as high as the client's own tries makes the client fail once.
    """

    def __init__(self, upstream, drops):
        super().__init__()
        parts = urlsplit(upstream)
        self.origins = [f"{parts.scheme}://{parts.netloc}"]
        self.url = f"http://{self.host}{parts.path}".rstrip("/")
        self.drops, self.lock, self.session = drops, threading.Lock(), http.Session()
        self.arm()

    def arm(self):
        """Begin to drop again."""
        self.dropped, self.served = {}, Counter()

    def finish_request(self, connection, address):
        if connection.recv(1, socket.MSG_PEEK) == b"\x16":  # answer a TLS greeting as any plain server does
            connection.recv(1 << 16)
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n")
        else:
            super().finish_request(connection, address)

    def respond(self, request):
        client = re.match(r"[\w-]*", request.headers.get("User-Agent", ""))[0].lower()
        with self.lock:
            paths = self.dropped.setdefault(client, Counter())
            if max(paths.values(), default=0) < self.drops:
                paths[request.path] += 1
                return request.reset()
            self.served[client] += 1
        return request.answer(*self.forward(request))

    def forward(self, request):
        number, path = re.fullmatch(r"(?:/-(\d+))?(.*)", request.path).groups("0")
        headers = {name: ", ".join(request.headers.get_all(name)) for name in _PASSED_ON if name in request.headers}
        url, headers = self.origins[int(number)] + path, headers | {"Accept-Encoding": "identity"}
        response = self.session.request(request.command, url, headers=headers, timeout=120)
        kept = {name: response.headers[name] for name in _PASSED_BACK if name in response.headers}
        if request.command == "HEAD":
            kept["Content-Length"] = response.headers.get("Content-Length", 0)
        return response.status_code, self.content_of(response), kept

    def content_of(self, response):
        return response.content


class IndexRelay(Relay):
    """An index may keep its files on another server. Their links are made to lead through the relay too."""

    def content_of(self, response):
        if not response.url.endswith("/"):
            return response.content
        page = response.content
        for before, origin in set(re.findall(rb'(href="|"url": ?")(https?://[^/"]+)', page)):
            with self.lock:
                if origin.decode() not in self.origins:
                    self.origins.append(origin.decode())
            own = f"http://{self.host}/-{self.origins.index(origin.decode())}/"
            page = page.replace(before + origin + b"/", before + own.encode())
        return page
