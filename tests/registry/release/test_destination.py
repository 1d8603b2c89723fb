"""Destinations that are no registry, and CA bundles that hold only a company's own."""

import os
import socket
import ssl
from pathlib import Path

import pytest

from buildkit.errors import NotReady
from buildkit.registry.registry import Registries
from buildkit.registry.transport import RegistryError, Retries
from buildkit.release import destination, local_registry, machine_checks, preflight
from buildkit.state.project import Project
from buildkit.util import settings, trust
from tests.support import servers
from tests.support.images import HASTY
from tests.support.tools import ROOT, cli, cli_json, crane_list, locked_project

STRANGERS = {
    "AirPlay": (403, b"", {"Server": "AirTunes/770.8.1"}),
    "Flask": (404, b"<h1>Not Found</h1>", {"Content-Type": "text/html"}),
    "a web app": (200, b"<html>", {"Content-Type": "text/html"}),
}


@pytest.fixture
def airplay(monkeypatch):
    """On the default registry's port."""
    with servers.Server(lambda request: request.answer(*STRANGERS["AirPlay"])) as stranger:
        monkeypatch.setattr(local_registry, "DEFAULT_REGISTRY", stranger.host)
        monkeypatch.setenv("RAY_BUILDKIT_REGISTRY", stranger.host)
        yield stranger


@pytest.mark.parametrize("kind", STRANGERS)
def test_a_destination_that_is_no_registry_is_the_machines_fault(project, kind):
    with servers.Server(lambda request: request.answer(*STRANGERS[kind])) as stranger:
        for command in ("release", "publish", "verify"):
            said = cli(command, "--registry", stranger.host, status=3).stderr
            assert f"{stranger.host} is no registry" in said
            assert "login" not in said


def test_with_a_stranger_on_the_default_port_a_release_goes_to_a_spare_and_says_where(
    project, prefix, registry, airplay, monkeypatch
):
    port, path = int(registry.host.rpartition(":")[2]), prefix.partition("/")[2]
    monkeypatch.setattr(local_registry, "SPARE_PORTS", [airplay.server_port, servers.free_port(), port])
    monkeypatch.setenv("RAY_BUILDKIT_REGISTRY", f"{airplay.host}/{path}")
    done = cli("release")
    assert "AirTunes" in done.stderr
    assert f"Images in localhost:{port}/{path}: 1 succeeded" in done.stdout
    assert set(crane_list(f"{prefix}/ray:2.61.0")) == {"amd64", "arm64"}
    assert all(f"localhost:{port}/{path}" in file.read_text() for file in project.state.glob("release/values-*"))
    assert {(r["target"].partition("/")[0], r["status"]) for r in cli_json("verify")["results"]} == {
        (f"localhost:{port}", "passed")
    }


def test_doctor_names_the_stranger_and_the_port_to_be_used(tmp_path, airplay, monkeypatch):
    def examined():
        return preflight.examine(destination.registry, Project(matrix))

    matrix, free = locked_project(tmp_path, registry=airplay.host), servers.free_port()
    monkeypatch.setattr(local_registry, "SPARE_PORTS", [free])
    result = examined()
    assert (result.status, "AirTunes" in result.detail, f"localhost:{free}" in result.detail) == ("warned", True, True)
    monkeypatch.setattr(local_registry, "SPARE_PORTS", [airplay.server_port])
    assert "Name a free port" in examined().remedy
    airplay.shutdown()
    airplay.server_close()
    assert "`release` starts a registry there" in examined().detail


def test_a_program_that_speaks_no_http_is_a_stranger(monkeypatch):
    monkeypatch.setattr(local_registry, "_BRIEFLY", Retries(1, 0, (0.2, 0.2)))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert local_registry.stranger_at(f"127.0.0.1:{silent.getsockname()[1]}") == "it does not answer HTTP"


def test_the_sandbox_looks_at_the_same_spare_ports():
    ports = local_registry.SPARE_PORTS
    assert f"$(seq {ports[0]} {ports[-1]})" in (ROOT / "scripts/sandbox").read_text()


@pytest.fixture
def hosts(tmp_path, monkeypatch):
    """Two TLS servers and their CAs: a public one, which the system trusts, and a company's."""

    def serve(name):
        (tmp_path / name).mkdir()
        key, cert = servers.certificate(tmp_path / name, name)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(cert, key)
        server = servers.Server(lambda request: request.answer(404))
        server.socket, server.cert = context.wrap_socket(server.socket, server_side=True), cert
        return server

    for name in ("RAY_BUILDKIT_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"):
        monkeypatch.setenv(name, "")
    with serve("public") as public, serve("company") as company:
        monkeypatch.setattr(trust, "system_roots", lambda: public.cert)
        yield public, company


def is_trusted(server):
    try:
        return Registries(HASTY).repository(f"{server.host}/a").resolve("tag") is None
    except RegistryError as error:
        assert "is not trusted" in error.cause
        return False


@pytest.mark.parametrize("variable", ["RAY_BUILDKIT_CA_BUNDLE", "SSL_CERT_FILE"])
def test_a_companys_ca_adds_to_the_systems_roots(hosts, tmp_path, monkeypatch, variable):
    public, company = hosts
    assert [is_trusted(public), is_trusted(company)] == [True, False]
    monkeypatch.setenv(variable, str(company.cert))
    assert [is_trusted(public), is_trusted(company)] == [True, True]
    assert "adds 1 to" in machine_checks.ca_bundle.judge(None).detail
    Project(locked_project(tmp_path))
    for handed_on in (settings.ca_bundle(), Path(os.environ["SSL_CERT_FILE"])):
        assert len(ssl.create_default_context(cafile=handed_on).get_ca_certs()) == 2


def test_a_registrys_own_ca_is_for_it_alone_and_may_redirect_to_a_public_host(hosts, docker_config):
    public, company = hosts
    folder = docker_config.parent / "certs.d" / company.host
    folder.mkdir(parents=True)
    (folder / "ca.crt").write_bytes(company.cert.read_bytes())
    company.respond = lambda request: request.answer(307, headers={"Location": f"https://{public.host}/"})
    assert is_trusted(company)
    with pytest.raises(RegistryError, match="not trusted"):
        Registries(HASTY).repository(f"{company.host.replace('127.0.0.1', 'localhost')}/a").resolve("tag")


def test_a_bundle_that_is_not_pem_is_refused(tmp_path, monkeypatch):
    (tmp_path / "ca.der").write_bytes(b"\x30\x82")
    monkeypatch.setenv("RAY_BUILDKIT_CA_BUNDLE", str(tmp_path / "ca.der"))
    with pytest.raises(NotReady, match="Correct RAY_BUILDKIT_CA_BUNDLE"):
        settings.ca_bundle()
