"""Find the architectures of any image: in a registry, the local engine or the local store."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from buildkit.checks.audit import ImageSource
from buildkit.errors import BadInput
from buildkit.images import layer_records
from buildkit.lock.files import AnyLock
from buildkit.matrix.model import Contents
from buildkit.matrix.plan.images import Target
from buildkit.registry import oci_archive
from buildkit.registry.manifests import Content, Descriptor, ambiguities, images_of
from buildkit.registry.oci_archive import OciArchive
from buildkit.registry.reference import Reference
from buildkit.registry.registry import Registries, Repository
from buildkit.registry.transport import RegistryError
from buildkit.state.archives import take_archive
from buildkit.state.current import Build, Builds
from buildkit.state.project import Project
from buildkit.state.store import Store
from buildkit.util.arch import ARCHITECTURES

if TYPE_CHECKING:
    from buildkit.docker.engine import Engine


def parse(text: str) -> Reference:
    """A reference that a user typed."""
    if text.startswith(oci_archive.PREFIX):
        remedy = f"Copy it there with `ray-buildkit promote {text} REPOSITORY`."
        raise BadInput(f"{text} is a file, and this command needs an image in a registry.", remedy)
    try:
        return Reference.parse(text)
    except ValueError as error:
        raise BadInput(str(error)) from None


def _sources(
    text: str, content: Content, images: dict[str, Descriptor], expected: Contents, tag: str | None, repository: str
) -> list[ImageSource]:
    found = [
        ImageSource(f"{text} ({arch})", arch, content, images[arch], expected, tag, repository=repository)
        for arch in ARCHITECTURES
        if arch in images
    ]
    if not found:
        raise BadInput(f"{text} holds no linux/amd64 or linux/arm64 image.", "Name one that does.")
    return found


def of_target(target: Target, content: Content, descriptor: Descriptor, lock: AnyLock | None = None) -> ImageSource:
    """A target of the matrix, as it was built."""
    image = target.image
    return ImageSource(
        target.id,
        target.arch,
        content,
        descriptor,
        image.contents,
        version=image.ray.ray_version if image.ray else image.version,
        planned=image,
        lock=lock,
    )


def of_build(builds: Builds, build: Build) -> ImageSource:
    """The current build of a target, with its lock."""
    content = build.content
    if isinstance(content, Repository):  # the records that travel with its layers spare downloading them
        content = layer_records.content_for_audit(builds.project.new_scratch(), content, build.receipt)
    return of_target(build.target, content, build.receipt.image, builds.inputs(build.target.image).lock)


def expectations(project: Project | None, allow_foreign: tuple[str, ...] = ()) -> Contents:
    """An image from elsewhere gets the matrix's own checks and allowances, if there is a matrix."""
    ray = (project and project.matrix.ray) or Contents()
    return Contents.model_construct(checks=ray.checks, test=ray.test, allow_foreign=ray.allow_foreign + allow_foreign)


def in_registry(text: str, expected: Contents, registries: Registries) -> list[ImageSource]:
    """Each architecture under a reference, or in `oci-archive:FILE`."""
    content: Content
    if text.startswith(oci_archive.PREFIX):
        file, tag = oci_archive.split(text)
        content, path = OciArchive(file), ""
        tag, root = content.image(tag)
    else:
        reference = parse(text)
        content, tag, path = registries.repository(reference), reference.tag, reference.path
        if (held := content.resolve(reference.selector)) is None:
            raise BadInput(f"{reference} is not in the registry.", "Check the name and the tag.")
        root = held
    doubts = ambiguities(content, root)
    found = _sources(text, content, images_of(content, root), expected, tag, path)
    return [replace(source, ambiguity=doubts.get(source.arch, "")) for source in found]


def built(builds: Builds, name: str) -> list[ImageSource]:
    """The current builds of an image, or of one target, by id. Empty if the plan has no such id."""
    targets = [target for target in builds.project.plan.select() if name in (target.id, target.image.id)]
    return [of_build(builds, build) for build in builds.require_any(targets)]


def in_store(project: Project, name: str) -> list[ImageSource]:
    """The same as `built`, for a caller that asks only once."""
    return built(Builds(project), name)


@contextmanager
def anywhere(text: str, expected: Contents, engine: "Engine", registries: Registries) -> Iterator[list[ImageSource]]:
    """A name with a registry's host is asked of that registry; the engine holds the rest, or what it lacks."""
    if text.startswith(oci_archive.PREFIX):
        yield in_registry(text, expected, registries)
        return
    name = parse(text)
    names_host = text.startswith(f"{name.host}/")
    is_local = engine.has_image(text)
    if names_host or not is_local:
        try:
            found = in_registry(text, expected, registries)
        except (BadInput, RegistryError):
            if not is_local:
                raise
        else:
            yield found
            return
    with tempfile.TemporaryDirectory(prefix="ray-buildkit-") as folder:
        store = Store(Path(folder))
        with engine.saving(text) as archive:
            saved = take_archive(store, archive)
        images = {arch: image for entry in saved for arch, image in images_of(store, entry).items()}
        yield _sources(text, store, images, expected, name.tag, name.path)
