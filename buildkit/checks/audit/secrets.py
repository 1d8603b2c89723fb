"""Secrets among the files that were copied from the user's own folders."""

import posixpath

from buildkit.checks.audit.run_steps import layers_of_steps
from buildkit.images.scanned import ScannedImage
from buildkit.project import credentials
from buildkit.registry import filesystem
from buildkit.registry.filesystem import PROJECT_MARK, File
from buildkit.results import Verdict, check, failed, passed, skipped

_RAY_UID = 1000


def _own_files(scanned: ScannedImage) -> list[tuple[str, File]]:
    """Those of the layers `files` and `app`, and of the steps. Packages' own test keys lie in lower layers."""
    mark = scanned.fs.get(f"{scanned.site}/{PROJECT_MARK}")
    app_layer = mark.layer if isinstance(mark, File) else None
    above = [app_layer, *layers_of_steps(scanned)]
    under_a_destination = {
        file.layer
        for destination in scanned.source.expected.files.values()
        for _, file in scanned.fs.files(posixpath.normpath(destination))
        if file.access and file.access.uid == _RAY_UID and file.layer not in above
    }
    files_layer = max(under_a_destination, key=scanned.manifest.layers.index, default=None)
    return [(path, file) for path, file in scanned.fs.files() if file.layer in (*above, files_layer)]


def _is_named(scanned: ScannedImage, path: str) -> bool:
    """Whether an entry of `files` is that very file."""
    for source, destination in scanned.source.expected.files.items():
        inside = posixpath.join(destination, posixpath.basename(source))
        if path in (posixpath.normpath(destination), inside if destination.endswith("/") else None):
            return True
    return False


def _kind(scanned: ScannedImage, path: str, file: File) -> str | None:
    if file.has_private_key:
        return credentials.PRIVATE_KEY
    return credentials.kind_of(path, lambda: [filesystem.read(scanned.content, file)])


@check("secrets", credentials.REMEDY, version=2)
def secrets(scanned: ScannedImage) -> Verdict:
    own = _own_files(scanned)
    if not own:
        return skipped("nothing was copied from the user's folders")
    kinds = {path: _kind(scanned, path, file) for path, file in own if not _is_named(scanned, path)}
    found = [f"{path} ({kind})" for path, kind in kinds.items() if kind]
    if not found:
        return passed(f"none among {len(own)} files of your own")
    # Without the matrix, nothing says whether the file was named.
    unless = "" if scanned.source.version else ". If the matrix names it, audit the image by its id"
    return failed(f"anyone who can pull it can read {', '.join(sorted(found))}{unless}")
