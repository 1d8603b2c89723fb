"""Compare the registry with the plan, tag by tag."""

from collections.abc import Mapping
from functools import cache

from buildkit.errors import Failure
from buildkit.oci import manifests
from buildkit.oci.manifests import Descriptor, Manifest
from buildkit.oci.registry import Repository
from buildkit.oci.transport import RegistryError
from buildkit.plan.images import Image
from buildkit.publish import lists
from buildkit.publish.changes import holds_newer, left_behind
from buildkit.results import Check, Result, Verdict, failed, passed, skipped, warned
from buildkit.util import tasks


def verify(repository: Repository, image: Image, tested: Mapping[str, str]) -> list[Result]:
    """`tested` holds each architecture's digest. Where it has none, a tag that holds that architecture fails."""
    expected = dict(tested)

    @cache
    def gap(entry: Descriptor) -> str | None:
        if repository.resolve(entry.digest) is None:
            return f"its child {entry.digest} is gone"
        blobs = Manifest.read(repository, entry).blobs
        present = tasks.each(repository.has_blob, blobs, limit=4)
        return next(
            (f"the blob {blob.digest} is gone" for blob, held in zip(blobs, present, strict=True) if not held), None
        )

    def compare(tag: str, root: Descriptor) -> Verdict:
        if not root.is_list:
            return failed("it is a single image, not a manifest list")
        data, planned = repository.manifest(root), image.tag_platforms[tag]
        held = lists.children(data)
        differing = [(arch, digest) for arch, digest in held if expected.setdefault(arch, digest) != digest]
        if tuple(arch for arch, _ in held) != planned or differing:
            if newer := holds_newer(repository, image, tag, root):
                return skipped(f"it holds the newer version {newer}")
            if tuple(arch for arch, _ in held) != planned:
                return failed(f"it holds {', '.join(a for a, _ in held) or 'nothing'}, not {', '.join(planned)}")
            arch, digest = differing[0]
            source = "was tested" if arch in tested else "the image's other tags hold"
            return failed(f"for {arch} it holds {digest}, but {expected[arch]} {source}")
        if problem := next(filter(None, map(gap, manifests.entries(data))), None):
            return failed(problem)
        if not tested.keys() >= set(planned):
            return failed(f"{root.digest} is whole, but nothing shows that it is of today's inputs and has passed")
        if warning := left_behind(repository, image, tag):
            return warned(warning)
        return passed(root.digest)

    def judge(tag: str) -> Verdict:
        try:
            root = repository.resolve(tag)
            if root:
                return compare(tag, root)
            if newer := holds_newer(repository, image, tag, None):
                return skipped(f"it is not written, since its twin holds the newer version {newer}")
            return failed("the tag is missing")
        except Failure as error:
            unknown = isinstance(error, RegistryError) and error.status != 404
            return failed(f"{'it could not be checked' if unknown else 'it is damaged'}: {error.cause}")

    check = Check("tag", "Run `ray-buildkit release`, with --overwrite if a version tag must change.", judge)
    return [check.run(tag, f"{image.repository}:{tag}", "static") for tag in image.tag_platforms]
