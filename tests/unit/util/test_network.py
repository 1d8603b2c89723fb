"""Each client on this machine tries again after a fault of the network, and takes a definite answer at once."""

import sys

import pytest

from buildkit.errors import BadInput, BuildkitError
from buildkit.lock import download, models
from buildkit.lock.base import Bases
from buildkit.lock.conda import Conda
from buildkit.lock.python import solution
from buildkit.lock.python.ray_releases import RayIndex
from buildkit.lock.python.router import DEFAULT, Index, Router
from buildkit.matrix.model import Model
from buildkit.project import git, uv
from buildkit.util import http, network
from buildkit.util.progress import Progress
from tests.support import packages, servers
from tests.support.hub import REPOSITORY, Hub
from tests.support.relays import Relay


@pytest.fixture
def pauses(monkeypatch):
    """The pauses that were asked for. None is waited out."""
    asked = []
    monkeypatch.setattr("buildkit.util.network.PAUSES", (1, 3, 9, 27))
    monkeypatch.setattr("buildkit.util.tasks.pause", asked.append)
    return asked


def uv_compile(url, folder):
    (folder / "in").write_text("tiny")
    command = ["pip", "compile", "--no-config", "--no-cache", f"--python={sys.executable}", "in"]
    done = uv.run(command, folder, {"UV_DEFAULT_INDEX": url, "UV_HTTP_RETRIES": "0"})
    if done.code:
        raise BadInput(done.stderr)
    return done.stdout


CLIENTS = {
    "uv": uv_compile,
    "git": lambda url, folder: git.fetch(folder / "checkout", f"{url}/x.git", "main"),
    "rattler": lambda url, folder: Conda(f"{url}/channel").python("3.12", ["amd64"], "2.36"),
    "index": lambda url, folder: RayIndex(url).releases(),
    "base": lambda url, folder: Bases(Progress()).find(f"{url.removeprefix('http://')}/base:1").require_root(),
}


def failure_of(client, url, folder):
    with pytest.raises(BuildkitError) as raised:
        CLIENTS[client](url, folder)
    return raised.value


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("fault", [lambda it: it.reset(), lambda it: it.answer(503)], ids=["reset", "503"])
def test_a_fault_that_lasts_is_the_networks_after_four_pauses(client, fault, pauses, tmp_path):
    with servers.Server(fault) as server:
        error = failure_of(client, f"http://{server.host}", tmp_path)
    assert (error.exit_code, len(pauses)) == (3, 4)
    assert "network" in str(error)
    assert 10 < sum(pauses) < 60


@pytest.mark.parametrize("client", CLIENTS)
def test_a_vacant_port_of_this_machine_is_not_waited_for(client, pauses, tmp_path):
    assert failure_of(client, f"http://127.0.0.1:{servers.free_port()}", tmp_path).exit_code == 3
    assert sum(pauses) < 1


@pytest.mark.parametrize("client", CLIENTS)
def test_a_definite_answer_is_not_tried_again(client, pauses, tmp_path):
    with servers.Server(lambda request: request.answer(404)) as server:
        error = failure_of(client, f"http://{server.host}", tmp_path)
    assert not pauses
    assert not isinstance(error, network.NetworkFault)


class FlakyIndex(packages.Index):
    """It drops its first two connections."""

    drops = 2

    def respond(self, request):
        self.drops -= 1
        return request.reset() if self.drops >= 0 else super().respond(request)


def test_a_session_outlasts_a_fault(pauses):
    with FlakyIndex(packages.wheel("tiny", "1.0")) as index:
        assert "tiny-1.0" in http.Session().get(f"{index.url}/tiny/", timeout=30).text
    assert pauses == [1, 3]


def test_a_private_index_that_drops_connections_keeps_its_turn(pauses, tmp_path):
    with FlakyIndex(packages.wheel("tiny", "1.0")) as private, packages.Index(packages.wheel("tiny", "9.0")) as public:
        router = Router([Index("team", private.url), Index(DEFAULT, public.url)], {})
        with router.listening() as option:
            assert "tiny==1.0" in uv_compile(option.partition("=")[2], tmp_path)
    assert (pauses, router.refusals, public.asked) == ([1, 3], {}, [])


def test_a_plain_registry_that_drops_connections_is_not_told_to_speak_tls(pauses, tmp_path):
    with servers.Server(lambda request: request.answer(404)) as empty, Relay(f"http://{empty.host}", drops=2) as relay:
        assert "is not in its registry" in str(failure_of("base", relay.url, tmp_path))
    assert len(pauses) == 2


def test_a_size_is_never_guessed_after_a_fault(pauses, tmp_path):
    with servers.Server(lambda request: request.answer(503)) as server, pytest.raises(network.NetworkFault):
        solution._size({"url": f"http://{server.host}/big.whl"}, tmp_path, None)


def test_the_hub_outlasts_a_fault(pauses):
    with Hub({"config.json": b"{}"}) as hub, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_ENDPOINT", hub.url)
        hub.fault = lambda request: len(pauses) < 2 and (request.reset() or True)
        commit, _ = models._commit_and_files(Model(huggingface=REPOSITORY))
    assert (commit, pauses) == (hub.branches["main"], [1, 3])


def test_a_download_does_not_wait_for_a_vacant_port():
    with pytest.raises(download.DownloadError):
        list(download.chunks(f"http://127.0.0.1:{servers.free_port()}/file", pause=pytest.fail))


def test_no_try_starts_long_after_the_first_fault(pauses, monkeypatch):
    tries = network.Tries()
    assert tries.wait_for_next("timed out")
    later = network.time.monotonic() + 601
    monkeypatch.setattr(network.time, "monotonic", lambda: later)
    assert not tries.wait_for_next("timed out")


@pytest.mark.parametrize(
    ("said", "is_fault"),
    [
        ("E: Failed to fetch http://deb.example/a.deb  Connection failed [IP: 10.0.0.1 80]", True),
        ("E: Failed to fetch http://deb.example/a.deb  502  Bad Gateway [IP: 10.0.0.1 80]", True),
        ("E: Failed to fetch http://deb.example/a.deb  404  Not Found [IP: 10.0.0.1 80]", False),
        ("Could not fetch URL https://i.example/uv/: ResponseError('too many 503 error responses')", True),
        ("ERROR: No matching distribution found for absent", False),
        ("All attempts to connect to i.example failed.", True),
        ("ssh: Could not resolve hostname git.example: Temporary failure in name resolution", True),
        ("fatal: couldn't find remote ref absent", False),
        ('a.c:3:9: error: expected ; before "connection refused"', False),
        ("Failed to connect to bus\nE: Sub-process /usr/bin/dpkg returned an error code (1)", False),
        ("SyntaxError: unexpected EOF while parsing", False),
    ],
)
def test_the_words_of_other_clients(said, is_fault):
    assert network.is_fault(said) == is_fault
