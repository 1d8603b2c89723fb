"""An app's `deploy` entries as the cluster would get them, with a new image in place of the one that they name."""

import os
from dataclasses import dataclass
from pathlib import Path

from buildkit.errors import BadInput
from buildkit.kuberay import kustomize, own_files, pins
from buildkit.kuberay.check import LARGEST_FILE, placeholders
from buildkit.registry.reference import Reference
from buildkit.util import yamlfile


@dataclass(frozen=True)
class Source:
    """One file, or all that a kustomize folder renders to."""

    name: str
    text: str
    is_rendered: bool
    """If so, its line numbers are those of kustomize's output."""
    names_the_image: bool


def shown(path: Path) -> str:
    """A path as the user would type it here."""
    return os.path.relpath(path)


def read_entry(entry: Path, image: Reference) -> list[Source]:
    """`image` has a tag and a digest. Raises NotReady if the entry needs kustomize, and that is missing."""
    if folder := own_files.kustomize_folder(entry):
        texts = {shown(folder): kustomize.render(Path(shown(folder)))}
    else:
        texts = {shown(path): yamlfile.read_text(path, LARGEST_FILE) for path in own_files.manifests_of(entry)}
    if not texts:
        raise BadInput(f"{shown(entry)} holds no YAML file.", "Correct the entry under `deploy`.")
    for name, text in texts.items():
        placeholders.parse(text, name)
    found = {name: pins.places(text, name, image) for name, text in texts.items()}
    anywhere = [place for places in found.values() for place in places]
    sources = []
    for name, text in texts.items():
        chosen = pins.of_app(found[name], image.repository, anywhere=anywhere)
        sources.append(Source(name, pins.edited(text, chosen), folder is not None, bool(chosen)))
    return sources


def not_named(image: Reference) -> BadInput:
    """The error for `deploy` entries that would not run the app's image at all."""
    return BadInput(
        f"none of the files under `deploy` names the image {image.repository}.",
        f"Write `image: {image.repository}` in the manifests, or that `repository` in the Helm values.",
    )
