"""Find where YAML names an image, tell whether that is the image of one app, and write another version there."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from buildkit.kuberay import manifests, yaml_edits
from buildkit.kuberay.manifests import children, text
from buildkit.kuberay.yaml_edits import Edit
from buildkit.registry.reference import Reference
from buildkit.util.yamlfile import Text, line_of

YamlPath = tuple[str | int, ...]
"""A document's number, and then keys and indexes. After a scalar, it goes on in the YAML that the scalar holds."""

_IMAGE_KEYS = ("image", "image_uri")
_NAME_KEYS = ("repository", "repo", "imageRepository", "imageName", "image", "name")
_TAG_KEYS = ("tag", "imageTag")
_DIGEST_KEYS = ("digest", "imageDigest", "sha", "sha256")
_REGISTRY_KEYS = ("registry", "imageRegistry")
_VERSION = r"[:@](?:\$?\{\{.*?\}\}|\$\{[^}]*\}|\$\([^)]*\)|[\w.:@$+-])+"
_VERSION_WORD = re.compile(r"v?\d[\w.]*|(r|rc|alpha|beta|dev|post)[\d.]*|[0-9a-f]{7,64}|aarch64|latest|")


def _variant(tag: str) -> frozenset[str]:
    """The words of a tag that are no part of a version, such as `gpu` in 1.2.0-gpu-r1."""
    return frozenset(word for word in re.split("[-_]", tag) if not _VERSION_WORD.fullmatch(word))


def _repository(name: str) -> str | None:
    try:
        return Reference.parse(name).repository
    except ValueError:
        return None


def _split(image: str) -> tuple[str, str, str]:
    """The name, tag and digest. Any of them may hold a placeholder, which may hold a colon."""
    plain = re.sub(r"\$?\{\{.*?\}\}|\$\{[^}]*\}", lambda found: "$" * len(found[0]), image)
    at = len(plain.partition("@")[0])
    colon = plain.find(":", plain.rfind("/", 0, at) + 1, at)
    end = at if colon < 0 else colon
    return image[:end], image[end + 1 : at], image[at + 1 :]


@dataclass(frozen=True)
class Use:
    """One place that names an image: a part of a scalar, or a mapping that has keys for the name and the version."""

    path: YamlPath
    line: int
    name: str
    """The repository, as it is spelt."""
    tag: str
    digest: str
    span: tuple[int, int] | None = None
    """Where in the scalar it stands. None for a mapping."""
    keys: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The mapping's keys for the `name` and the `tag`, and for the `registry` and the `digest` if it has them."""

    @property
    def repository(self) -> str | None:
        """With its host. None if the name holds a placeholder."""
        return _repository(self.name)

    def __str__(self) -> str:
        return self.name + (f":{self.tag}" if self.tag else "") + (f"@{self.digest}" if self.digest else "")


