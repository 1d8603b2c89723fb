"""Small published images to promote, made with no engine."""

import secrets
from dataclasses import replace

from buildkit.registry import manifests
from buildkit.registry.registry import Registries
from buildkit.release import promote as promotion
from buildkit.release.publish import Outcome, Publisher
from buildkit.release.publish.upload import Uploader
from buildkit.util.progress import Progress
from tests.support import images
from tests.support.images import HASTY
from tests.support.outcomes import with_provenance


def released(store, registry, version="v1.0.0", revision=0, *, source=None, attached=False, **options):
    """Publish an operator, and return its outcome."""
    made = images.operator_outcome(store, registry, version)
    made = with_provenance(store, made) if attached else made
    outcome = Outcome(made.image.at_revision(revision), made.receipts, may_be_shared=True, source=source)
    return again(store, outcome, **options)


def again(store, outcome, **options):
    outcome = replace(outcome, changes=[], written=[])
    Publisher(Registries(HASTY), Uploader(store), Progress(), **options).publish([outcome])
    assert outcome.problem is None
    return outcome


def promote(source, destination, *tags, retries=HASTY, **options):
    return promotion.promote(source, destination, tags, Progress(), retries=retries, **options)


def all_tags(name):
    """tag -> digest"""
    return images.held(name, Registries().repository(name).tags())


def add_statement(store, name, tag, **more):
    """Push a manifest of the shape that cosign gives a signature, and return its entry."""
    layer = store.add("application/vnd.dev.cosign.simplesigning.v1+json", secrets.token_bytes(8))
    made = manifests.decode(manifests.make_manifest(store.add(manifests.CONFIG, b"{}"), [layer]), "") | more
    entry, repository = store.add(manifests.MANIFEST, manifests.encode(made)), Registries().repository(name)
    Uploader(store).ensure(repository, [entry])
    repository.push_manifest(store.manifest(entry), entry.media_type, tag)
    return entry


def read_all(name, tag):
    """Download all that a tag leads to, which checks every digest. Return the digests."""
    repository = Registries(HASTY).repository(name)

    def read(entry):
        yield entry.digest
        if entry.is_list:
            for child in manifests.entries(repository.manifest(entry)):
                yield from read(child)
        else:
            for blob in manifests.Manifest.read(repository, entry).blobs:
                yield manifests.digest_of(b"".join(repository.blob(blob)))

    return set(read(repository.resolve(tag)))
