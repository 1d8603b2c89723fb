"""Descriptors, manifests and lists, and anything that holds them."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Protocol

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from buildkit.errors import Failure
from buildkit.registry.reference import DIGEST
from buildkit.util import files, tasks

INDEX = "application/vnd.oci.image.index.v1+json"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar"
DOCKER_LIST = "application/vnd.docker.distribution.manifest.list.v2+json"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
MANIFEST_TYPES = (INDEX, MANIFEST, DOCKER_LIST, DOCKER_MANIFEST)

# How BuildKit marks an entry of a list as a statement about another entry.
REFERENCE_TYPE = "vnd.docker.reference.type"
REFERENCE_DIGEST = "vnd.docker.reference.digest"
MAX_DOCUMENT_BYTES = 8 << 20


def digest_of(data: bytes) -> str:
    """`sha256:...`"""
    return "sha256:" + hashlib.sha256(data).hexdigest()


def encode(document: object) -> bytes:
    """JSON that is the same bytes every time."""
    return json.dumps(document, separators=(",", ":"), sort_keys=True).encode()


def decode(data: bytes, what: str) -> dict[str, Any]:
    """A JSON object; `what` names it in an error."""
    try:
        document = json.loads(data)
    except ValueError:
        document = None
    if not isinstance(document, dict):
        raise Failure(f"{what} is not a JSON object.", "Is it an image? If so, push it again.")
    return document


@dataclass(frozen=True)
class Descriptor:
    """Names content by its digest."""

    media_type: str
    digest: str
    size: int
    platform: Mapping[str, str] = field(default_factory=dict, compare=False)
    annotations: Mapping[str, str] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, media_type: str, data: bytes) -> "Descriptor":
        return cls(media_type, digest_of(data), len(data))

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "Descriptor":
        if not DIGEST.fullmatch(str(entry.get("digest"))) or not isinstance(entry.get("size"), int):
            raise Failure(f"a manifest entry has no SHA-256 digest or no size: {entry!r:.200}", "Rebuild it.")
        platform, annotations = entry.get("platform") or {}, entry.get("annotations") or {}
        return cls(entry.get("mediaType", ""), entry["digest"], entry["size"], platform, annotations)

    def to_json(self) -> dict[str, Any]:
        optional = {"platform": dict(self.platform), "annotations": dict(self.annotations)}
        required = {"mediaType": self.media_type, "digest": self.digest, "size": self.size}
        return required | {key: value for key, value in optional.items() if value}

    @property
    def arch(self) -> str:
        return self.platform.get("architecture", "unknown")

    @property
    def is_list(self) -> bool:
        return self.media_type in (INDEX, DOCKER_LIST)

    @property
    def is_attachment(self) -> bool:
        return REFERENCE_TYPE in self.annotations or self.platform.get("os") == "unknown"


class Content(Protocol):
    """A repository of a registry, or the local store. Both check what they return against its digest."""

    def manifest(self, descriptor: Descriptor) -> bytes: ...

    def blob(self, descriptor: Descriptor) -> Iterator[bytes]: ...


def of_its_size(chunks: Iterable[bytes], descriptor: Descriptor, remedy: str) -> Iterator[bytes]:
    """Pass chunks through, and fail if they are longer or shorter than the descriptor says."""
    size = 0
    for chunk in chunks:
        tasks.checkpoint()
        size += len(chunk)
        if size > descriptor.size:
            raise _corrupt(descriptor, remedy)
        yield chunk
    if size < descriptor.size:
        raise Failure(f"{descriptor.digest} is truncated: {size} of {descriptor.size} bytes.", remedy)


def verified(chunks: Iterable[bytes], descriptor: Descriptor, remedy: str) -> Iterator[bytes]:
    """Pass chunks through, and fail at their end if they are not what the descriptor names."""
    checksum = hashlib.sha256()
    for chunk in of_its_size(chunks, descriptor, remedy):
        checksum.update(chunk)
        yield chunk
    if f"sha256:{checksum.hexdigest()}" != descriptor.digest:
        raise _corrupt(descriptor, remedy)


def _corrupt(descriptor: Descriptor, remedy: str) -> Failure:
    return Failure(f"{descriptor.digest} is corrupt: its content has another digest.", remedy)


class _Settings(TypedDict, total=False):
    Labels: dict[str, str] | None
    Env: list[str] | None
    Cmd: list[str] | None
    Entrypoint: list[str] | None
    User: str | None
    WorkingDir: str | None


class _RootFs(TypedDict, total=False):
    diff_ids: list[str] | None


class _Config(TypedDict, total=False):
    config: _Settings | None
    rootfs: _RootFs | None


@cache
def _config_adapter() -> TypeAdapter[_Config]:
    return TypeAdapter(_Config)


def _require_valid_config(config: Mapping[str, Any], digest: str) -> None:
    """Refuse a config in which a field that we read has the wrong type. A field may be absent or null."""
    try:
        _config_adapter().validate_python(config, strict=True)
    except ValidationError as error:
        raise Failure(
            f"the image's config {digest} is not valid ({files.first_problem(error)}).",
            "A container runtime would refuse it too. Build the image again with a tool that follows the OCI spec.",
        ) from None


@dataclass(frozen=True)
class Manifest:
    """One image's config and layers."""

    config: Descriptor
    layers: tuple[Descriptor, ...]

    @classmethod
    def read(cls, content: Content, descriptor: Descriptor) -> "Manifest":
        document = decode(content.manifest(descriptor), descriptor.digest)
        if not isinstance(document.get("config"), dict):
            raise Failure(f"{descriptor.digest} is not an OCI or Docker v2 image.", "Name an image.")
        layers = tuple(Descriptor.from_json(layer) for layer in document.get("layers") or ())
        return cls(Descriptor.from_json(document["config"]), layers)

    @property
    def blobs(self) -> tuple[Descriptor, ...]:
        return (self.config, *self.layers)

    def read_config(self, content: Content) -> dict[str, Any]:
        if self.config.size > MAX_DOCUMENT_BYTES:
            raise Failure(f"{self.config.digest} is too large to be an image's config.", "Name an image.")
        config = decode(b"".join(content.blob(self.config)), self.config.digest)
        _require_valid_config(config, self.config.digest)
        return config


