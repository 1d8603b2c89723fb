"""What differs between two images: packages, layers, size and configuration. Nothing is run."""

from collections.abc import Mapping
from dataclasses import dataclass

from buildkit.checks.diff import config, stacks
from buildkit.checks.diff.model import Blob, Diff, Platform
from buildkit.checks.diff.stacks import Stack
from buildkit.registry.manifests import Content, Descriptor
from buildkit.state.project import Project

__all__ = ["Diff", "Side", "compare"]


@dataclass(frozen=True)
class Side:
    """One of the two images."""

    name: str
    images: Mapping[str, tuple[Content, Descriptor]]
    """By architecture."""


def compare(before: Side, after: Side, project: Project | None = None) -> Diff:
    """With a project, its store spares downloads, and the layers that it built have their names."""
    receipts = project.receipts.survey()[0] if project else []
    names = {la.digest: la.annotations["name"] for r in receipts for la in r.layers if "name" in la.annotations}
    platforms = []
    for arch in sorted(before.images.keys() & after.images.keys()):
        old, new = Stack.read(*before.images[arch]), Stack.read(*after.images[arch])
        platforms.append(
            Platform(
                arch,
                Blob(before.images[arch][1].digest, old.size),
                Blob(after.images[arch][1].digest, new.size),
                stacks.compare_layers(old, new, names),
                stacks.compare_packages(old, new, project.store if project else None),
                config.compare(old.config, new.config),
            )
        )
    only_before = sorted(before.images.keys() - after.images.keys())
    only_after = sorted(after.images.keys() - before.images.keys())
    return Diff(before.name, after.name, platforms, only_before, only_after)
