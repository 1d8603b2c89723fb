"""Ask Hugging Face, through its own client, for a repository's commit and files."""

import re
from dataclasses import dataclass

from huggingface_hub import HfApi
from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError, RevisionNotFoundError
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]

from buildkit.errors import BadInput, NotReady, suggest
from buildkit.lock import model_access
from buildkit.matrix.weights import Model
from buildkit.util import tasks

TOKEN_REMEDY = (
    "For a private or gated model, accept its terms on Hugging Face, and set HF_TOKEN to a token that may read it."
)
_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class HubFile:
    """A file as the hub lists it."""

    name: str
    size: int
    sha256: str | None
    """The hub knows it for large files only."""


def _listed(file: RepoFile) -> HubFile:
    if {"", ".", ".."} & set(file.path.split("/")):
        raise BadInput(f"the hub lists a file {file.path!r}, which is outside the model.", "Check HF_ENDPOINT.")
    # Without access to a gated model, the hub shows stars in place of the hash.
    sha256 = file.lfs.sha256 if file.lfs and re.fullmatch(r"[0-9a-f]{64}", file.lfs.sha256) else None
    return HubFile(file.path, file.size, sha256)


def _ask(model: Model) -> tuple[str, list[RepoFile]]:
    api = HfApi(model_access.hub_endpoint(), token=model_access.hub_token() or False)
    commit = api.model_info(model.repository, revision=model.revision, timeout=_TIMEOUT_SECONDS).sha or ""
    if not re.fullmatch(r"[0-9a-f]{40}", commit):
        raise ValueError("its answer names no commit")
    tree = api.list_repo_tree(model.repository, revision=commit, recursive=True)
    return commit, [entry for entry in tree if isinstance(entry, RepoFile)]


def _commit_and_tree(model: Model) -> tuple[str, list[RepoFile]]:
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
        raise NotReady(f"cannot ask Hugging Face for {model.repository} ({problem}).", remedy) from None


def commit_and_files(model: Model) -> tuple[str, list[HubFile]]:
    """The commit that the model's revision names now, and the files there that its `include` selects."""
    commit, tree = _commit_and_tree(model)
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
