"""What a release refuses before it starts, so that a tag or a signature never claims more than is known."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from buildkit.errors import BadInput, Failure, first_few
from buildkit.images import listing
from buildkit.matrix.plan.images import Image
from buildkit.matrix.plan.tags import names_commit
from buildkit.project.git import Checkout
from buildkit.registry.reference import Reference
from buildkit.release.publish.signing import Signer
from buildkit.state.project import Project
from buildkit.state.receipts import Receipt


def require_committed(project: Project, images: Iterable[Image]) -> None:
    """Refuse a --tag that names HEAD's commit, if an image's files, its lock or the matrix differ from it."""
    checkout = Checkout.around(project.root) if project.file.tags else None
    commit = checkout.commit() if checkout else None
    tag = next((tag for tag in project.file.tags if commit and names_commit(tag, commit)), None)
    if checkout is None or tag is None:
        return
    edited = checkout.edited()
    for image in images:
        if not image.application:
            continue
        recipe = [project.file.path.resolve(), project.folder(image).resolve(), project.root.resolve() / "templates"]
        paths = listing.uncommitted(project, image) + [path for path in edited if any(map(path.is_relative_to, recipe))]
        if paths:
            names = first_few([os.path.relpath(path, checkout.top) for path in dict.fromkeys(paths)], 5)
            raise BadInput(
                f"--tag {tag} names the current commit, but {image.id} has uncommitted changes: {names}.",
                "Commit them and use the new commit's id, or choose a tag that names no commit.",
            )


def _is_signed(project: Project, signer: Signer, reference: str) -> bool:
    try:
        parsed = Reference.parse(reference)
    except ValueError:  # the record does not say where it came from
        return False
    return parsed.digest is not None and signer.has_signed(project.registries.repository(parsed), parsed.digest)


def believe_only(project: Project, signer: Signer | None) -> None:
    """From now on, believe only the lists that this signer has signed, or without a signer all of them."""
    project.registries.is_signed = partial(_is_signed, project, signer) if signer else None


def trust_only(project: Project, signer: Signer | None) -> None:
    """From now on, reuse only what this signer has signed. Forget what earlier runs took from other lists."""
    believe_only(project, signer)
    if signer is None:
        return

    def trusts(reference: str) -> bool:
        with suppress(Failure):  # an earlier run may have used a registry that is gone
            return project.registries.trusts(reference)
        return False

    if lost := project.receipts.forget_untrusted(trusts, project.store.forget):
        project.progress.note(f"Not reused, because this signer has not signed all of their parts: {first_few(lost)}.")


def require_trusted(project: Project, given: Iterable[Receipt]) -> None:
    """Refuse receipts from other jobs that have reused what this run would not."""
    for receipt in given:
        sources = (*receipt.relies_on, *(receipt.evidence.relies_on if receipt.evidence else ()))
        for source in sources:
            if not project.registries.trusts(source):
                raise Failure(
                    f"{receipt.target} reuses work from {source}, which this signer has not signed.",
                    "Stage it again with --sign. That job can do with the public key: --sign-key cosign.pub.",
                )
