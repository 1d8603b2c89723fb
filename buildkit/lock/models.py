"""Pin the entries under `models`: each to a commit, and each of its files to a hash.

A lock holds no URL, since addresses and logins belong to the machine. Hugging Face's client is slow to import, and
cannot be imported with a bad HF_ENDPOINT, so each function imports what it needs of it.
"""

import json
import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING
from urllib.parse import urlsplit

from buildkit.errors import BadInput, NotReady, suggest
from buildkit.lock import download, unpack
from buildkit.lock.download import DownloadError
from buildkit.lock.files import MODELS, AnyLock
from buildkit.lock.moves import MODEL, Moves
from buildkit.matrix.model import Model
from buildkit.matrix.plan.images import Image
from buildkit.util import files, network, redact, settings, tasks
from buildkit.util.progress import Progress, Transfer

if TYPE_CHECKING:
    from huggingface_hub.hf_api import RepoFile

MAX_MODELS = 32
"""Each one is a layer, and a container runtime takes about 127."""
_LARGE_LAYER_BYTES = 10 * 10**9
_PARALLEL_DOWNLOADS = 4
_HEAD_BYTES = 1 << 16
# What may stand before a page's first tag, and then a tag of HTML. A vocabulary's <s> or an XML model's root is none.
_PAGE = re.compile(
    rb"(?:\xef\xbb\xbf|\s|<\?xml[^>]*>|<!--.*?-->)*+"
    rb"<(?:!doctype\s+html|html|head|body|meta|title|script|link|style|form|iframe|div|center|h1)[\s>/]",
    re.I | re.S,
)
TOKEN_REMEDY = (
    "For a private or gated model, accept its terms on Hugging Face, and set HF_TOKEN to a token that may read it."
)
_TIMEOUT_SECONDS = 60
_VARIABLE = re.compile(r"\$\{(\w+)\}")

ModelInputs = dict[str, str | list[str]]


@dataclass(frozen=True)
class PinnedFile:
    """One file of a model."""

    name: str
    """Its path in the repository. It is empty for a URL, where the model's own path is the file."""
    size: int
    sha256: str


@dataclass(frozen=True)
class PinnedModel:
    """The files of one entry under `models`. It has `huggingface` and `commit`, or else `url`."""

    files: tuple[PinnedFile, ...]
    huggingface: str = ""
    commit: str = ""
    url: str = ""
    """The `url_key` of the URL."""
    unpack: bool = False
    """Whether the URL's file is an archive, whose content goes into the model's path."""
    unpacked_size: int = 0

    @property
    def size(self) -> int:
        """The bytes that it has in an image."""
        return self.unpacked_size or sum(file.size for file in self.files)

    def paths(self, path: str) -> list[str]:
        """Where its files are in an image that has the model at `path`."""
        return [f"{path}/{file.name}" if file.name else path for file in self.files]

    def to_json(self) -> dict[str, object]:
        return {key: value for key, value in asdict(self).items() if value}


def url_key(url: str) -> str:
    """What a lock holds in place of a URL. It does not depend on the login, or on the value of a ${VARIABLE}."""
    return files.hash_value(redact.without_login(url))[:16]


def input_of(model: Model) -> ModelInputs:
    """What the pin of one model depends on."""
    if model.url:
        return {"url": url_key(model.url), **({"unpack": "yes"} if model.unpack else {})}
    return {"huggingface": str(model.huggingface), "include": sorted(set(model.include))}


def inputs_of(models: Mapping[str, Model]) -> dict[str, ModelInputs]:
    """The value of `models` among a lock's inputs."""
    return {path: input_of(model) for path, model in sorted(models.items())}


def listing(pins: Mapping[str, PinnedModel]) -> str:
    """The text of the lock's list."""
    return json.dumps({path: pin.to_json() for path, pin in pins.items()}, indent=2, sort_keys=True) + "\n"


def pins_in(lists: Mapping[str, str]) -> dict[str, PinnedModel]:
    """The pinned models among a lock's lists, by their path in the image."""
    pins = {}
    for path, stored in json.loads(lists.get(MODELS, "{}")).items():
        pinned_files = tuple(PinnedFile(**file) for file in stored.pop("files"))
        pins[path] = PinnedModel(pinned_files, **stored)
    return pins


def hub_endpoint() -> str:
    """Hugging Face, or the mirror that HF_ENDPOINT names."""
    endpoint = os.environ.get("HF_ENDPOINT", "").strip().rstrip("/") or "https://huggingface.co"
    try:
        parts = urlsplit(endpoint)
        is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # the hub's client could not even be imported with such a value
        is_url = False
    if not is_url:
        remedy = "Write it like https://example, with any login in it percent-encoded, or unset it."
        raise NotReady("HF_ENDPOINT is not a URL.", remedy)
    return endpoint


