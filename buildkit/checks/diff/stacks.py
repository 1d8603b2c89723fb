"""Compare two stacks of layers, and read no more of them than it takes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from buildkit.checks.diff import packages
from buildkit.checks.diff.model import Blob, Difference, Layer
from buildkit.checks.diff.packages import InstalledCopy
from buildkit.registry.filesystem import Changes
from buildkit.registry.manifests import Content, Descriptor, Manifest
from buildkit.state.store import Store
from buildkit.util import tasks

_SMALL_LAYER_BYTES = 64 << 10


@dataclass(frozen=True)
class Stack:
    """One architecture of an image."""

    content: Content
    layers: tuple[Descriptor, ...]
    ids: tuple[str, ...]
    """Of each layer unpacked, so that another compression is no difference."""
    config: Mapping[str, Any]

    @classmethod
    def read(cls, content: Content, image: Descriptor) -> "Stack":
        manifest = Manifest.read(content, image)
        config = manifest.read_config(content)
        ids = (config.get("rootfs") or {}).get("diff_ids") or ()
        if len(ids) != len(manifest.layers):
            ids = [layer.digest for layer in manifest.layers]
        return cls(content, manifest.layers, tuple(ids), config)

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.layers)


def compare_layers(before: Stack, after: Stack, names: Mapping[str, str]) -> list[Layer]:
    """From the bottom up. `names` has those that are known, by digest."""
    found: list[Layer] = []
    for verb, start, end, new_start, new_end in SequenceMatcher(None, before.ids, after.ids, False).get_opcodes():
        for pair in zip_longest(before.layers[start:end], after.layers[new_start:new_end]):
            old, new = (Blob(layer.digest, layer.size) if layer else None for layer in pair)
            status = "same" if verb == "equal" else "changed" if old and new else "added" if new else "removed"
            known = (names[blob.digest] for blob in (new, old) if blob and blob.digest in names)
            found.append(Layer(next(known, f"layer {len(found) + 1}"), status, old, new))
    return found


class _Reader:
    """Reads each layer once, and from the local store if that has it."""

    def __init__(self, stacks: Sequence[Stack], store: Store | None) -> None:
        self._places: dict[str, tuple[Content, Descriptor]] = {}
        self._read: dict[str, Changes] = {}
        for stack in stacks:
            for layer_id, layer in zip(stack.ids, stack.layers, strict=True):
                if store and store.path(layer.digest).exists():
                    self._places[layer_id] = store, layer
                self._places.setdefault(layer_id, (stack.content, layer))

    def read(self, ids: Sequence[str]) -> list[Changes]:
        unread = [layer_id for layer_id in dict.fromkeys(ids) if layer_id not in self._read]
        found = tasks.each(lambda layer_id: packages.read_layer(*self._places[layer_id]), unread, limit=2)
        self._read.update(zip(unread, found, strict=True))
        return [self._read[layer_id] for layer_id in ids]


def _is_ours(stack: Stack) -> bool:
    return "io.ray-buildkit.image" in ((stack.config.get("config") or {}).get("Labels") or {})


def _without_shared_layers(before: Stack, after: Stack, reader: _Reader) -> tuple[list[Changes], list[Changes]] | None:
    """The layers that were replaced, added or removed. None if the shared layers bear on the answer."""
    # An added layer may write a package again that a lower one has. Our own images hold each package once.
    if len(before.ids) != len(after.ids) and not (_is_ours(before) and _is_ours(after)):
        return None
    old_ids: list[str] = []
    new_ids: list[str] = []
    for verb, start, end, new_start, new_end in SequenceMatcher(None, before.ids, after.ids, False).get_opcodes():
        if verb != "equal":
            old_ids += before.ids[start:end]
            new_ids += after.ids[new_start:new_end]
        elif old_ids or new_ids:
            # A step that only deletes leaves a small layer, which may hide what differs below it.
            small = (place for place in range(new_start, new_end) if after.layers[place].size <= _SMALL_LAYER_BYTES)
            shared = [after.ids[place] for place in small]
            old_ids += shared
            new_ids += shared
    old, new = reader.read(old_ids), reader.read(new_ids)
    if packages.deletes([*old, *new]) or packages.databases(old) != packages.databases(new):
        return None
    return old, new


def compare_packages(before: Stack, after: Stack, store: Store | None) -> list[Difference]:
    """A copy that both sides have is left out, also where another copy of that package differs."""
    if before.ids == after.ids:
        return []
    reader = _Reader((after, before), store)
    stacks = _without_shared_layers(before, after, reader) or (reader.read(before.ids), reader.read(after.ids))
    old, new = map(packages.installed, stacks)
    return _entries(old, new)


def _entries(old: Counter[InstalledCopy], new: Counter[InstalledCopy]) -> list[Difference]:
    gone, come = _versions(old - new), _versions(new - old)
    keys = sorted(gone | come, key=lambda key: (packages.KINDS.index(key[0]), key[1]))
    return [Difference(*key, gone.get(key), come.get(key)) for key in keys]


def _versions(copies: Iterable[InstalledCopy]) -> dict[tuple[str, str], str]:
    found = defaultdict(list)
    for package in sorted(copies):
        found[package.kind, package.name].append(package.version)
    return {key: ", ".join(versions) for key, versions in found.items()}
