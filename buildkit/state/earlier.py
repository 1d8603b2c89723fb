"""Recognise what another release built from today's inputs, for as long as its generated folder is unchanged."""

import re
from dataclasses import replace

from buildkit import __version__
from buildkit.matrix.plan.images import Image
from buildkit.recipes import own_template
from buildkit.state import format1, ownership
from buildkit.state.fingerprint import Inputs, take
from buildkit.state.project import Project
from buildkit.util import files

_STEP_SETTINGS = re.compile(r"--java\b|--lean\b|--version \S+|(?<=\"\$@\"' apt \\\n).*")
"""What the matrix decides in the stages before the last: Ray's jar, libpython, an app's version, and `build_apt`."""


def was_rendered_earlier(project: Project, image: Image) -> bool:
    """Whether another release of ray-buildkit wrote the image's folder."""
    folder = project.folder(image)
    marker = ownership.read(folder)
    return (folder / "Dockerfile").is_file() and (marker is None or marker.release != __version__)


def _from_the_matrix(dockerfile: str) -> list[str]:
    copies = [line for line in dockerfile.splitlines() if f"--from={own_template.PROJECT}" in line]
    last_stage = [line for line in own_template.last_stage(dockerfile) if line != "USER root"]  # format 1 lacked it
    return [*copies, *last_stage, *sorted(set(_STEP_SETTINGS.findall(dockerfile)))]


def _was_all_hashed(image: Image, inputs: Inputs) -> bool:
    """That fingerprint missed some files; where the builder gets one of those, it shows nothing."""
    recipe, source = inputs.recipe, inputs.contexts.get("source")
    if source and any(path.name in format1.UNHASHED for path in source.rglob("*")):
        return False
    covered = {*image.contents.files, *(wheel["path"] for wheel in inputs.lock.inputs.get("wheels", {}).values())}
    if (project := recipe.contexts.get(own_template.PROJECT)) and not covered.issuperset(project.paths):
        return False
    beside = {path.relative_to(inputs.folder).as_posix() for path in inputs.folder.rglob("*") if path.is_file()}
    return beside <= {*format1.RENDERED, *recipe.files, *inputs.lock.lists, "lock.json"}


def fingerprints(project: Project, image: Image, inputs: Inputs) -> dict[str, str]:
    """Return that release's fingerprints by architecture, or none if the folder does not say what the matrix does."""
    folder = project.folder(image)
    written = (folder / "Dockerfile").read_text("utf-8", "replace")
    if _from_the_matrix(written) != _from_the_matrix(inputs.recipe.dockerfile):
        return {}
    marker = ownership.read(folder)
    if marker is None:
        return _of_format_1(project, image, inputs) if _was_all_hashed(image, inputs) else {}
    steps = {
        name: (folder / name).read_text("utf-8", "replace")
        for name in marker.files
        if name != "Dockerfile" and (folder / name).is_file()
    }
    as_written = take(project, image, replace(inputs.recipe, dockerfile=written, files=steps))
    return {arch: as_written.fingerprint(arch) for arch in image.architectures}


def _of_format_1(project: Project, image: Image, inputs: Inputs) -> dict[str, str]:
    folder, base = project.folder(image), inputs.base
    settings = {
        "base": base.root.digest if base.root else inputs.lock.resolved["base_digest"],
        "compression": project.matrix.compression,
        "provenance": project.matrix.provenance,
    }
    trees = {f"file {name}": files.hash_tree(project.root / name) for name in image.contents.files}
    if source := inputs.recipe.contexts.get("source"):
        trees["source"] = files.hash_tree(source.folder(), format1.UNHASHED)
    return {arch: format1.fingerprint(folder, inputs.lock.lists, settings, trees, arch) for arch in image.architectures}
