"""The downloader that `lock` and the build step share."""

import base64
import random
import ssl

import pytest

from buildkit.errors import BadInput
from buildkit.lock import download, models
from buildkit.lock.download import DownloadError, chunks
from buildkit.lock.python.router import Index
from buildkit.matrix.model import Model
from buildkit.util.http import Session
from tests.support.certificates import OLD_AUTHORITY, SERVER, issue
from tests.support.servers import Server

CONTENT = random.Random(1).randbytes(3_000_000)


def get(server, path="/file", login="", **options):
    return b"".join(chunks(f"http://{login}{server.host}{path}", pause=lambda seconds: None, **options))


def cut_off(request, status, body, sent, headers=None):
    request.answer(status, body[:sent], {"Content-Length": len(body), **(headers or {})})
    request.close_connection = True


def send_range(request, content, sent, etag):
    """Answer as a server that knows Range, and not If-Range. Return where the answer starts."""
    start = int(request.headers.get("Range", "bytes=0-")[6:-1])
    headers = {"ETag": etag} if etag else {}
    if start:
        headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
    cut_off(request, 206 if start else 200, content[start:], sent, headers)
    return start


def test_a_download_resumes_as_long_as_it_advances():
    starts = []
    with Server(lambda request: starts.append(send_range(request, CONTENT, 400_000, '"a"'))) as server:
        assert get(server) == CONTENT
    assert starts == list(range(0, len(CONTENT), 400_000))


@pytest.mark.parametrize("etags", [('"a"', '"b"'), ('W/"a"', 'W/"a"'), ("", ""), ('"a"', "")])
@pytest.mark.parametrize("new", [CONTENT[::-1], CONTENT[:1000], b"<html>Sign in"], ids=["other", "shorter", "page"])
def test_a_file_that_changes_is_never_mixed(etags, new):
    answers = [(CONTENT, 400_000, etags[0])]
    with (
        Server(lambda request: send_range(request, *(answers.pop() if answers else (new, None, etags[1])))) as server,
        pytest.raises(DownloadError, match="the file changed"),
    ):
        get(server)


@pytest.mark.parametrize(
    ("content", "content_type", "is_page"),
    [
        (b"\xef\xbb\xbf<!DOCTYPE html>", "application/octet-stream", True),
        (b"<!-- " + b"licence " * 500 + b"-->\n<html lang=en>", "text/plain", True),
        (b'<?xml version="1.0"?>\n<!DOCTYPE html PUBLIC "">', "text/xml", True),
        (b"<script>location = '/login'</script>", "text/plain", True),
        (b"Please <a href=/login>sign in</a>.", "text/html; charset=utf-8", True),
        (b'<?xml version="1.0"?><!-- a cascade --><opencv_storage><!-- x --><title>', "text/xml", False),
        (b"<s>\n<pad>\n<html>\n", "text/plain", False),
        (CONTENT, "text/html", False),
    ],
    ids=range(8),
)
def test_a_page_is_never_locked_as_a_model(content, content_type, is_page):
    with Server(lambda request: request.answer(200, content, {"Content-Type": content_type})) as server:
        if is_page:
            with pytest.raises(BadInput, match="gives a web page"):
                models._pin_url("/opt/model", f"http://{server.host}/file")
        else:
            assert models._pin_url("/opt/model", f"http://{server.host}/file").size == len(content)


def test_a_server_that_ignores_range_gives_the_same_bytes():
    lengths = iter([1_500_000, 700_000, len(CONTENT)])
    with Server(lambda request: cut_off(request, 200, CONTENT, next(lengths))) as server:
        assert get(server) == CONTENT


def test_a_file_that_is_always_cut_short_is_an_error():
    with Server(lambda request: cut_off(request, 200, CONTENT, 10)) as server, pytest.raises(DownloadError) as caught:
        get(server)
    assert "broke off" in str(caught.value)


