"""An upload that breaks goes on where it stopped, and a registry that cannot resume still gets the right blob."""

import os
import re
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

import pytest

from buildkit.errors import Failure
from buildkit.registry import manifests, uploads
from buildkit.registry.manifests import Descriptor
from buildkit.registry.registry import Registries
from buildkit.registry.transport import RegistryError
from tests.support import servers
from tests.support.images import HASTY

DATA = os.urandom(100_000)
BLOB = Descriptor.of(manifests.LAYER, DATA)


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr(uploads, "PART_SIZES", tuple(size // 1000 for size in uploads.PART_SIZES))


@dataclass
class Source:
    data: bytes = DATA
    reads: int = 0

    def blob(self, blob):
        self.reads += 1
        return manifests.verified((self.data[at : at + 3000] for at in range(0, len(self.data), 3000)), blob, "")


def push(repository, source=None):
    counts = []
    assert Registries(HASTY).repository(repository).push_blob(source or Source(), BLOB, sent=counts.append)
    assert sum(counts) == BLOB.size


class Uploads(servers.Server):
    """Takes uploads as the big registries do, by their docs and issues. Sizes are a thousandth of theirs."""

    def __init__(self, *, ends_after, times=1000, keeps=True, tells=True, parts=range(10**6), stuck=False, adds=0):
        super().__init__()
        self.ends_after, self.times, self.keeps, self.tells = ends_after, times, keeps, tells
        self.parts, self.stuck, self.adds = parts, stuck, adds
        self.uploads, self.blob, self.received = [], None, 0

    def respond(self, request):
        if request.command == "POST":
            self.uploads.append(bytearray())
            return request.answer(202, headers={"Location": f"/v2/a/blobs/uploads/{len(self.uploads) - 1}"})
        if not (upload := re.search(r"uploads/(\d+)", request.path)):
            return request.answer(200 if self.blob else 404)
        held = self.uploads[int(upload[1])]
        if request.command in ("GET", "DELETE"):
            stated = min(len(held), 8388) if self.stuck else len(held) + self.adds
            return request.answer(204 if self.tells else 404, headers={"Range": f"0-{max(stated - 1, 0)}"})
        return self.write(request, held)

    def write(self, request, held):
        start = request.headers.get("Content-Range", "").partition("-")[0]
        if start and int(start) != len(held) and not self.adds:
            return request.answer(416)
        if request.command == "PATCH" and len(request.body) not in self.parts:
            return request.answer(416 if self.parts else 405)
        if len(request.body) > self.ends_after and self.times:
            self.times -= 1
            self.received += self.ends_after
            held += request.body[: self.ends_after] if self.keeps else b""
            return request.reset()
        held += request.body
        self.received += len(request.body)
        if request.command == "PATCH":
            return request.answer(201 if self.stuck else 202)
        if parse_qs(urlsplit(request.path).query)["digest"] != [manifests.digest_of(held)]:
            return request.answer(400)
        self.blob = bytes(held)
        return request.answer(201)


@pytest.mark.parametrize(
    ("habits", "most"),
    [
        pytest.param({"ends_after": 60_000}, 100_000, id="distribution 3"),
        pytest.param({"ends_after": 3_000}, 100_000, id="more breaks than tries"),
        pytest.param({"ends_after": 30_000, "keeps": False, "tells": False, "parts": range(4195)}, 130_000, id="GHCR"),
        pytest.param(
            {"ends_after": 30_000, "keeps": False, "parts": range(5243, 20_000), "stuck": True}, 130_000, id="ECR"
        ),
        pytest.param({"ends_after": 30_000, "times": 1, "parts": ()}, 130_000, id="Artifact Registry"),
        pytest.param({"ends_after": 30_000, "times": 1, "adds": 7}, 200_000, id="a wrong offset"),
    ],
)
def test_a_broken_upload_is_finished(habits, most):
    with Uploads(**habits) as registry:
        push(f"{registry.host}/a")
    assert registry.blob == DATA
    assert registry.received <= most


def test_an_upload_that_gets_no_further_is_given_up():
    with Uploads(ends_after=1000, keeps=False) as registry, pytest.raises(RegistryError, match="no answer"):
        push(f"{registry.host}/a")
    assert len(registry.uploads) == HASTY.attempts


def test_a_damaged_source_is_not_stored_in_parts():
    class Decaying(Source):
        def blob(self, blob):
            self.data = DATA[:-1] + bytes([DATA[-1] ^ bool(self.reads)])
            return super().blob(blob)

    with Uploads(ends_after=60_000) as registry, pytest.raises(Failure, match="corrupt"):
        push(f"{registry.host}/a", Decaying())
    assert registry.blob is None


@pytest.mark.parametrize("arrives", ["nothing", "half", "all"])
def test_the_real_registry_gets_the_blob_after_breaks(proxy, via, arrives):
    """The first request breaks, and so does the fifth part. distribution 2 drops an upload that broke in a request."""
    bodies, source = [], Source()

    def fault(number, request):
        bodies.extend([len(request.body)] if request.body else [])
        if not request.body or len(bodies) not in (1, 6):
            return False
        if len(bodies) == 6 and arrives != "nothing":
            request.body = request.body[: 4000 if arrives == "half" else None]
            del request.headers["Content-Range"]
            proxy.forward(request)
        request.reset()
        return True

    proxy.arm(fault)
    push(f"{via}/a", source)
    assert b"".join(Registries(HASTY).repository(f"{via}/a").blob(BLOB)) == DATA
    if arrives == "nothing":
        assert (sum(bodies), source.reads) == (2 * len(DATA) + uploads.PART_SIZES[0], 2)
