"""Find what each tag should hold, from receipts or from the registry's own record, and compare."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache

from buildkit.checks.smoke.suite import checks_of
from buildkit.errors import Failure
from buildkit.matrix.plan import tags
from buildkit.matrix.plan.images import Image, Target
from buildkit.registry import manifests
from buildkit.registry.manifests import Descriptor, Manifest
from buildkit.registry.registry import Repository
from buildkit.registry.transport import RegistryError
from buildkit.release import destination, tag_guards
from buildkit.release.publish import lists
from buildkit.release.publish.changes import holds_newer, left_behind
from buildkit.release.publish.signing import Signer
from buildkit.results import Check, Result, Verdict, failed, passed, skipped, warned
from buildkit.state.current import Builds
from buildkit.util import tasks

_IMAGES_AT_ONCE = 12


class _Missing(Exception):
    """Something answered 404, which GHCR also does for a while after a push."""


def verify(repository: Repository, image: Image, tested: Mapping[str, str]) -> list[Result]:
    """`tested` holds each architecture's digest. Where it has none, a tag that holds that architecture fails."""
    expected = dict(tested)

    @cache
    def deadline() -> float:
        """One wait for all of an image's tags, from the first 404. An image that nothing vouches for gets none."""
        return repository.deadline_for(image.home_tag) if tested else 0

    @cache
    def require_whole(entry: Descriptor) -> None:
        if repository.resolve(entry.digest) is None:
            raise _Missing(f"its child {entry.digest} is gone")
        blobs = Manifest.read(repository, entry).blobs
        for blob, is_held in zip(blobs, tasks.each(repository.has_blob, blobs, limit=4), strict=True):
            if not is_held:
                raise _Missing(f"the blob {blob.digest} is gone")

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
        for entry in manifests.entries(data):
            require_whole(entry)
        if not tested.keys() >= set(planned):
            return failed(f"{root.digest} is whole, but nothing shows that it is of today's inputs and has passed")
        if warning := left_behind(repository, image, tag):
            return warned(warning)
        return passed(root.digest)

    def look(tag: str) -> Verdict:
        try:
            root = repository.resolve(tag)
            if root:
                return compare(tag, root)
            if newer := holds_newer(repository, image, tag, None):
                return skipped(f"it is not written, since {tags.counterpart(tag)} holds the newer version {newer}")
            raise _Missing("the tag is missing")
        except RegistryError as error:
            if error.status == 404:
                raise _Missing(f"it is damaged: {error.cause}") from None
            return failed(f"it could not be checked: {error.cause}")
        except Failure as error:
            return failed(f"it is damaged: {error.cause}")

    def judge(tag: str) -> Verdict:
        while True:
            try:
                return look(tag)
            except _Missing as missing:
                if deadline() <= time.monotonic():
                    return failed(str(missing))
            tasks.pause(repository.transport.retries.first_wait)

    check = Check("tag", "Run `ray-buildkit release`, with --overwrite if a version tag must change.", judge)
    return [check.run(tag, f"{image.repository}:{tag}", "static") for tag in image.tag_platforms]


def _tested_digest(builds: Builds, target: Target) -> str | None:
    """Return the digest that was built from today's inputs, if it has passed."""
    receipt = builds.receipt(target)
    if not (receipt and receipt.evidence):
        with suppress(Failure):  # each tag's own result will say what is wrong with the registry
            receipt = builds.published(target)
    if not (receipt and receipt.evidence and receipt.evidence.passed):
        return None
    seen_here = builds.project.receipts.evidence(receipt.image.digest)
    return None if checks_of(target.image).standing_failures(seen_here) else receipt.image.digest


def _signed(repository: Repository, signer: Signer, tag: str) -> Result:
    def judge(tag: str) -> Verdict:
        root = repository.resolve(tag)
        if root and signer.has_signed(repository, root.digest):
            return passed(f"{root.digest} is signed with {signer.key}")
        return failed(f"no signature of {signer.key} verifies for it")

    remedy = "Run `ray-buildkit release` with that key. To copy an image with its signature, use `promote`."
    return Check("signature", remedy, judge).run(tag, f"{repository.name}:{tag}", "static")


def verify_image(builds: Builds, image: Image, signer: Signer | None = None) -> list[Result]:
    """Return a result for each tag of the image, and with a signer one for the signature of what each tag holds."""
    repository = builds.repository(image)
    if not any(map(builds.receipt, image.targets)):
        with suppress(Failure):  # the registry's own record is all there is, and it may be late
            if not repository.resolve(image.home_tag) and repository.tags():
                repository.wait_for(image.home_tag)
    tested = {target.arch: digest for target in image.targets if (digest := _tested_digest(builds, target))}
    results = verify(repository, image, tested)
    if signer is None:
        return results
    own = (tag for tag, result in zip(image.tag_platforms, results, strict=True) if result.status != "skipped")
    return results + [_signed(repository, signer, tag) for tag in own if repository.resolve(tag)]


def verify_images(builds: Builds, images: Sequence[Image], signer: Signer | None = None) -> list[Result]:
    """The same for several images, whose waits for missing tags overlap."""
    destination.require_registry(builds.project, builds.project.registries)
    if signer:
        signer = signer.prepared(builds.project.progress, signs=False)
        tag_guards.believe_only(builds.project, signer)
    found = tasks.each(lambda image: verify_image(builds, image, signer), images, limit=_IMAGES_AT_ONCE)
    return [result for results in found for result in results]
