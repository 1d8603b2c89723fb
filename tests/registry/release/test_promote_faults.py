"""Promoting through a proxy that breaks each request in turn, and into registries with the habits of the big ones."""

import itertools
import json
from contextlib import suppress

import pytest

from buildkit.errors import BuildkitError, Failure
from buildkit.registry.transport import Retries
from buildkit.release.publish.signing import signature_tag
from tests.support.habits import REGISTRIES, BigRegistry
from tests.support.outcomes import inject
from tests.support.promoting import add_statement, all_tags, promote, read_all, released
from tests.support.servers import PASSWORD, USER, Proxy

ONCE = Retries(attempts=1, first_wait=0)


def signed(store, prefix, **options):
    outcome = released(store, prefix, **options)
    for digest in {change.digest for change in outcome.changes}:
        add_statement(store, outcome.image.repository, signature_tag(digest))
    return outcome


@pytest.mark.parametrize(
    ("first", "every"),
    [
        pytest.param(1, 19, marks=pytest.mark.extended),
        *(pytest.param(first, 5, marks=pytest.mark.long) for first in range(1, 6)),
    ],
)
def test_cut_at_every_request_each_tag_is_old_or_whole_and_the_next_run_finishes(
    store, prefix, via, proxy, registry, report, first, every
):
    """The requests to both registries are counted together. The registry acts on the one whose answer is lost."""
    dev, tags = f"{prefix}/operator", ("v1.0.0", "latest")
    signed(store, prefix)
    signed(store, prefix, revision=1)
    wanted = all_tags(dev)
    whole = {tag: read_all(dev, tag) for tag in wanted}
    name = old = None
    with Proxy(registry.host) as in_front_of_source:
        source = f"{in_front_of_source.host}/{dev.partition('/')[2]}:v1.0.0"
        for cut in itertools.count(first, every):
            if name is None:
                name = f"prod-{cut}"
                promote(f"{dev}:v1.0.0-r0", f"{prefix}/{name}", *tags)
                old = all_tags(f"{prefix}/{name}")
            direct, numbers = f"{prefix}/{name}", itertools.count(1)

            def fault(_, request, cut=cut, numbers=numbers):
                number = next(numbers)
                return inject("reset", proxy, request) if number == cut else number > cut and (request.reset() or True)

            for each in (proxy, in_front_of_source):
                each.arm(fault)
            with suppress(BuildkitError):
                promote(source, f"{via}/{name}", *tags, retries=ONCE)
                break
            if not proxy.writes:
                continue
            now, name = all_tags(direct), None
            assert now.keys() >= old.keys()
            for tag in (tag for tag in now if now[tag] != old.get(tag)):
                assert read_all(direct, tag) == whole[tag], (cut, tag)
                assert tag.endswith(".sig") or signature_tag(now[tag]) in now, (cut, tag)
            promote(f"{dev}:v1.0.0", direct, *tags)
            assert all_tags(direct) == wanted, cut
    requests = next(numbers) - 1
    assert 100 < requests < cut
    assert all_tags(direct) == wanted
    report(f"a promotion of {requests} requests was cut at {(cut - first) // every} of them")


def test_a_destination_that_loses_a_blob_gets_no_tag(store, prefix, via, proxy):
    lost = released(store, prefix).receipts["amd64"].layers[0].digest
    proxy.arm(lambda _, request: request.path.endswith(f"blobs/{lost}") and (request.answer(404) or True))
    with pytest.raises(Failure, match=f"does not hold the blob {lost}"):
        promote(f"{prefix}/operator:v1.0.0", f"{via}/prod")
    assert all_tags(f"{prefix}/prod") == {}


def test_a_damaged_layer_of_the_source_gets_no_tag(store, prefix, via, registry):
    layer = released(store, prefix).receipts["amd64"].layers[0]
    registry.blob_file(layer.digest).write_bytes(bytes(layer.size))
    with pytest.raises(Failure, match="corrupt"):
        promote(f"{prefix}/operator:v1.0.0", f"{via}/prod")
    assert all_tags(f"{prefix}/prod") == {}


@pytest.mark.extended
@pytest.mark.parametrize("name", REGISTRIES)
def test_into_and_out_of_each_big_registry(store, prefix, registry, docker_config, name):
    signed(store, prefix)
    with BigRegistry(registry.host, REGISTRIES[name]) as big:
        docker_config.write_text(json.dumps({"auths": {big.host: {"username": USER, "password": PASSWORD}}}))
        source, prod = f"{prefix}/operator:v1.0.0", f"{big.host}/{prefix.partition('/')[2]}/prod"
        promote(source, prod, dry_run=True)
        assert big.repositories == set()
        for _ in range(2):
            promote(source, prod, retries=Retries())
        assert promote(f"{prod}:v1.0.0", f"{prefix}/back").signed
    assert all_tags(f"{prefix}/back") == all_tags(f"{prefix}/prod")
