"""Make the manifest list of an image's receipts, and read what a published list says of itself."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from buildkit.matrix.plan.images import Image, Target
from buildkit.project.git import Checkout
from buildkit.registry import manifests
from buildkit.registry.manifests import Content, Descriptor, Manifest
from buildkit.registry.registry import Repository
from buildkit.state.evidence import demands_in, settled
from buildkit.state.published import (
    ATTACHMENT,
    CHECKS,
    COMMIT,
    DEMANDS,
    FINGERPRINT,
    LEVEL,
    REPOSITORY,
    SUITE,
    demand_annotations,
    published_receipt,
)
from buildkit.state.receipts import Receipt

_VERSION = "org.opencontainers.image.version"
_REVISION = "io.ray-buildkit.revision"
_IMAGE = "io.ray-buildkit.image"
OWN_SOURCE = "io.ray-buildkit.source"
AUDIENCE = "io.ray-buildkit.audience"
"""Where the checks of `private_files` let the images go. The lists of earlier releases do not say."""
ANYWHERE, THIS_MACHINE = "any", "local"


def make(image: Image, receipts: Sequence[Receipt], annotations: Mapping[str, str] | None = None) -> bytes:
    """Each entry carries its fingerprint and its settled checks, so that the registry alone shows what is current."""
    images, attachments = [], []
    for receipt in receipts:
        assert receipt.smoke
        proof = {FINGERPRINT: receipt.fingerprint, SUITE: receipt.smoke.suite, LEVEL: receipt.smoke.level}
        if checks := settled(receipt.smoke):
            proof[CHECKS] = ",".join(f"{name}={version}" for name, version in sorted(checks.items()))
        proof |= demand_annotations(demands_in(receipt.smoke))
        images.append(replace(receipt.image, annotations=proof))
        for kind, entry in sorted(receipt.attachments.items()):
            attachments.append(replace(entry, annotations={**entry.annotations, ATTACHMENT: kind}))
    revision = {_REVISION: str(image.revision), _IMAGE: image.id} if image.revision else {}
    return manifests.make_list(images + attachments, {_VERSION: image.version, **revision, **(annotations or {})})


def _stated(data: bytes) -> Mapping[str, str]:
    return manifests.decode(data, manifests.digest_of(data)).get("annotations") or {}


def revision_in(data: bytes) -> int:
    """Return the revision that a list states, or 0."""
    number = str(_stated(data).get(_REVISION, ""))
    return int(number) if number.isdecimal() else 0


def is_ours(data: bytes) -> bool:
    """Whether ray-buildkit wrote this manifest or list."""
    return any(FINGERPRINT in entry.annotations for entry in manifests.entries(data))


def source_in(data: bytes) -> str | None:
    """Return the hash of the source that a list's images were built from, if the list states it."""
    return _stated(data).get(OWN_SOURCE)


def audience_in(data: bytes) -> str | None:
    """Return ANYWHERE or THIS_MACHINE, if the list states either."""
    return _stated(data).get(AUDIENCE)


def origin_of(folder: Path, is_output: Callable[[Path], bool]) -> dict[str, str]:
    """Describe the checkout that holds a folder. The commit ends in `-dirty` if the files differ from it.

    `is_output` recognises what the run itself reads and writes there, such as its summary.

    A build's receipt keeps these annotations, and they go on the list and not in the image, so a new commit causes
    no rebuild. `serves_as` does not compare them, so a published list keeps those of the first build.
    """
    checkout = Checkout.around(folder)
    commit = checkout.commit() if checkout else None
    if checkout is None or commit is None:
        return {}
    if checkout.has_edits() or not all(map(is_output, checkout.untracked())):
        commit += "-dirty"
    url = checkout.url()
    return {REPOSITORY: url, COMMIT: commit} if url else {COMMIT: commit}


def origin_of_builds(receipts: Iterable[Receipt]) -> Mapping[str, str]:
    """Return the origin of the architecture that was built last. The others were still current at that commit."""
    return max(receipts, key=lambda receipt: receipt.built_at).origin


def origin_in(data: bytes | None) -> dict[str, str | None]:
    """Return the `source` and `commit` that a manifest list names, for the release record."""
    stated = _stated(data) if data else {}
    return {"source": stated.get(REPOSITORY), "commit": stated.get(COMMIT)}


def labels_of(content: Content, root: Descriptor) -> Mapping[str, str]:
    """Return the labels of an image, or of the first image in a list."""
    for child in manifests.images_of(content, root).values():
        return (Manifest.read(content, child).read_config(content).get("config") or {}).get("Labels") or {}
    return {}


