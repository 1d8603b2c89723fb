"""A hash of everything that goes into a target. Work whose fingerprint is unchanged is not done again."""

from dataclasses import dataclass
from pathlib import Path

from buildkit import lock
from buildkit.build import render
from buildkit.build.project import Project
from buildkit.errors import BadInput
from buildkit.lock.base import Base
from buildkit.lock.files import Lock
from buildkit.plan.images import Image, OperatorImage
from buildkit.util import files


@dataclass(frozen=True)
class Inputs:
    lock: Lock
    base: Base
    contexts: dict[str, Path]
    digest: str

    def fingerprint(self, arch: str) -> str:
        return files.hash_value([self.digest, arch])


def inputs_of(project: Project, image: Image) -> Inputs:
    """Refuses an image whose generated folder is not what the matrix says."""
    if stale := render.drift(project, [image]):
        raise BadInput(f"{next(iter(stale))} is not what the matrix gives.", "Run `ray-buildkit render`.")
    locked = lock.current(project, image)
    pin = locked.resolved["base_digest"]
    base = project.bases.find(image.base, pin)
    folder = project.folder(image)
    parts: dict[str, object] = {
        # Content alone: a checkout may change modes, and a file manager may add files.
        "generated": {**render.rendered(project, image), **locked.lists},
        "base": base.root.digest if base.root else pin,
        "compression": project.matrix.compression,
        "provenance": project.matrix.provenance,
    }
    contexts = {}
    if isinstance(image, OperatorImage):
        source = project.sources.get(image, locked.resolved["commit"])
        contexts["source"], parts["source"] = source.folder, source.digest
    elif "AS project" in (folder / "Dockerfile").read_text("utf-8"):
        contexts["project"] = project.root
    for name in image.contents.files:
        if not (project.root / name).exists():
            raise BadInput(f"{project.root / name}, listed under 'files', does not exist.", "Correct the path.")
        parts[f"file {name}"] = files.hash_tree(project.root / name)
    return Inputs(locked, base, contexts, files.hash_value(parts))
