"""Decide whether a revision is of the source that its version was published with.

A list states the hash of that source. The lists of earlier releases do not, so their images' own files are read.
"""

import hashlib
import os
import posixpath
import tarfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import IO, Any

from buildkit.errors import first_few
from buildkit.registry import layers, manifests
from buildkit.registry.manifests import Content, Descriptor, Manifest
from buildkit.registry.registry import Repository
from buildkit.release.publish import lists
from buildkit.state.own_source import OwnSource, path_inside
from buildkit.state.published import COMMIT

Files = dict[str, Sequence[Any]]
Images = Mapping[str, tuple[Content, Descriptor]]

_APP_LAYER_MARK = "/ray-buildkit-project.pth"
_CANNOT_TELL = "it does not say which source it was built from, and its files do not show that this is the same"


def _files_in(content: Content, layer: Descriptor) -> Files:
    """Describe a layer's files as a snapshot would."""
    found: Files = {}

    def visit(member: tarfile.TarInfo, stream: IO[bytes] | None) -> None:
        path = layers.absolute(member.name)
        if stream:
            checksum = hashlib.sha256()
            while chunk := stream.read(layers.CHUNK):
                checksum.update(chunk)
            found[path] = [checksum.hexdigest(), bool(member.mode & 0o100)]
        elif member.issym():
            found[path] = ["link", member.linkname]
        elif member.islnk():
            found[path] = found.get(layers.absolute(member.linkname), ())

    layers.walk(content, layer, visit)
    return found


def _app_files(content: Content, image: Descriptor, *, has_files: bool) -> Files | None:
    """Earlier releases put the app into one marked layer, and what `files` names into the layer below it."""
    stack = list(Manifest.read(content, image).layers)
    while stack:
        found = _files_in(content, stack.pop())
        if any(path.endswith(_APP_LAYER_MARK) for path in found):
            return (_files_in(content, stack[-1]) if has_files and stack else {}) | found
    return None


def _copied_files(content: Content, image: Descriptor, copies: Collection[str]) -> Files:
    """Earlier releases put all that a Ray image's `files` names into one layer, which only a template could cover."""
    found = (_files_in(content, layer) for layer in reversed(Manifest.read(content, image).layers))
    return next((each for each in found if not each.keys().isdisjoint(copies)), {})


def _places(source: OwnSource) -> list[tuple[str, str]]:
    """Return each folder or file of the source with the path that it has in the image."""
    image, places = source.image, []
    if app := image.application:
        places.append((os.path.relpath(app.folder, source.root), posixpath.normpath(str(image.contents.workdir))))
    for path, destination in image.contents.files.items():
        if destination.endswith("/") and not (source.root / path).is_dir():
            destination += posixpath.basename(path)
        places.append((posixpath.normpath(path), posixpath.normpath(destination)))
    return places


def _moved(path: str, places: Sequence[tuple[str, str]]) -> Iterator[str]:
    for before, after in places:
        if (name := path_inside(path, before)) is not None:
            yield posixpath.normpath(f"{after}/{name}")


def _files_difference(source: OwnSource, content: Content, image: Descriptor) -> str | None:
    places = _places(source)
    wanted = {path: (list(_moved(path, places)), described) for path, described in source.code.items()}
    if not all(copies for copies, _ in wanted.values()):  # such as a local package, which is only installed
        return _CANNOT_TELL
    if source.image.application:
        held = _app_files(content, image, has_files=bool(source.image.contents.files))
    else:
        held = _copied_files(content, image, {copy for copies, _ in wanted.values() for copy in copies})
    if held is None:
        return _CANNOT_TELL
    changes = []
    for path, (copies, described) in sorted(wanted.items()):
        found = [held[copy] for copy in copies if copy in held]
        if not found or any(each != described for each in found):
            changes.append(f"{path} {'changed' if found else 'is new'}")
    back = [(after, before) for before, after in places]
    for copy in sorted(held):
        paths = [] if "/__pycache__/" in copy else list(_moved(copy, back))
        # A file that still exists, and that images no longer get, is no edit.
        if paths and not any(source.is_dependency_file(each) or os.path.lexists(source.root / each) for each in paths):
            changes.append(f"{paths[0]} is gone")
    return first_few(changes, 5) if changes else None


def _operator_difference(
    source: OwnSource, old: tuple[Content, Descriptor], new: tuple[Content, Descriptor]
) -> str | None:
    """Its image has no source. The same commit, or the same program, shows that it is the same."""
    commit = lists.labels_of(*old).get(COMMIT)
    if commit and source.commit:
        return None if commit == source.commit else f"it was built from the commit {commit}"

    def program(content: Content, image: Descriptor) -> Sequence[Any] | None:
        stack = reversed(Manifest.read(content, image).layers)
        return next(filter(None, (_files_in(content, layer).get("/manager") for layer in stack)), None)

    before = program(*old)
    return None if before and before == program(*new) else _CANNOT_TELL


def _difference(source: OwnSource, repository: Repository, root: Descriptor, built: Images) -> str | None:
    data = repository.manifest(root)
    if stated := lists.source_in(data):
        commit = lists.origin_in(data)["commit"]
        since = f"the commit {commit}" if commit else "it was published"
        return None if stated == source.digest else f"the source has changed since {since}"
    held = manifests.images_of(repository, root)
    arch = next((arch for arch in held if arch in built), None)
    if arch is None:
        return _CANNOT_TELL
    if held[arch].digest == built[arch][1].digest:
        return None
    if source.image.ray:
        return _files_difference(source, repository, held[arch])
    return _operator_difference(source, (repository, held[arch]), built[arch])


def objection(source: OwnSource | None, repository: Repository, root: Descriptor, built: Images) -> str | None:
    """Say why the built images may not replace an earlier revision that a tag holds. Return None if they may."""
    if source is None or source.consent == source.token:
        return None
    held = lists.revision_of(repository, root, source.image)
    if held is None or held >= (source.image.revision or 0):
        return None
    return _difference(source, repository, root, built)


def remedy(source: OwnSource) -> str:
    """Say how to go on after an objection."""
    image = source.image
    ways = (
        f"To patch {image.version} alone, check out the commit that it was released from, and patch there. To publish "
        f"this source as {image.version}, run `ray-buildkit lock --revision {image.revision} {image.id}`."
    )
    if image.ray and not image.application:  # its version is Ray's
        return ways
    return f"Give {image.id} a new version, which gets the patched locks too. {ways}"