def hub_token() -> str:
    """HF_TOKEN, or the token that `hf auth login` has stored. It is empty if there is neither."""
    from huggingface_hub import get_token

    token = get_token() or ""
    redact.remember(token)
    return token


def unset_variables(url: str) -> list[str]:
    """The names of the ${VARIABLES} in a URL that have no value on this machine."""
    return [name for name in _VARIABLE.findall(url) if not os.environ.get(name, "").strip()]


def filled_url(url: str) -> str:
    """The URL with its ${VARIABLES} filled in and its login escaped. The values are treated as secrets from now on."""

    def value(variable: re.Match[str]) -> str:
        found = os.environ[variable[1]].strip()
        redact.remember(found)
        return found

    return redact.with_escaped_login(_VARIABLE.sub(value, url))


@dataclass(frozen=True)
class HubFile:
    """A file as the hub lists it."""

    name: str
    size: int
    sha256: str | None
    """The hub knows it for large files only."""


def _listed(file: "RepoFile") -> HubFile:
    if {"", ".", ".."} & set(file.path.split("/")):
        raise BadInput(f"the hub lists a file {file.path!r}, which is outside the model.", "Check HF_ENDPOINT.")
    # Without access to a gated model, the hub shows stars in place of the hash.
    sha256 = file.lfs.sha256 if file.lfs and re.fullmatch(r"[0-9a-f]{64}", file.lfs.sha256) else None
    return HubFile(file.path, file.size, sha256)


@lru_cache(maxsize=1)
def _share_trust_with_hub(bundle: Path | None) -> None:
    """Let the hub's client accept what our downloads accept. Its class is that of the HTTP library that it uses."""
    from huggingface_hub import get_session, set_client_factory

    usual, context = get_session(), download.tls_context(str(bundle) if bundle else None)
    client = partial(type(usual), event_hooks=usual.event_hooks, follow_redirects=True, timeout=usual.timeout)
    set_client_factory(partial(client, verify=context))


def _ask(model: Model) -> tuple[str, list["RepoFile"]]:
    from huggingface_hub.hf_api import HfApi, RepoFile

    _share_trust_with_hub(settings.ca_bundle())
    api = HfApi(hub_endpoint(), token=hub_token() or False)
    commit = api.model_info(model.repository, revision=model.revision, timeout=_TIMEOUT_SECONDS).sha or ""
    if not re.fullmatch(r"[0-9a-f]{40}", commit):
        raise ValueError("its answer names no commit")
    tree = api.list_repo_tree(model.repository, revision=commit, recursive=True)
    return commit, [entry for entry in tree if isinstance(entry, RepoFile)]


def _commit_and_tree(model: Model) -> tuple[str, list["RepoFile"]]:
    from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError, RevisionNotFoundError

    try:
        return tasks.abandonable(lambda: _ask(model))
    except NotReady:
        raise
    except RevisionNotFoundError:
        cause = f"{model.repository} has no branch, tag or commit '{model.revision or 'main'}'."
        raise BadInput(cause, "Correct the revision after the '@'.") from None
    except Exception as error:  # the client's network errors are those of an HTTP library that differs by release
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
        if isinstance(error, RepositoryNotFoundError) or status in (401, 403, 404):
            cause = f"Hugging Face has no model {model.repository} that you may read (status {status})."
            raise BadInput(cause, f"Check the name. {TOKEN_REMEDY}") from None
        problem = f"status {status}" if status else f"{type(error).__name__}: {error}"
        remedy = "Check the network and SSL_CERT_FILE, or set HF_ENDPOINT to a mirror."
        cause = f"cannot ask Hugging Face for {model.repository} ({problem})."
        if status in network.TEMPORARY_STATUSES or network.is_fault(problem):
            raise network.NetworkFault(cause, remedy, said=f"{hub_endpoint()}: {problem}") from None
        raise NotReady(cause, remedy) from None


def _commit_and_files(model: Model) -> tuple[str, list[HubFile]]:
    """The commit that the model's revision names now, and the files there that its `include` selects."""
    from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]

    commit, tree = network.retrying(lambda: _commit_and_tree(model))
    by_name = {file.path: file for file in tree}
    selected: set[str] = set()
    for pattern in model.include or ("*",):
        matches = set(filter_repo_objects(by_name, allow_patterns=pattern))
        if not matches:
            is_folder = any(name.startswith(f"{pattern}/") for name in by_name)
            remedy = f"For a whole folder, write '{pattern}/'." if is_folder else suggest(pattern, sorted(by_name))
            raise BadInput(f"no file of {model.huggingface} matches '{pattern}'.", remedy)
        selected |= matches
    return commit, [_listed(by_name[name]) for name in sorted(selected)]


