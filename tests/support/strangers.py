"""Keep tests away from the toolkit's default registries. This guard does not see subprocesses."""

import socket

import pytest

from buildkit.matrix import DEFAULT_REGISTRY
from buildkit.registry.reference import HUB
from buildkit.util import settings


def is_stranger(host, port):
    """On a developer's own engine no mirror is set, and the tests marked `engine` take their base from Docker Hub."""
    if str(host).endswith(HUB):
        return bool(settings.base_mirror())
    return f"{host}:{port}" == DEFAULT_REGISTRY


@pytest.fixture(scope="session")
def _refused_addresses():
    refused, resolve = [], socket.getaddrinfo

    def guarded(host, port, *arguments, **options):
        if is_stranger(host, port):
            refused.append(f"{host}:{port}")
            raise ConnectionRefusedError
        return resolve(host, port, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", guarded)
        yield refused


@pytest.fixture(autouse=True)
def _no_default_registry(_refused_addresses):
    """The toolkit may ride out a refusal, so the test fails afterwards."""
    yield
    asked = sorted(set(_refused_addresses))
    _refused_addresses.clear()
    assert not asked, "give the project a registry that the test starts, such as the fixture `prefix`"
