"""The layers of `models`. Each is made from its own pin alone, so all architectures and images share it."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import PurePosixPath

from buildkit.lock import models
from buildkit.lock.files import AnyLock
from buildkit.matrix.plan.images import Image
from buildkit.recipes.dockerfile import BASE, Instruction, LayerSpec, Mount, Run, Stage, Streamed
from buildkit.recipes.ray import places
from buildkit.recipes.tools import TOOLS, online, steps
from buildkit.util import files
from buildkit.util.arch import ARCHITECTURES


@dataclass(frozen=True)
class StreamedModel(Streamed):
    """One model. Its outline has every file too, which holds only its number in the listing."""

    listing: str


@dataclass(frozen=True)
class ModelLayer:
    """One entry under `models`."""

    name: str
    size: int
    """The bytes of its files."""
    listing_text: str
    """All that decides the layer, as steps/model_layer.py reads it."""
    secrets: tuple[str, ...]
    """The ids of the secrets that its step may read."""
    is_in_system: bool = False
    settings: tuple[str, ...] = ()
    is_archive: bool = False
    """Whether the builder unpacks it."""

    @property
    def listing(self) -> str:
        """The path of that text, beside the Dockerfile."""
        return f"models/{self.name}.json"

    def layer(self) -> LayerSpec:
        """Outside the system's folders its stage does not depend on the target, so both architectures share it."""
        mounts = [Mount("/lock/model.json", self.listing), *([places.lower(BASE)] if self.is_in_system else [])]
        before: list[Instruction] = [steps("download.py", "unpack.py", "model_layer.py"), *self.settings]
        command = "python3 /steps/model_layer.py /lock/model.json"
        stage = Stage(self.name, TOOLS, [*before, online(command, *mounts, secrets=self.secrets)])
        outline = Stage(f"{self.name}.outline", TOOLS, [*before, Run(f"{command} --outline", mounts)])
        streamed = None if self.is_archive else StreamedModel(outline, self.listing_text)
        sizes = dict.fromkeys(ARCHITECTURES, self.size)
        return LayerSpec(self.name, stage, sizes, is_large=True, is_portable=not self.is_in_system, streamed=streamed)


def _short_name(path: str) -> str:
    return "-".join(["model", *re.findall(r"[a-z0-9]+", PurePosixPath(path).name.lower()[:40])])


def _url_secret(key: str) -> str:
    return f"model-url-{key}"


def layers_of(image: Image, lock: AnyLock) -> list[ModelLayer]:
    """A layer for each model of the lock."""
    pins = models.pins_in(lock.lists)
    uses = Counter(map(_short_name, pins))
    layers = []
    for path, pin in pins.items():
        name = _short_name(path)
        if uses[name] > 1:
            name += f"-{files.hash_value(path)[:6]}"
        listing = {"path": path, "owned": places.users_folder(image.contents, path), **pin.to_json()}
        secrets = (_url_secret(pin.url),) if pin.url else ("HF_ENDPOINT", "HF_TOKEN")
        text, contents = json.dumps(listing, indent=2, sort_keys=True) + "\n", image.contents
        settings = places.working_folder(contents) if places.is_under(path, contents.workdir or places.HOME) else []
        layers.append(ModelLayer(name, pin.size, text, secrets, places.is_in_system(path), tuple(settings), pin.unpack))
    return layers


def secrets_of(image: Image) -> dict[str, str]:
    """The URLs and the token that this machine has. A missing one is no error, since the layer may be reused."""
    entries = image.contents.models.values()
    secrets = {}
    for url in (model.url for model in entries if model.url):
        if not models.unset_variables(url):
            secrets[_url_secret(models.url_key(url))] = models.filled_url(url)
    if any(model.huggingface for model in entries):
        secrets |= {"HF_ENDPOINT": models.hub_endpoint(), "HF_TOKEN": models.hub_token()}
    return {name: value for name, value in secrets.items() if value}
