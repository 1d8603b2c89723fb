"""Recognise images that were released before fingerprints were made of snapshots, so that `verify` can judge them."""

from buildkit.build import format1, ownership
from buildkit.build.fingerprint import Inputs
from buildkit.build.project import Project
from buildkit.kinds import own_template
from buildkit.plan.images import Image
from buildkit.util import files


def is_unmarked(project: Project, image: Image) -> bool:
    """Whether the image's folder is as that release left it."""
    folder = project.folder(image)
    return ownership.read(folder) is None and (folder / "Dockerfile").is_file()


def _from_the_matrix(dockerfile: str) -> list[str]:
    copies = [line for line in dockerfile.splitlines() if f"--from={own_template.PROJECT}" in line]
    return copies + [line for line in own_template.last_stage(dockerfile) if line != "USER root"]  # which it lacked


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
    """By architecture; empty unless the folder still says what the matrix does."""
    folder, base = project.folder(image), inputs.base
    written = (folder / "Dockerfile").read_text("utf-8", "replace")
    if _from_the_matrix(written) != _from_the_matrix(inputs.recipe.dockerfile) or not _was_all_hashed(image, inputs):
        return {}
    settings = {
        "base": base.root.digest if base.root else inputs.lock.resolved["base_digest"],
        "compression": project.matrix.compression,
        "provenance": project.matrix.provenance,
    }
    trees = {f"file {name}": files.hash_tree(project.root / name) for name in image.contents.files}
    if source := inputs.recipe.contexts.get("source"):
        trees["source"] = files.hash_tree(source.folder(), format1.UNHASHED)
    return {arch: format1.fingerprint(folder, inputs.lock.lists, settings, trees, arch) for arch in image.architectures}
