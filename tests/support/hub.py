"""A small stand-in for Hugging Face that also serves plain files, and that can misbehave."""

import hashlib
import json
import re
from urllib.parse import unquote, urlsplit

from tests.support.servers import Server

REPOSITORY = "acme/tiny"


class Hub(Server):
    """Has the model acme/tiny, and `plain` files under /files/. `fault(request)` returns true if it has answered."""

    def __init__(self, files):
        super().__init__()
        self.url = f"http://{self.host}"
        self.commits, self.branches, self.plain = {}, {}, {}
        self.authorization = None
        self.fault = None
        self.seen = []
        self.push(files)

    def push(self, files, branch="main"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[commit], self.branches[branch] = dict(files), commit
        return commit

    @property
    def downloads(self):
        return [path.rpartition("/")[2] for path, _ in self.seen if "/resolve/" in path or path.startswith("/files/")]

    def respond(self, request):
        path = unquote(urlsplit(request.path).path)
        self.seen.append((path, request.headers.get("Authorization")))
        if self.fault and self.fault(request):
            return
        if self.authorization and request.headers.get("Authorization") != self.authorization:
            request.answer(401, b"{}")
        elif asked := re.fullmatch(rf"/api/models/{REPOSITORY}(?:/revision/(.+))?", path):
            revision = asked[1] or "main"
            commit = self.branches.get(revision, revision)
            if commit in self.commits:
                request.answer(200, json.dumps({"id": REPOSITORY, "sha": commit}).encode())
            else:
                request.answer(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
        elif asked := re.fullmatch(rf"/api/models/{REPOSITORY}/tree/(\w+)", path):
            request.answer(200, json.dumps([entry(*file) for file in self.commits[asked[1]].items()]).encode())
        elif asked := re.fullmatch(rf"/{REPOSITORY}/resolve/(\w+)/(.+)", path):
            request.answer(200, self.commits[asked[1]][asked[2]])
        elif path.removeprefix("/files/") in self.plain:
            request.answer(200, self.plain[path.removeprefix("/files/")])
        else:
            request.answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})


def entry(name, content):
    """As on the real hub, only the large files, here *.bin, are listed with their SHA-256."""
    listed = {"type": "file", "path": name, "size": len(content), "oid": "0" * 40}
    if name.endswith(".bin"):
        listed["lfs"] = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 133}
    return listed