def image_id_of(content: Content, root: Descriptor) -> str | None:
    """Return the id that a list's image has in its matrix."""
    return _stated(content.manifest(root)).get(_IMAGE) or labels_of(content, root).get(_IMAGE)


def revision_of(repository: Repository, root: Descriptor | None, image: Image) -> int | None:
    """The revision of this image that a tag holds. None if it holds another image, or what another tool wrote."""
    if root is None or image.revision is None or not root.is_list:
        return None
    data = repository.manifest(root)
    stated = _stated(data)
    if not is_ours(data) or stated.get(_VERSION) != image.version:
        return None
    # A short spelling passes to another image when the matrix changes its default Python.
    return revision_in(data) if image_id_of(repository, root) in (None, image.id) else None


def children(data: bytes) -> list[tuple[str, str]]:
    """The architecture and digest of each image in a list."""
    return sorted((entry.arch, entry.digest) for entry in manifests.entries(data) if not entry.is_attachment)


def part_for(arch: str, data: bytes) -> bytes:
    """Return the list that `make` gives for one of a list's architectures."""
    digest, entries = dict(children(data))[arch], manifests.entries(data)
    own = (each for each in entries if digest in (each.digest, each.annotations.get(manifests.REFERENCE_DIGEST)))
    return manifests.make_list(own, _stated(data))


def _attached(data: bytes) -> set[tuple[str | None, str | None]]:
    notes = (entry.annotations for entry in manifests.entries(data) if entry.is_attachment)
    return {(note.get(manifests.REFERENCE_DIGEST), note.get(ATTACHMENT)) for note in notes}


def serves_as(published: bytes, wanted: bytes) -> bool:
    """The same images, with every kind of attachment. Provenance differs from build to build; that is no change."""
    is_whole = children(published) == children(wanted) and _attached(published) >= _attached(wanted)
    is_outdated = (audience_in(published), audience_in(wanted)) == (THIS_MACHINE, ANYWHERE)
    return is_whole and not is_outdated and revision_in(published) >= revision_in(wanted)


def says_no_more(published: bytes, wanted: bytes) -> bool:
    """Whether a published list has and says only what `wanted` does, apart from its commit."""

    def claims(data: bytes) -> set[bytes]:
        found: list[object] = [item for item in _stated(data).items() if item[0] not in (REPOSITORY, COMMIT)]
        for entry in manifests.entries(data):
            notes = {key: value for key, value in entry.annotations.items() if key not in (SUITE, LEVEL, CHECKS)}
            found += [(entry.digest, key, notes.pop(key)) for key in list(notes) if key.startswith(DEMANDS)]
            found.append(replace(entry, annotations=notes).to_json())
            found += [(entry.digest, check) for check in entry.annotations.get(CHECKS, "").split(",") if check]
        return set(map(manifests.encode, found))

    return claims(published) <= claims(wanted)


def has_lost_attachment(repository: Repository, published: bytes, wanted: bytes) -> bool:
    """Whether the registry has lost an attachment of a published list, which uploading `wanted` does not restore."""
    restored = {entry.digest for entry in manifests.entries(wanted)}
    for entry in manifests.entries(published):
        if not entry.is_attachment or entry.digest in restored:
            continue
        if not repository.resolve(entry.digest):
            return True
        if not all(map(repository.has_blob, Manifest.read(repository, entry).blobs)):
            return True
    return False


def version_of(content: Content, root: Descriptor) -> str | None:
    """The version that a tag holds, also where another tool wrote it."""
    stated = _stated(content.manifest(root))
    if _VERSION in stated and is_ours(content.manifest(root)):
        return stated[_VERSION]
    labels = labels_of(content, root)
    inherited = labels.get("org.opencontainers.image.ref.name") == "ubuntu"  # which has a version label of its own
    return labels.get("io.ray.ray-version") or (None if inherited else labels.get(_VERSION))


def is_recorded(repository: Repository, target: Target, receipt: Receipt) -> bool:
    """Whether a machine that has only the registry would learn all that the receipt says."""
    known = published_receipt(repository, target, receipt.fingerprint)
    if not (known and known.smoke and receipt.smoke) or known.image != receipt.image:
        return False
    has_demands = demands_in(known.smoke).items() >= demands_in(receipt.smoke).items()
    return has_demands and settled(known.smoke).items() >= settled(receipt.smoke).items()
