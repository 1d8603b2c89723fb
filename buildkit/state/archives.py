"""The tars that `docker save` writes and `docker load` reads."""

import gzip
import json
import tarfile
from dataclasses import replace
from shutil import copyfileobj
from typing import IO

from buildkit.registry import manifests
from buildkit.registry.compression import GZIP_TYPE, ZSTD_TYPE
from buildkit.registry.layers import CHUNK
from buildkit.registry.manifests import Content, Descriptor, Manifest
from buildkit.state.store import Store
from buildkit.util import files


def take_archive(store: Store, stream: IO[bytes]) -> list[Descriptor]:
    """Put the output of `docker save` into the store, and return the images that it holds whole."""
    stored: dict[str, Descriptor] = {}
    listing = b"[]"
    with tarfile.open(fileobj=stream, mode="r|", bufsize=CHUNK) as archive:
        for member in archive:
            if member.isreg() and (reader := archive.extractfile(member)):
                if member.name == "manifest.json":
                    listing = reader.read()
                elif member.name.startswith("blobs/"):
                    stored[member.name] = _take_blob(store, reader)
    images = []
    for image in json.loads(listing):
        config = replace(stored[image["Config"]], media_type=manifests.CONFIG)
        made = manifests.make_manifest(config, (stored[name] for name in image["Layers"]))
        images.append(store.add(manifests.MANIFEST, made))
    return images


def _take_blob(store: Store, reader: IO[bytes]) -> Descriptor:
    """The classic image store saves layers uncompressed, so those are compressed here."""
    start = reader.read(512)
    is_tar = start[257:262] == b"ustar" or start == bytes(512)
    with store.scratch() as folder:
        path = folder / "blob"
        with path.open("wb") as file, gzip.GzipFile("", "wb", 6, file, mtime=0) if is_tar else file as out:
            out.write(start)
            copyfileobj(reader, out, CHUNK)
        digest = f"sha256:{files.hash_file(path)}"
        size = path.replace(store.path(digest)).stat().st_size
    return Descriptor(ZSTD_TYPE if start.startswith(b"\x28\xb5\x2f\xfd") else GZIP_TYPE, digest, size)


def write_archive(content: Content, image: Descriptor, name: str, out: IO[bytes]) -> None:
    """Stream one image as a tar that `docker load` takes, with either of its image stores."""
    manifest = Manifest.read(content, image)

    def member(blob: Descriptor) -> str:
        return f"blobs/sha256/{blob.digest.removeprefix('sha256:')}"

    listing = {"Config": member(manifest.config), "RepoTags": [name], "Layers": list(map(member, manifest.layers))}
    documents = {
        "oci-layout": b'{"imageLayoutVersion": "1.0.0"}',
        "index.json": manifests.make_list([replace(image, annotations={"io.containerd.image.name": name})], {}),
        "manifest.json": manifests.encode([listing]),
        member(image): content.manifest(image),
    }
    parts = [(path, len(data), iter([data])) for path, data in documents.items()]
    parts += [(member(blob), blob.size, content.blob(blob)) for blob in dict.fromkeys(manifest.blobs)]
    for path, size, chunks in parts:
        info = tarfile.TarInfo(path)
        info.size = size
        out.write(info.tobuf())
        out.writelines(chunks)
        out.write(bytes(-size % tarfile.BLOCKSIZE))
    out.write(bytes(2 * tarfile.BLOCKSIZE))
