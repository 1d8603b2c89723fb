"""Pin the entries under `models`: each to a commit, and each of its files to a hash."""

import hashlib
from collections.abc import Mapping
from pathlib import PurePosixPath

from buildkit.errors import BadInput, NotReady
from buildkit.lock import download, model_access, model_pins
from buildkit.lock.download import DownloadError
from buildkit.lock.files import AnyLock
from buildkit.lock.model_pins import PinnedFile, PinnedModel
from buildkit.lock.moves import Moves
from buildkit.matrix.plan.images import Image
from buildkit.matrix.weights import Model
from buildkit.util import files, settings, tasks
from buildkit.util.progress import Progress

MAX_MODELS = 32
"""Each one is a layer, and a container runtime takes about 127."""
_LARGE_LAYER_BYTES = 10 * 10**9
_PARALLEL_DOWNLOADS = 4
_NOT_WEIGHTS = {
    b"<!doctype html": "a web page",
    b"<html": "a web page",
    b"version https://git-lfs.": "a Git LFS pointer",
}


def _hash_download(name: str, url: str, token: str = "") -> tuple[PinnedFile, bytes]:
    """The file's pin and its first bytes. Nothing is written to disk."""
    digest, size, head = hashlib.sha256(), 0, b""
    bundle = settings.ca_bundle()
    chunks = download.chunks(url, token, str(bundle) if bundle else None, tasks.pause)
    while chunk := tasks.abandonable(lambda: next(chunks, b"")):
        digest.update(chunk)
        size += len(chunk)
        head = head or chunk[:256]
    return PinnedFile(name, size, digest.hexdigest()), head


def _download_failure(what: str, error: DownloadError, if_denied: str) -> BadInput | NotReady:
    cause = f"cannot download {what}: {error}."
    if error.is_temporary:
        return NotReady(cause, "Check the network and SSL_CERT_FILE, and try again.")
    return BadInput(cause, if_denied if error.is_denied else "Check the entry under 'models'.")


def _pin_url(path: str, url: str) -> PinnedModel:
    if unset := model_access.unset_variables(url):
        raise BadInput(f"the URL of the model {path} uses ${{{unset[0]}}}, which is not set.", f"Set {unset[0]}.")
    try:
        pinned, head = _hash_download("", model_access.filled_url(url))
    except DownloadError as error:
        remedy = "Give the URL a login that may read it, as in https://user:${PASSWORD}@host/file."
        raise _download_failure(f"the model {path}", error, remedy) from None
    found = next((what for start, what in _NOT_WEIGHTS.items() if head.lstrip().lower().startswith(start)), None)
    if not pinned.size or (found and not path.endswith((".html", ".htm"))):
        raise BadInput(
            f"the URL of the model {path} gives {found or 'an empty file'}, and not a model.",
            "Use the direct download link of the file, with a login if it needs one.",
        )
    return PinnedModel((pinned,), url=model_pins.url_key(url))


def _pin_hub(model: Model) -> PinnedModel:
    endpoint, token = model_access.hub_endpoint(), model_access.hub_token()
    from buildkit.lock import hub  # its client is slow to import

    commit, listed = hub.commit_and_files(model)

    def pin(file: hub.HubFile) -> PinnedFile:
        if file.sha256:
            return PinnedFile(file.name, file.size, file.sha256)
        what = f"{file.name} of {model.repository}"
        try:
            pinned, _ = _hash_download(
                file.name, download.hub_url(endpoint, model.repository, commit, file.name), token
            )
        except DownloadError as error:
            raise _download_failure(what, error, hub.TOKEN_REMEDY) from None
        if pinned.size != file.size:
            cause = f"the download of {what} has {pinned.size} bytes, but the hub lists {file.size}."
            raise NotReady(cause, "Check HF_ENDPOINT and any proxy, and try again.")
        return pinned

    return PinnedModel(tuple(tasks.each(pin, listed, _PARALLEL_DOWNLOADS)), model.repository, commit)


def _require_apart(image: Image, pins: Mapping[str, PinnedModel]) -> None:
    """One model may lie in another's folder, but none may hide a file of another."""
    placed = [(file, path) for path, pin in pins.items() for file in pin.paths(path)]
    owners = dict(placed)
    for file, path in placed:
        for place in (file, *map(str, PurePosixPath(file).parents)):
            if owners.get(place, path) != path:
                raise BadInput(
                    f"{image.id}: the models {path} and {owners[place]} both need the path {place}.",
                    "Give one of them another path, or a narrower 'include'.",
                )


class ModelLocker:
    """Asks for each source once a run, so that the images that are locked together get the same files."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._found: dict[str, PinnedModel] = {}

    def lists_of(self, image: Image, old: AnyLock | None, moves: Moves) -> dict[str, str]:
        """The lock's list of models, if the image has any.

        A pin of `old` stays unless its entry has changed or `moves` names it. So a patch never changes weights.
        """
        models = image.contents.models
        if len(models) > MAX_MODELS:
            cause = f"{image.id} has {len(models)} models, and each is a layer. The limit is {MAX_MODELS}."
            raise BadInput(cause, "Split them between several images.")
        old_pins = model_pins.read(old.lists) if old else {}
        old_inputs = old.inputs.get("models", {}) if old else {}
        pins = {}
        for path, model in models.items():
            is_unchanged = path in old_pins and old_inputs.get(path) == model_pins.input_of(model)
            is_named = model_pins.VERSION_PREFIX + path in moves.names
            pins[path] = old_pins[path] if is_unchanged and not is_named else self._pin(path, model)
        _require_apart(image, pins)
        return {model_pins.LIST: model_pins.listing(pins)} if pins else {}

    def _pin(self, path: str, model: Model) -> PinnedModel:
        source = files.hash_value(model_pins.input_of(model))
        if source not in self._found:
            pin = self._found[source] = _pin_url(path, model.url) if model.url else _pin_hub(model)
            count = "1 file" if len(pin.files) == 1 else f"{len(pin.files)} files"
            self._progress.note(f"the model {path} is locked with {count}, {pin.size / 1e6:,.1f} MB in all")
            if pin.size > _LARGE_LAYER_BYTES:
                self._progress.warn(
                    f"the model {path} makes a layer of {pin.size / 1e9:.0f} GB, and some registries refuse a layer "
                    "above 10 GB. A repository often has its weights in several formats: take one, with 'include'."
                )
        return self._found[source]
