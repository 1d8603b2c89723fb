"""What a lock holds of `models`: the source of each, and the size and hash of each of its files. It holds no URL."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from buildkit.matrix.weights import Model
from buildkit.util import files, redact

LIST = "models.json"
VERSION_PREFIX = "model:"
"""With its path after it, this is a model's name in `lock --upgrade-package` and in reports."""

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

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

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
        return {"url": url_key(model.url)}
    return {"huggingface": str(model.huggingface), "include": sorted(set(model.include))}


def inputs_of(models: Mapping[str, Model]) -> dict[str, ModelInputs]:
    """The value of `models` among a lock's inputs."""
    return {path: input_of(model) for path, model in sorted(models.items())}


def listing(pins: Mapping[str, PinnedModel]) -> str:
    """The text of the lock's list."""
    return json.dumps({path: pin.to_json() for path, pin in pins.items()}, indent=2, sort_keys=True) + "\n"


def read(lists: Mapping[str, str]) -> dict[str, PinnedModel]:
    """The pinned models among a lock's lists, by their path in the image."""
    pins = {}
    for path, stored in json.loads(lists.get(LIST, "{}")).items():
        pinned_files = tuple(PinnedFile(**file) for file in stored.pop("files"))
        pins[path] = PinnedModel(pinned_files, **stored)
    return pins


def versions(lists: Mapping[str, str]) -> dict[str, str]:
    """Each model's commit, or the hash of its one file."""
    return {VERSION_PREFIX + path: pin.commit or f"sha256:{pin.files[0].sha256}" for path, pin in read(lists).items()}