def _hash_download(
    name: str, url: str, token: str = "", copy: IO[bytes] | None = None, transfer: Transfer | None = None
) -> tuple[PinnedFile, bytes, str]:
    """The file's pin, its first bytes and its content type. Nothing is written to disk, unless to `copy`."""
    received, head = download.Received(), b""
    bundle = settings.ca_bundle()
    chunks = download.chunks(url, token, str(bundle) if bundle else None, tasks.pause, received)
    while chunk := tasks.abandonable(lambda: next(chunks, b"")):
        head += chunk[: _HEAD_BYTES - len(head)]
        if copy:
            copy.write(chunk)
        if transfer:
            transfer.advance(len(chunk))
    return PinnedFile(name, received.size, received.sha256.hexdigest()), head, received.content_type


def _in_place_of_model(path: str, head: bytes, content_type: str) -> str:
    """What a download is, if it is no model. Some servers call every file HTML, so that counts only for text."""
    is_called_page = content_type in ("text/html", "application/xhtml+xml") and b"\0" not in head
    if not head:
        return "an empty file"
    if (is_called_page or _PAGE.match(head)) and not path.endswith((".html", ".htm")):
        return "a web page"
    return "a Git LFS pointer" if head.startswith(b"version https://git-lfs.") else ""


def _download_failure(what: str, error: DownloadError, if_denied: str) -> BadInput | NotReady:
    cause = f"cannot download {what}: {error}."
    if error.is_temporary:
        return NotReady(cause, "Check the network and SSL_CERT_FILE, and try again.")
    return BadInput(cause, if_denied if error.is_denied else "Check the entry under 'models'.")


def _pin_url(path: str, url: str, transfer: Transfer | None = None, copy: IO[bytes] | None = None) -> PinnedModel:
    if unset := unset_variables(url):
        raise BadInput(f"the URL of the model {path} uses ${{{unset[0]}}}, which is not set.", f"Set {unset[0]}.")
    try:
        pinned, head, content_type = _hash_download("", filled_url(url), copy=copy, transfer=transfer)
    except DownloadError as error:
        remedy = "Give the URL a login that may read it, as in https://user:${PASSWORD}@host/file."
        raise _download_failure(f"the model {path}", error, remedy) from None
    if found := _in_place_of_model(path, head, content_type):
        raise BadInput(
            f"the URL of the model {path} gives {found}, and not a model.",
            "Use the direct download link of the file, with a login if it needs one.",
        )
    return PinnedModel((pinned,), url=url_key(url))


def _pin_archive(path: str, url: str, transfer: Transfer) -> PinnedModel:
    with tempfile.NamedTemporaryFile(prefix="ray-buildkit-") as archive:
        pin = _pin_url(path, url, transfer, archive)
        archive.flush()
        try:
            size = tasks.abandonable(lambda: unpack.unpacked_size(Path(archive.name), PurePosixPath(path).name))
        except unpack.ArchiveError as error:
            remedy = "Use another archive, or remove 'unpack' to keep the file as it is."
            raise BadInput(f"the archive of the model {path} {error}.", remedy) from None
    return replace(pin, unpack=True, unpacked_size=size)


def _pin_hub(model: Model) -> PinnedModel:
    endpoint, token = hub_endpoint(), hub_token()
    commit, listed = _commit_and_files(model)

    def pin(file: HubFile) -> PinnedFile:
        if file.sha256:
            return PinnedFile(file.name, file.size, file.sha256)
        what = f"{file.name} of {model.repository}"
        try:
            pinned, *_ = _hash_download(
                file.name, download.hub_url(endpoint, model.repository, commit, file.name), token
            )
        except DownloadError as error:
            raise _download_failure(what, error, TOKEN_REMEDY) from None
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
        old_pins = pins_in(old.lists) if old else {}
        old_inputs = old.inputs.get("models", {}) if old else {}
        pins = {}
        for path, model in models.items():
            is_unchanged = path in old_pins and old_inputs.get(path) == input_of(model)
            is_named = MODEL + path in moves.names
            pins[path] = old_pins[path] if is_unchanged and not is_named else self._pin(path, model)
        _require_apart(image, pins)
        return {MODELS: listing(pins)} if pins else {}

    def _pin(self, path: str, model: Model) -> PinnedModel:
        source = files.hash_value([input_of(model), model.unpack and PurePosixPath(path).name])
        if source not in self._found:
            if model.url:
                with self._progress.transfer(f"download {path} to hash it") as transfer:
                    pin = (_pin_archive if model.unpack else _pin_url)(path, model.url, transfer)
            else:
                pin = _pin_hub(model)
            self._found[source] = pin
            count = "1 file" if len(pin.files) == 1 else f"{len(pin.files)} files"
            self._progress.note(f"the model {path} is locked with {count}, {pin.size / 1e6:,.1f} MB in all")
            if pin.size > _LARGE_LAYER_BYTES:
                self._progress.warn(
                    f"the model {path} makes a layer of {pin.size / 1e9:.0f} GB, and some registries refuse a layer "
                    "above 10 GB. A repository often has its weights in several formats: take one, with 'include'."
                )
        return self._found[source]