@dataclass(frozen=True)
class WantedImage:
    """The image that is to be named."""

    reference: Reference
    """It has a tag and a digest."""
    tags: tuple[str, ...] = ()
    """The version and the tags of its app."""
    other_tags: tuple[str, ...] = ()
    """Those of the other images that share its repository."""

    @property
    def last_name(self) -> str:
        return self.reference.path.rpartition("/")[2]

    @property
    def version(self) -> str:
        return f"{self.reference.tag}@{self.reference.digest}"

    def owns(self, use: Use) -> bool | None:
        """Whether the use is meant for this image. None if it may be, but nothing shows that it is."""
        if use.repository != self.reference.repository:
            return None if use.repository is None else False
        tags, variant = (str(self.reference.tag), *self.tags), _variant(use.tag)
        if use.digest == self.reference.digest or use.tag in tags:
            return True
        if use.tag in self.other_tags:
            return False
        own, others = set(map(_variant, tags)), set(map(_variant, self.other_tags))
        if not others:
            # 1.0-cpu beside our 1.1-gpu is probably the image of another matrix.
            is_other_variant = variant and variant not in own and all(own) and re.match(r"v?\d", use.tag)
            return None if is_other_variant else True
        return variant in own if use.tag and (variant in own) != (variant in others) else None

    def is_pinned(self, use: Use) -> bool:
        return use.digest == self.reference.digest and use.tag in ("", self.reference.tag)

    def values_for(self, keys: Mapping[str, str], old_digest: str = "") -> dict[str, str]:
        """What to write into a mapping. Where it has no key for a digest, the digest rides on the tag."""
        if "digest" not in keys:
            return {keys["tag"]: self.version}
        digest = str(self.reference.digest)
        is_bare = keys["digest"].startswith("sha") and not old_digest.startswith("sha256:")
        return {keys["tag"]: str(self.reference.tag), keys["digest"]: digest.removeprefix("sha256:" * is_bare)}

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        name = rf"(?:[\w.:-]+/)*{re.escape(self.last_name)}"
        return re.compile(rf"(?:(?<![\w./:@-])|(?<=docker://)){name}{_VERSION}")

    def in_text(self, value: str) -> Iterator[Use]:
        """The uses with a tag or a digest in any text, such as a command or a template."""
        for found in self._pattern.finditer(value):
            use = Use((), line_of(value), *_split(found[0]), found.span())
            if use.repository == self.reference.repository:
                yield use

    def _is_alike(self, name: str) -> bool:
        if _repository(name):
            return name.rpartition("/")[2] == self.last_name
        may_end_alike = manifests.placeholder(name.rpartition("/")[2]) or self.last_name in re.split(r"[/:}]", name)
        return bool(manifests.placeholder(name) and may_end_alike)

    def uses_in(self, documents: Sequence[Any]) -> list[Use]:
        """The uses of its repository, and of those with the same last name in another registry or folder.

        Comments, labels and annotations start no container, so they hold no use.
        """
        return [use for number, document in enumerate(documents) for use in self._uses(document, (number,), False)]

    def _uses(self, node: Any, path: YamlPath, is_image: bool) -> Iterator[Use]:
        if isinstance(node, Text):
            yield from self._uses_in_scalar(node, path, is_image)
            return
        taken: Any = ()
        if use := self._use_as_mapping(node, path):
            taken = use.keys.values()
            yield use
        is_image_patch = (text(node, "path") or "").endswith("/image")
        for key, child in children(node):
            if key not in taken and not (key in ("annotations", "labels") and path[-1] == "metadata"):
                yield from self._uses(child, (*path, key), key in _IMAGE_KEYS or (is_image_patch and key == "value"))

    def _uses_in_scalar(self, value: Text, path: YamlPath, is_image: bool) -> Iterator[Use]:
        if not is_image and self.last_name not in value:
            return
        image = value.strip()
        if is_image and self._is_alike(_split(image)[0]):
            yield Use(path, value.line, *_split(image), (value.index(image), value.index(image) + len(image)))
        elif (document := self.embedded(value)) is not None:
            yield from self._uses(document, (*path, 0), False)
        else:
            yield from (replace(use, path=path) for use in self.in_text(value))

    def embedded(self, value: Text) -> Any:
        """The YAML that a scalar holds, as `serveConfigV2` and a patch do, if it may name the image."""
        if self.last_name not in value or not re.search(r":\s", value) or re.search(r"\n---", value):
            return None
        document = manifests.embedded(value)
        return document if isinstance(document, dict | list) else None

    def _use_as_mapping(self, node: Any, path: YamlPath) -> Use | None:
        keys = keys_of(node, is_override=path[-2:-1] == ("images",))
        if not keys:
            return None
        name = str(node[keys["name"]]).strip()
        if registry := text(node, keys.get("registry", "")):
            name = f"{registry.rstrip('/')}/{name}"
        is_any_name = keys["name"] in ("name", "repo") and keys["tag"] != "newTag" and "/" not in name
        if is_any_name or self.last_name not in name or not self._is_alike(name) or _split(name)[0] != name:
            return None
        tag, _, digest = (text(node, keys["tag"]) or "").strip().partition("@")
        if stated := text(node, keys.get("digest", "")):
            stated_digest = f"sha256:{stated.removeprefix('sha256:')}"
            digest = f"{digest}@{stated_digest}" if digest else stated_digest
        return Use(path, line_of(node[keys["name"]]), name, tag, digest, None, keys)


def _first_key(node: Any, keys: Sequence[str]) -> str | None:
    """The first of these keys that a mapping has, even with no value."""
    return next((key for key in keys if key in manifests.entries(node)), None)


