"""The places where manifests, Helm values and kustomizations name an image, and how another is written there."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode

from buildkit.errors import BadInput
from buildkit.kuberay import yaml_edits
from buildkit.kuberay.yaml_edits import Edit, lookup, own, text_of
from buildkit.registry.reference import Reference

_IMAGE_KEYS = ("image", "image_uri")
_KEYS_THAT_HOLD_YAML = ("patch", "serveConfigV2", "runtimeEnvYAML")


@dataclass(frozen=True)
class Place:
    """One place that names an image."""

    line: int
    repository: str
    """With its host, also where the file leaves that out."""
    edits: tuple[Edit, ...]
    """What makes it name the wanted image. There are none if it does so already."""
    is_override: bool = False
    """Whether it is an entry under `images` of a kustomization, which replaces the image in all that it renders."""


def _without_version(image: str) -> str:
    name = image.strip().partition("@")[0]
    return name.rpartition(":")[0] if ":" in name.rpartition("/")[2] else name


def _repository(image: str) -> str | None:
    """The tag is not read, so it may be a placeholder."""
    try:
        return Reference.parse(_without_version(image)).repository
    except ValueError:
        return None


class _Finder:
    """Finds the places in one text."""

    def __init__(self, text: str, name: str, wanted: Reference) -> None:
        self.text, self.name, self.wanted = text, name, wanted
        self.version = f"{wanted.tag}@{wanted.digest}"
        self.nodes = list(yaml_edits.nodes(text))
        self.uses = Counter(id(child) for node in self.nodes for child in yaml_edits.children(node))
        self.changed: Counter[int] = Counter()

    def is_alike(self, repository: str | None) -> bool:
        return repository is not None and repository.rpartition("/")[2] == self.wanted.path.rpartition("/")[2]

    def place(self, mapping: Any, image: str, named_by: str, values: dict[str, str], **more: bool) -> Iterator[Place]:
        repository = _repository(image)
        if repository is None or not self.is_alike(repository):
            return
        differing = {key: value for key, value in values.items() if text_of(lookup(mapping, key)).strip() != value}
        present = [key for key in differing if own(mapping, key) is not None]
        edits = [yaml_edits.set_value(self.text, mapping, key, differing[key]) for key in present]
        self.changed.update(id(own(mapping, key)) for key in present)
        # What a mapping takes through `<<` together with the image's name is changed where it is written.
        is_inherited = own(mapping, named_by) is None
        absent = {
            key: value
            for key, value in differing.items()
            if key not in present and not (is_inherited and lookup(mapping, key) is not None)
        }
        if absent:
            edits.append(yaml_edits.add_values(self.text, mapping, [named_by, *values], absent))
        line = lookup(mapping, named_by).start_mark.line + 1
        yield Place(line, repository, tuple(edits), **more)

    def renamed(self, image: str) -> str:
        """The repository to write. The team's own spelling of it stays."""
        return _without_version(image) if _repository(image) == self.wanted.repository else self.wanted.repository

    def whole_names(self, mapping: Any) -> Iterator[Place]:
        is_json_patch = text_of(lookup(mapping, "path")).endswith("/image")
        for key in (*_IMAGE_KEYS, "value") if is_json_patch else _IMAGE_KEYS:
            if image := text_of(own(mapping, key)):
                yield from self.place(mapping, image, key, {key: f"{self.renamed(image)}:{self.version}"})

    def helm_image(self, mapping: Any) -> Iterator[Place]:
        """The ray-cluster chart joins repository and tag with a colon, and reads no digest."""
        if repository := text_of(lookup(mapping, "repository")):
            values = {"repository": self.renamed(repository), "tag": self.version}
            yield from self.place(mapping, repository, "repository", values)

    def overrides(self, mapping: Any) -> Iterator[Place]:
        for entry in yaml_edits.children(own(mapping, "images")):
            key = "newName" if text_of(lookup(entry, "newName")) else "name"
            values = {"newTag": str(self.wanted.tag), "digest": str(self.wanted.digest)}
            yield from self.place(entry, text_of(lookup(entry, key)), key, values, is_override=True)

    def embedded(self, mapping: Any) -> Iterator[Place]:
        for node in (own(mapping, key) for key in _KEYS_THAT_HOLD_YAML):
            if text_of(node) and node.style == "|":
                header, *_ = self.text[node.start_mark.index : node.end_mark.index].splitlines(keepends=True)
                start = node.start_mark.index + len(header)
                with suppress(YAMLError):  # `check` and kustomize report that
                    for place in places(self.text[start : node.end_mark.index], self.name, self.wanted):
                        edits = tuple(Edit(start + each.start, start + each.end, each.text) for each in place.edits)
                        yield replace(place, line=node.start_mark.line + 1 + place.line, edits=edits)

    def require_no_other_use(self) -> None:
        for node in self.nodes:
            if 0 < self.changed[id(node)] < self.uses[id(node)]:
                raise BadInput(
                    f"{self.name}:{node.start_mark.line + 1}: an alias uses this value for more than the image.",
                    "Give the image a value of its own, so that writing the digest changes nothing else.",
                )


def places(text: str, name: str, wanted: Reference) -> list[Place]:
    """The places that name `wanted`'s repository, or one of the same last name in another registry or folder.

    `wanted` has a tag and a digest. The text must have passed `yamlfile.parse`, which keeps it within our limits.
    """
    finder = _Finder(text, name, wanted)
    found: list[Place] = []
    for mapping in (node for node in finder.nodes if isinstance(node, MappingNode)):
        for find in (finder.whole_names, finder.helm_image, finder.overrides, finder.embedded):
            found += find(mapping)
    finder.require_no_other_use()
    return sorted(found, key=lambda place: place.line)


def of_app(found: list[Place], repository: str, *, anywhere: list[Place]) -> list[Place]:
    """Those that name the app's image. `anywhere` holds the places of all files that are deployed together.

    Where none names the repository itself, the team deploys from another registry, and the last name decides.
    """
    if any(place.repository == repository for place in anywhere):
        return [place for place in found if place.repository == repository]
    return found


def edited(text: str, chosen: list[Place]) -> str:
    """The text with the wanted image in these places."""
    return yaml_edits.apply(text, (edit for place in chosen for edit in place.edits))
