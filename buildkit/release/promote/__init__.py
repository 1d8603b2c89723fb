"""`promote`: copy a published image to another repository or to a file, with the same digest."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from buildkit.errors import BadInput, Failure
from buildkit.matrix.plan.images import Image
from buildkit.registry import manifests, oci_archive
from buildkit.registry.manifests import Descriptor
from buildkit.registry.oci_archive import ArchiveWriter, OciArchive
from buildkit.registry.reference import Reference
from buildkit.registry.registry import Registries
from buildkit.registry.transport import Retries
from buildkit.release.destination import require_answer
from buildkit.release.local_registry import is_default
from buildkit.release.promote.contents import Contents
from buildkit.release.promote.source import Source, parse
from buildkit.release.promote.to_registry import Promoter
from buildkit.release.publish import Outcome
from buildkit.release.publish.changes import Change
from buildkit.util import files
from buildkit.util.progress import Progress


@dataclass(frozen=True)
class Promoted:
    """What a promotion did, or in a dry run what it would do."""

    source: str
    destination: str
    digest: str
    """The list's, which is the same at both ends."""
    level: str
    """The level that every architecture has passed."""
    signed: bool
    """Whether the list came with a signature. `cosign verify` says whose it is."""
    dry_run: bool
    changes: Sequence[Change] = ()
    sent: int = 0
    """The bytes of the blobs that the destination did not have, and could not mount."""

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"changes": [change.to_json() for change in self.changes]}


def _repository_named(text: str) -> Reference:
    reference = parse(text)
    if reference.tag or reference.digest:
        remedy = f"Write {reference.repository}" + (f" --tag {reference.tag}." if reference.tag else ".")
        raise BadInput(f"the destination {text} is a repository, and has no tag or digest.", remedy)
    return reference


def _file_named(text: str) -> Path:
    path, tag = oci_archive.split(text)
    if tag:
        raise BadInput(f"the destination {text} has a tag.", f"Write {oci_archive.PREFIX}{path} --tag {tag}.")
    files.require_writable(path, "the destination")
    return path


def _require_replaceable(path: Path, overwrite: bool) -> None:
    """Not even --overwrite replaces a file that is no archive of images."""
    if not os.path.lexists(path):
        return
    try:
        OciArchive(path)
    except BadInput:
        raise BadInput(
            f"{path} exists, and is no OCI archive that can be read. It is left as it is.",
            "Name another file, or remove that one.",
        ) from None
    if not overwrite:
        raise Failure(
            f"{path} exists, and has other content or is damaged. It is left as it is.",
            "Name another file. To replace that one with all that it holds, pass --overwrite.",
        )


def _to_archive(
    result: Promoted, path: Path, image: Image, source: Source, contents: Contents, overwrite: bool, progress: Progress
) -> Promoted:
    wanted = {tag: source.all_lists[archs] for tag, archs in image.tag_platforms.items()}
    named = {tag: Descriptor.of(manifests.INDEX, data) for tag, data in wanted.items()}
    blobs = [*contents.manifests, *contents.blobs]
    writer, size = ArchiveWriter(path, named | contents.other_tags, blobs), sum(blob.size for blob in blobs)
    if writer.is_written():
        return replace(result, changes=[Change(tag, "unchanged", named[tag].digest, wanted[tag]) for tag in wanted])
    _require_replaceable(writer.path, overwrite)
    result = replace(result, changes=[Change(tag, "new", None, data) for tag, data in wanted.items()])
    if result.dry_run:
        return result
    try:
        with progress.transfer(f"copy to {path}", size) as transfer:
            writer.write(contents, transfer.advance, partial(_require_replaceable, writer.path, overwrite))
    finally:
        if writer.partial.exists():
            progress.note(f"{writer.partial} is unfinished. The same command goes on with it, or you can delete it.")
    return replace(result, sent=size)


def promote(
    source: str,
    destination: str,
    tags: Sequence[str],
    progress: Progress,
    *,
    dry_run: bool = False,
    overwrite: bool = False,
    retries: Retries | None = None,
) -> Promoted:
    """Nothing is written until all of the source has been found, and has been found fit to go."""
    registries = Registries(retries)
    path = _file_named(destination) if destination.startswith(oci_archive.PREFIX) else None
    reference = None if path else _repository_named(destination)
    name = reference.repository if reference else destination
    with progress.step(f"read {source}"):
        found = Source.find(source, registries)
        level = found.level
        image = found.as_image(name, tags)
        found.require_may_go_to(reference)
        contents = Contents(found)
        if isinstance(found.holder, OciArchive):
            found.holder.require_intact(contents.blobs)
    signed = contents.has_signature(found.root.digest)
    if signed and not all(contents.has_signature(manifests.digest_of(data)) for data in found.all_lists.values()):
        progress.note(f"{source} is signed, but the list for its -aarch64 tags has no signature to copy.")
    result = Promoted(source, name, found.root.digest, level, signed, dry_run)
    if path:
        return _to_archive(result, path, image, found, contents, overwrite, progress)
    require_answer(name, registries)
    promoter, outcome = Promoter(registries, progress, overwrite or is_default(name), found, contents), Outcome(image)
    promoter.publish([outcome], dry_run=dry_run)
    if all(change.action == "kept" for change in outcome.changes):
        progress.warn(f"each tag stays with a newer version, so {name} has this image only by its digest.")
    return replace(result, changes=outcome.changes, sent=promoter.sent)