def keys_of(node: Any, *, is_override: bool = False) -> dict[str, str]:
    """The keys by which a mapping names an image in parts, as Helm values and a kustomization's `images` do."""
    if is_override and text(node, "name") and not _first_key(node, (*_TAG_KEYS, "image", "repository")):
        return {"name": "newName" if text(node, "newName") else "name", "tag": "newTag", "digest": "digest"}
    name = next((key for key in _NAME_KEYS if text(node, key)), None)
    tag = _first_key(node, (*_TAG_KEYS, "version") if name == "repository" else _TAG_KEYS)
    if name is None or not (tag or name == "repository"):
        return {}
    optional = {"registry": _first_key(node, _REGISTRY_KEYS), "digest": _first_key(node, _DIGEST_KEYS)}
    return {"name": name, "tag": tag or "tag"} | {what: key for what, key in optional.items() if key}


def edited(source: str, uses: Sequence[Use], wanted: WantedImage) -> str:
    """The text with the wanted image in these uses. The team's own spelling of the repository stays."""
    return yaml_edits.apply(source, _edits(source, uses, 0, wanted))


def _edits(source: str, uses: Sequence[Use], start: int, wanted: WantedImage) -> list[Edit]:
    """The first `start` parts of each path lead to the scalar that holds `source`."""
    documents, edits = yaml_edits.documents(source), list[Edit]()
    scalars: dict[YamlPath, tuple[Any, Any]] = {}
    mappings: dict[Any, Use] = {}
    for use in uses:
        parent, node, depth = None, documents[int(use.path[start])], start + 1
        while depth < len(use.path) and not isinstance(node.value, str):
            parent, node, depth = node, yaml_edits.child(node, use.path[depth]), depth + 1
        if not isinstance(node.value, str):
            mappings[node] = use
        elif all(node is not known for _, known in scalars.values()):  # an alias leads to a scalar again
            scalars[use.path[:depth]] = parent, node
    for path, (parent, node) in scalars.items():
        inside = [use for use in uses if use.path[: len(path)] == path]
        edits += _scalar_edits(source, parent, node, inside, len(path), wanted)
    for node, use in mappings.items():
        edits += _mapping_edits(source, documents[int(use.path[start])], node, use, list(mappings), wanted)
    return edits


def _renamed(use: Use, wanted: WantedImage) -> str:
    return use.name if use.repository == wanted.reference.repository else wanted.reference.repository


def _scalar_edits(source: str, parent: Any, node: Any, uses: list[Use], depth: int, wanted: WantedImage) -> list[Edit]:
    if len(uses[0].path) > depth:
        return yaml_edits.within(source, node, _edits(node.value, uses, depth, wanted))
    inner = [Edit(*use.span, f"{_renamed(use, wanted)}:{wanted.version}") for use in uses if use.span]
    key = str(uses[0].path[-1])
    if node.value.strip() == str(uses[0]) and yaml_edits.own(parent, key) is node:
        return [yaml_edits.set_value(source, parent, key, inner[0].text)]
    return yaml_edits.within(source, node, inner)


def _mapping_edits(
    source: str, document: Any, node: Any, use: Use, chosen: list[Any], wanted: WantedImage
) -> list[Edit]:
    old_digest = yaml_edits.lookup(node, use.keys.get("digest", ""))
    values = wanted.values_for(use.keys, str(old_digest.value) if old_digest else "")
    if use.repository != wanted.reference.repository:
        registry, _, path = wanted.reference.repository.partition("/")
        has_registry = "registry" in use.keys
        values[use.keys["name"]] = path if has_registry else wanted.reference.repository
        values |= {use.keys["registry"]: registry} if has_registry else {}
    # What it takes through `<<` from another use of the image is changed where it is written.
    written = [yaml_edits.own(other, key) for other in chosen if other is not node for key in values]
    values = {
        key: value
        for key, value in values.items()
        if yaml_edits.own(node, key) or not any(yaml_edits.lookup(node, key) is each for each in written if each)
    }
    edits = yaml_edits.set_values(source, node, values, after=[use.keys["name"]])
    # Another image that takes these values through `<<` gets the old ones as its own.
    for heir in yaml_edits.nodes(document):
        if yaml_edits.own(heir, "<<") and yaml_edits.own(heir, use.keys["name"]) and heir not in chosen:
            inherited = {key: yaml_edits.lookup(heir, key) for key in values if not yaml_edits.own(heir, key)}
            kept = {key: old.value for key, old in inherited.items() if old and old is yaml_edits.own(node, key)}
            edits += yaml_edits.set_values(source, heir, kept, after=[use.keys["name"]])
    return edits
