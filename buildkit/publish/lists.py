"""The manifest list that receipts add up to, and the way back from a published list to receipts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from buildkit.build.evidence import settled
from buildkit.build.receipts import Receipt, Smoke
from buildkit.oci import manifests
from buildkit.oci.manifests import Descriptor, Manifest
from buildkit.oci.registry import Repository
from buildkit.plan.images import Image, Target
from buildkit.results import LEVELS, Result

_VERSION = "org.opencontainers.image.version"
_FINGERPRINT = "io.ray-buildkit.fingerprint"
_SUITE = "io.ray-buildkit.smoke.suite"
_LEVEL = "io.ray-buildkit.smoke.level"
_CHECKS = "io.ray-buildkit.smoke.checks"
_REVISION = "io.ray-buildkit.revision"
_IMAGE = "io.ray-buildkit.image"
_KIND = "io.ray-buildkit.attachment"


def make(image: Image, receipts: Sequence[Receipt], origin: Mapping[str, str] | None = None) -> bytes:
    """Each entry carries its fingerprint and its settled checks, so that the registry alone shows what is current."""
    images, attachments = [], []
    for receipt in receipts:
        assert receipt.smoke
        proof = {_FINGERPRINT: receipt.fingerprint, _SUITE: receipt.smoke.suite, _LEVEL: receipt.smoke.level}
        if checks := settled(receipt.smoke):
            proof[_CHECKS] = ",".join(f"{name}={version}" for name, version in sorted(checks.items()))
        images.append(replace(receipt.image, annotations=proof))
        for kind, entry in sorted(receipt.attachments.items()):
            attachments.append(replace(entry, annotations={**entry.annotations, _KIND: kind}))
    revision = {_REVISION: str(image.revision), _IMAGE: image.id} if image.revision else {}
    return manifests.make_list(images + attachments, {_VERSION: image.version, **revision, **(origin or {})})


def _stated(data: bytes) -> Mapping[str, str]:
    return manifests.decode(data, manifests.digest_of(data)).get("annotations") or {}


def _revision_in(data: bytes) -> int:
    number = str(_stated(data).get(_REVISION, ""))
    return int(number) if number.isdecimal() else 0


def _labels(repository: Repository, root: Descriptor) -> Mapping[str, str]:
    for child in manifests.images_of(repository, root).values():
        return (Manifest.read(repository, child).read_config(repository).get("config") or {}).get("Labels") or {}
    return {}


def revision_of(repository: Repository, root: Descriptor | None, image: Image) -> int | None:
    """The revision of this image that a tag holds. None if it holds another image, or what another tool wrote."""
    if root is None or image.revision is None or not root.is_list:
        return None
    data = repository.manifest(root)
    stated = _stated(data)
    if _FINGERPRINT.encode() not in data or stated.get(_VERSION) != image.version:
        return None
    # A short spelling passes to another image when the matrix changes its default Python.
    owner = stated.get(_IMAGE) or _labels(repository, root).get(_IMAGE, image.id)
    return _revision_in(data) if owner == image.id else None


def children(data: bytes) -> list[tuple[str, str]]:
    """The architecture and digest of each image in a list."""
    return sorted((entry.arch, entry.digest) for entry in manifests.entries(data) if not entry.is_attachment)


def _attached(data: bytes) -> set[tuple[str | None, str | None]]:
    notes = (entry.annotations for entry in manifests.entries(data) if entry.is_attachment)
    return {(note.get(manifests.REFERENCE_DIGEST), note.get(_KIND)) for note in notes}


def serves_as(published: bytes, wanted: bytes) -> bool:
    """The same images, with every kind of attachment. Provenance differs from build to build; that is no change."""
    is_whole = children(published) == children(wanted) and _attached(published) >= _attached(wanted)
    return is_whole and _revision_in(published) >= _revision_in(wanted)


def version_of(repository: Repository, root: Descriptor) -> str | None:
    """The version that a tag holds, also where another tool wrote it."""
    stated = _stated(repository.manifest(root))
    if _VERSION in stated and _FINGERPRINT.encode() in repository.manifest(root):
        return stated[_VERSION]
    labels = _labels(repository, root)
    inherited = labels.get("org.opencontainers.image.ref.name") == "ubuntu"  # which has a version label of its own
    return labels.get("io.ray.ray-version") or (None if inherited else labels.get(_VERSION))


def proof_tag(fingerprint: str) -> str:
    """Where a target's inputs and checks are recorded when its image's own list, which must not change, lacks them."""
    return f"proof-{fingerprint[:40]}"


def published_receipt(repository: Repository, target: Target, fingerprint: str) -> Receipt | None:
    """A receipt for a target that is published already, from these very inputs."""
    at_home = (_receipt_under(repository, tag, target, fingerprint) for tag in target.image.home_tags)
    home = next(filter(None, at_home), None)
    aside = _receipt_under(repository, proof_tag(fingerprint), target, fingerprint)
    # Of two digests from the same inputs, the one that the tag holds counts.
    return aside if home is None or (aside and aside.image == home.image) else home


def _receipt_under(repository: Repository, tag: str, target: Target, fingerprint: str) -> Receipt | None:
    root = repository.resolve(tag)
    listed = manifests.entries(repository.manifest(root)) if root else []
    entry = next((entry for entry in listed if entry.annotations.get(_FINGERPRINT) == fingerprint), None)
    if entry is None or (level := entry.annotations.get(_LEVEL)) not in LEVELS:
        return None
    smoke = Smoke(entry.digest, str(level), entry.annotations.get(_SUITE, ""), (note(target.id, str(level)),))
    if checks := entry.annotations.get(_CHECKS):
        inherited = dict(pair.partition("=")[::2] for pair in checks.split(","))
        smoke = replace(smoke, versions={}, inherited=inherited)
    attachments = {
        other.annotations[_KIND]: other
        for other in listed
        if other.annotations.get(manifests.REFERENCE_DIGEST) == entry.digest and _KIND in other.annotations
    }
    layers = Manifest.read(repository, entry).layers
    return Receipt(target.id, fingerprint, replace(entry, annotations={}), layers, attachments, smoke=smoke)


def note(target: str, level: str) -> Result:
    """What stands in for results that only a published list vouches for."""
    detail = f"not run here: it passed level {level} when it was published"
    return Result(target, "published", "skipped", "static", 0.0, detail)


def is_recorded(repository: Repository, target: Target, receipt: Receipt) -> bool:
    """Whether a machine that has only the registry would learn all that the receipt says."""
    known = published_receipt(repository, target, receipt.fingerprint)
    if not (known and known.smoke and receipt.smoke) or known.image != receipt.image:
        return False
    return settled(known.smoke).items() >= settled(receipt.smoke).items()
