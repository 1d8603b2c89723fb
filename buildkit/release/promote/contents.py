"""All that travels with an image: its manifests and blobs, and the signatures and proofs that only tags lead to."""

from collections.abc import Iterator
from typing import Any

from buildkit.errors import Failure
from buildkit.registry import manifests
from buildkit.registry.manifests import Descriptor, Manifest
from buildkit.registry.transport import RegistryError
from buildkit.release.promote.source import Source
from buildkit.release.publish import lists
from buildkit.release.publish.signing import signature_tag
from buildkit.util import tasks

_PARALLEL_READS = 8


def referrers_tag(digest: str) -> str:
    """Where a registry without the referrers API lists what refers to a digest. cosign's tags begin with it too."""
    return digest.replace(":", "-")


def parts_of(data: bytes) -> list[dict[str, Any]]:
    """Return a list's entries or a manifest's layers, with every field that they have."""
    document = manifests.decode(data, manifests.digest_of(data))
    return list(document.get("manifests") or document.get("layers") or ())


class Contents:
    """Reads every manifest of a promotion, and notes the blobs that they name. It reads no layer."""

    def __init__(self, source: Source) -> None:
        self._source, self._holder = source, source.holder
        self.manifests: dict[Descriptor, bytes] = {}
        """Each comes after those that it names."""
        self.signatures: dict[str, Descriptor] = {}
        """By tag: cosign's signatures, attestations and SBOMs."""
        self.referrers: dict[str, Descriptor] = {}
        """By digest: a list of what refers to it, such as the bundles that cosign 3 writes by default."""
        self.proofs = self._find_proofs()
        """By tag."""
        self._blobs: dict[str, Descriptor] = {}
        for data in source.all_lists.values():
            self._add(Descriptor.of(manifests.INDEX, data), data)
        for proof in self.proofs.values():
            self._add(proof)
        searched: set[str] = set()
        while new := [each.digest for each in self.manifests if each.digest not in searched]:
            searched.update(new)
            found = tasks.each(self._find_statements, new, _PARALLEL_READS)
            for digest, (signatures, referrers) in zip(new, found, strict=True):
                self._add_statements(digest, signatures, referrers)

    @property
    def blobs(self) -> list[Descriptor]:
        """The largest first, so that none is left to run alone at the end."""
        return sorted(self._blobs.values(), key=lambda blob: (-blob.size, blob.digest))

    @property
    def other_tags(self) -> dict[str, Descriptor]:
        """The tags that are not the image's own."""
        listed = {referrers_tag(digest): entry for digest, entry in self.referrers.items()}
        return dict(sorted((self.signatures | self.proofs | listed).items()))

    def has_signature(self, digest: str) -> bool:
        """Whether a signature of the digest is carried along. Nothing here knows whose it is."""
        listed = manifests.entries(self.manifests[self.referrers[digest]]) if digest in self.referrers else []
        kinds = (str(manifests.decode(self.manifests[each], each.digest).get("artifactType")) for each in listed)
        return signature_tag(digest) in self.signatures or any("sigstore" in kind or ".sig" in kind for kind in kinds)

    def manifest(self, descriptor: Descriptor) -> bytes:
        return self.manifests.get(descriptor) or self._holder.manifest(descriptor)

    def blob(self, descriptor: Descriptor) -> Iterator[bytes]:
        return iter([self.manifests[descriptor]]) if descriptor in self.manifests else self._holder.blob(descriptor)

    def _add(self, entry: Descriptor, data: bytes | None = None) -> None:
        if entry in self.manifests:
            return
        try:
            data = data or self._holder.manifest(entry)
        except RegistryError as error:
            if error.status != 404:
                raise
            raise Failure(
                f"{self._holder.name} has lost {entry.digest}, which belongs to {self._source.name}.",
                "Release the image again, and keep the registry from deleting untagged manifests.",
            ) from None
        if entry.is_list:
            for child in manifests.entries(data):
                self._add(child)
        else:
            self._blobs |= {blob.digest: blob for blob in Manifest.read(self._holder, entry).blobs}
        self.manifests[Descriptor(entry.media_type, entry.digest, entry.size)] = data

    def _find_proofs(self) -> dict[str, Descriptor]:
        """A proof's tag names inputs and not a digest, so each must be read."""
        own = set(lists.children(self._source.data))

        def read(tag: str) -> Descriptor | None:
            root = self._holder.resolve(tag)
            named = set(lists.children(self._holder.manifest(root))) if root and root.is_list else set()
            return root if named and named <= own else None

        names = [tag for tag in self._source.all_tags if tag.startswith("proof-")]
        return {tag: root for tag, root in zip(names, tasks.each(read, names, _PARALLEL_READS), strict=True) if root}

    def _find_statements(self, digest: str) -> tuple[dict[str, Descriptor], list[dict[str, Any]]]:
        stem, holder = referrers_tag(digest), self._holder
        # The list of tags can be late, and a signature must not be missed.
        names = {signature_tag(digest), *(tag for tag in self._source.all_tags if tag.startswith(stem))}
        held = {tag: root for tag in sorted(names) if (root := holder.resolve(tag))}
        listed = parts_of(holder.manifest(held.pop(stem))) if stem in held else []
        return held, listed + (holder.referrers(digest) or [])

    def _add_statements(self, digest: str, signatures: dict[str, Descriptor], referrers: list[dict[str, Any]]) -> None:
        self.signatures |= signatures
        for root in signatures.values():
            self._add(root)
        if unique := {Descriptor.from_json(each).digest: each for each in referrers}:
            listed = [unique[each] for each in sorted(unique)]
            data = manifests.encode({"schemaVersion": 2, "mediaType": manifests.INDEX, "manifests": listed})
            self.referrers[digest] = Descriptor.of(manifests.INDEX, data)
            self._add(self.referrers[digest], data)