def entries(data: bytes) -> list[Descriptor]:
    """What a list names."""
    return [Descriptor.from_json(entry) for entry in decode(data, "the list").get("manifests") or ()]


def make_list(children: Iterable[Descriptor], annotations: Mapping[str, str]) -> bytes:
    """An OCI index."""
    listed = [child.to_json() for child in children]
    return encode({"schemaVersion": 2, "mediaType": INDEX, "manifests": listed, "annotations": annotations})


def make_manifest(config: Descriptor, layers: Iterable[Descriptor]) -> bytes:
    """An OCI image manifest."""
    listed = [layer.to_json() for layer in layers]
    return encode({"schemaVersion": 2, "mediaType": MANIFEST, "config": config.to_json(), "layers": listed})


def images_of(content: Content, root: Descriptor) -> dict[str, Descriptor]:
    """The Linux images under a list or a single manifest, by the architecture that they are offered for."""
    if not root.is_list:
        arch = root.platform.get("architecture") or Manifest.read(content, root).read_config(content).get(
            "architecture"
        )
        return {str(arch): root}
    found: dict[str, Descriptor] = {}
    for entry in entries(content.manifest(root)):
        if not entry.is_attachment and entry.platform.get("os", "linux") == "linux":
            found = images_of(content, entry) | found
    return found


def ambiguities(content: Content, root: Descriptor) -> dict[str, str]:
    """By architecture, why runtimes may not all take the image that `images_of` gives."""
    found: dict[str, str] = {}
    seen: set[str] = set()
    for entry in entries(content.manifest(root)) if root.is_list else []:
        if entry.is_attachment or entry.platform.get("os", "linux") != "linux":
            continue
        if entry.is_list:
            found |= dict.fromkeys(images_of(content, entry), "its entry is in a list inside the list")
            continue
        (arch,) = images_of(content, entry)
        if "architecture" not in entry.platform:
            found[arch] = "its entry in the list names no platform"
        elif arch in seen:
            found[arch] = f"the list has a second entry for linux/{arch}, and runtimes differ in which they take"
        seen.add(arch)
    return found