@pytest.mark.parametrize(("status", "attempts"), [(503, 5), (429, 5), (404, 1), (401, 1)])
def test_only_temporary_failures_are_retried(status, attempts):
    seen = []

    def respond(request):
        seen.append(request.path)
        request.answer(status)

    with Server(respond) as server, pytest.raises(DownloadError) as caught:
        get(server, "/file?sig=hidden")
    assert (caught.value.status, len(seen)) == (status, attempts)
    assert "hidden" not in str(caught.value)


@pytest.mark.parametrize(
    ("login", "header"),
    [("", "Bearer a-token"), ("me%40corp:p%2Fw@", "Basic " + base64.b64encode(b"me@corp:p/w").decode())],
)
def test_a_login_follows_a_redirect_only_on_the_same_server(login, header):
    seen = []

    def respond(request):
        seen.append(request.headers.get("Authorization"))
        redirects = {"/file": (307, "/moved"), "/moved": (308, f"http://{storage.host}/blob")}
        status, location = redirects.get(request.path, (200, ""))
        request.answer(status, b"weights", {"Location": location})

    with Server(respond) as storage, Server(respond) as server:
        assert get(server, login=login, token="a-token") == b"weights"
    assert seen == [header, header, None]


def test_a_url_may_hold_letters_outside_ascii():
    with Server(lambda request: request.answer(200, request.path.encode())) as server:
        assert get(server, "/modèle%201?a=b%2F") == b"/mod%C3%A8le%201?a=b%2F"


@pytest.mark.parametrize("anchor", ["root", "issuing"])
@pytest.mark.parametrize("given_as", ["own bundle", "system's bundle"])
def test_each_client_accepts_the_authorities_that_curl_accepts(tmp_path, monkeypatch, anchor, given_as):
    """Python 3.13 makes its default context strict, and that is done here for every version."""
    default = ssl.create_default_context

    def strict(**options):
        context = default(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "RAY_BUILDKIT_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    issuing = issue(tmp_path, "issuing", OLD_AUTHORITY, by=issue(tmp_path, "root", OLD_AUTHORITY))
    own = issue(tmp_path, "server", SERVER, by=issuing)
    own.certificate.write_text(own.certificate.read_text() + issuing.certificate.read_text())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(own.certificate, own.key)
    server = Server(lambda request: request.answer(200, b"weights"))
    server.socket = context.wrap_socket(server.socket, server_side=True)
    url, trusted = f"https://{server.host}/file", tmp_path / f"{anchor}.crt"
    with server:
        with pytest.raises(DownloadError, match="certificate verify failed"):
            list(chunks(url))
        if given_as == "system's bundle":
            monkeypatch.setattr(download, "_SYSTEM_BUNDLES", (str(tmp_path / "absent"), str(trusted)))
        bundle = str(trusted) if given_as == "own bundle" else None
        assert b"".join(chunks(url, ca_bundle=bundle)) == b"weights"
        assert Index("team", url).status("", bundle) == 200
        assert Session([trusted]).get(url).content == b"weights"
        if bundle:
            server.respond = lambda request: request.answer(404)
            monkeypatch.setenv("RAY_BUILDKIT_CA_BUNDLE", bundle)
            monkeypatch.setenv("HF_ENDPOINT", f"https://{server.host}")
            with pytest.raises(BadInput, match="status 404"):
                models._commit_and_tree(Model(huggingface="acme/tiny"))


def test_all_proxy_is_used_and_its_login_goes_to_no_other_server(monkeypatch):
    logins = []

    def as_proxy(request):
        logins.append(request.headers.get("Proxy-Authorization"))
        request.answer(302, headers={"Location": f"http://localhost:{storage.server_port}/file"})

    def as_storage(request):
        logins.append(request.headers.get("Proxy-Authorization"))
        request.answer(200, b"content")

    with Server(as_proxy) as proxy, Server(as_storage) as storage:
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("all_proxy", f"http://me:secret@{proxy.host}")
        monkeypatch.setenv("no_proxy", "localhost")
        assert get(storage) == b"content"
    assert logins == [f"Basic {base64.b64encode(b'me:secret').decode()}", None]
