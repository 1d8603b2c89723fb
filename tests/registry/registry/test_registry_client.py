"""The registry client: logins, TLS, tokens, and registries' habits."""

import base64
import json
import os
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
import requests

from buildkit.errors import Failure, NotReady
from buildkit.registry import credentials
from buildkit.registry.manifests import Manifest
from buildkit.registry.registry import Registries
from buildkit.registry.transport import RegistryError, Retries, Transport
from buildkit.state.store import Store
from tests.support import images, servers
from tests.support.images import HASTY, operator_outcome, publish
from tests.support.servers import PASSWORD, USER


def auth(user=USER, password=PASSWORD):
    return {"auth": base64.b64encode(f"{user}:{password}".encode()).decode()}


@pytest.fixture
def helper(tmp_path, monkeypatch):
    """Install a credential helper that knows one host."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def install(name, host, user=USER):
        answer = json.dumps({"Username": user, "Secret": PASSWORD})
        path = tmp_path / f"docker-credential-{name}"
        path.write_text(
            f"#!/bin/sh\n[ \"$1 $(cat)\" = 'get {host}' ] || {{ echo credentials not found; exit 1; }}\n"
            f"echo '{answer}'\n"
        )
        path.chmod(0o755)

    return install


def test_logins_are_found_in_dockers_order(docker_config, helper):
    helper("own", "a.example", "from-helper")
    helper("store", "b.example", "from-store")
    auths = {
        host: auth("from-file")
        for host in ("a.example", "b.example", "https://c.example/v2/", "https://index.docker.io/v1/")
    }
    docker_config.write_text(json.dumps({"credHelpers": {"a.example": "own"}, "credsStore": "store", "auths": auths}))
    users = [credentials.find(host).username for host in ("a.example", "b.example", "c.example", "docker.io")]
    assert users == ["from-helper", "from-store", "from-file", "from-file"]
    assert credentials.find("d.example") is None
    assert PASSWORD not in repr(credentials.find("a.example"))


@pytest.mark.parametrize(
    ("config", "said"), [('{"credsStore": "absent"}', "docker-credential-absent"), ("{", "docker login")]
)
def test_an_unusable_docker_config_is_explained(docker_config, config, said):
    docker_config.write_text(config)
    with pytest.raises(NotReady, match=said):
        credentials.find("a.example")


def test_retry_after_is_followed_within_bounds():
    retries, soon = Retries(), format_datetime(datetime.now(UTC) + timedelta(seconds=60), usegmt=True)
    assert [retries.wait(2, value) for value in (None, "7", "99999", "soon")] == [2, 7, 120, 2]
    assert 30 < retries.wait(0, soon) <= 60


def test_a_silent_server_times_out():
    with servers.Server(lambda request: None) as silent, pytest.raises(RegistryError, match="timed out"):
        Registries(Retries(1, 0, (0.2, 0.2))).repository(f"{silent.host}/a").resolve("tag")


def test_plain_http_is_for_loopback_or_by_choice(monkeypatch):
    monkeypatch.setattr("buildkit.registry.transport.is_loopback", lambda host: False)
    with servers.Server(lambda request: request.answer(404)) as plain:
        with pytest.raises(RegistryError):
            Registries(HASTY).repository(f"{plain.host}/a").resolve("tag")
        monkeypatch.setenv("RAY_BUILDKIT_INSECURE_REGISTRIES", plain.host)
        assert Registries(HASTY).repository(f"{plain.host}/a").resolve("tag") is None


@pytest.mark.parametrize("status", [401, 403, 429, 500])
def test_a_refusal_never_means_absent(status):
    with (
        servers.Server(lambda request: request.answer(status)) as server,
        pytest.raises(RegistryError, match=str(status)),
    ):
        Registries(HASTY).repository(f"{server.host}/a").resolve("tag")


@pytest.mark.parametrize(("host", "is_told"), [("ghcr.io", True), ("registry.example", False)])
def test_a_refusal_by_ghcr_names_the_setting_that_lets_a_workflow_push(host, is_told):
    refused = requests.Response()
    refused.status_code = 403
    assert ("Manage Actions access" in Transport(host, HASTY).refusal("the upload", refused).remedy) == is_told


def test_a_tag_that_does_not_come_is_waited_for_once(proxy, monkeypatch):
    monkeypatch.setattr(Retries, "patience", 0.1)
    repository = Registries().repository(f"{proxy.host}/absent")
    assert repository.wait_for("1.0") is None
    monkeypatch.setattr(Retries, "patience", 60)
    proxy.arm()
    assert repository.wait_for("1.0") is None
    assert proxy.seen == [("HEAD", "/v2/absent/manifests/1.0")]


def test_tag_lists_are_paged():
    def pages(request):
        more = {} if "last=" in request.path else {"Link": '</v2/a/tags/list?last=one>; rel="next"'}
        request.answer(200, json.dumps({"tags": ["one" if more else "two"]}).encode(), more)

    with servers.Server(pages) as server:
        assert Registries().repository(f"{server.host}/a").tags() == ["one", "two"]


def test_tls_and_basic_auth_with_a_file_or_a_helper(tmp_path, docker_config, helper, monkeypatch):
    key, cert = servers.certificate(tmp_path)
    (tmp_path / "htpasswd").write_text(servers.HTPASSWD)
    store, login = Store(tmp_path / "store"), {"htpasswd": {"realm": "test", "path": str(tmp_path / "htpasswd")}}
    with servers.registry(tmp_path, http={"tls": {"certificate": str(cert), "key": str(key)}}, auth=login) as secure:

        def problem(version):
            return publish(store, operator_outcome(store, secure.host, version))[0].problem

        assert "certificate of" in problem("v1")
        monkeypatch.setenv("RAY_BUILDKIT_CA_BUNDLE", str(cert))
        assert f"docker login {secure.host}" in problem("v1")
        docker_config.write_text(json.dumps({"auths": {secure.host: auth(password="wrong-horse")}}))
        assert "401" in problem("v1")
        docker_config.write_text(json.dumps({"auths": {secure.host: auth()}}))
        assert problem("v1") is None
        helper("test", secure.host)
        docker_config.write_text(json.dumps({"credsStore": "test"}))
        assert problem("v2") is None


def test_a_bearer_token_server(tmp_path, docker_config):
    key, cert = servers.certificate(tmp_path)
    store = Store(tmp_path / "store")
    with servers.TokenServer(key, cert) as tokens:
        token = {"realm": f"http://{tokens.host}/", "service": "test", "issuer": "test", "rootcertbundle": str(cert)}
        with servers.registry(tmp_path, auth={"token": token}) as guarded:

            def problem(version, login):
                tokens.issued.clear()
                docker_config.write_text(json.dumps({"auths": {guarded.host: login}}))
                return publish(store, operator_outcome(store, guarded.host, version))[0].problem

            assert "docker login" in problem("v1", {})
            echoed = problem("v1", auth(password="wrong-horse"))
            assert "Authorization: ***" in echoed.replace("Basic ", "")
            assert problem("v1", auth()) is None
            reused = len(tokens.issued)
            assert problem("v2", {"identitytoken": PASSWORD}) is None
            tokens.lifetime = 0.001
            assert problem("v3", auth()) is None
            assert len(tokens.issued) > 3 * reused


@pytest.fixture
def pushed(tmp_path, prefix, proxy):
    store = Store(tmp_path)
    image = images.make(store, "amd64", {"a": os.urandom(3 << 20)})
    images.push(store, f"{prefix}/a:tag", image)
    layer = Manifest.read(store, image).layers[0]
    return (
        Registries(HASTY).repository(f"{proxy.host}/{prefix.partition('/')[2]}/a"),
        image,
        layer,
        store.manifest(layer),
    )


def test_a_redirect_to_another_host_carries_no_login(pushed, proxy):
    repository, _, layer, data = pushed
    carried = []
    with servers.Server(
        lambda request: carried.append(request.headers.get("Authorization")) or request.answer(200, data)
    ) as storage:
        proxy.demand_new_token()
        location = {"Location": f"http://{storage.host}/blob"}
        proxy.arm(
            lambda _, request: request.headers.get("Authorization") and (request.answer(307, headers=location) or True)
        )
        assert b"".join(repository.blob(layer)) == data
    assert carried == [None]


def test_a_head_without_a_digest_falls_back_to_get(pushed, proxy):
    repository = pushed[0]
    expected = repository.resolve("tag")
    proxy.arm(lambda _, request: request.command == "HEAD" and (request.answer(200) or True))
    assert repository.resolve("tag") == expected


def test_a_broken_download_resumes(pushed, proxy):
    repository, _, layer, data = pushed

    def half(number, request):
        if number == 1:
            request.answer(200, data[: len(data) // 2], {"Content-Length": len(data)})
            request.close_connection = True
        return number == 1

    repository.resolve("tag")
    proxy.arm(half)
    assert (b"".join(repository.blob(layer)), len(proxy.seen)) == (data, 2)


def test_content_is_checked_against_its_digest(pushed, proxy):
    repository, image, layer, _ = pushed
    proxy.arm(
        lambda _, request: request.answer(200, bytes(layer.size if "blobs" in request.path else image.size)) or True
    )
    for read in (lambda: repository.manifest(image), lambda: list(repository.blob(layer))):
        with pytest.raises(Failure, match="corrupt"):
            read()
