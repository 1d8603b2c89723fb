"""Decide which of two runs that publish the same new tags at the same time may go on.

A registry cannot write a tag "only if it is absent". So a run writes the image's most exact tag alone, which is its
claim. It then waits for longer than a rival needs to get from looking at that tag to writing it, and reads the tag
back. Only the run whose content is still there writes the other tags.

A rival's write can arrive later than that. The rival then finds the other tags taken, and gives the claim back.
"""

from collections.abc import Sequence

from buildkit.matrix.plan.images import Image
from buildkit.registry import manifests
from buildkit.registry.registry import Repository
from buildkit.release.publish import lists
from buildkit.release.publish.changes import Change, holds_newer, holds_same, is_taken, taken_by_another
from buildkit.util import tasks

_WAITS = 3
"""How long a claim must stand, in units of the registry client's first wait between tries (0.5 seconds)."""


def wait_for_rivals(repository: Repository) -> None:
    """Give the write of a rival, which saw the tag absent just before the claim, time to arrive."""
    tasks.pause(_WAITS * repository.transport.retries.first_wait)


def confirm(repository: Repository, image: Image, claim: Change, others: Sequence[Change]) -> bool:
    """Raise Failure unless the claim stands and the `others`, the image's other protected tags, are free.

    Return False if the tag holds the same images in another run's list, which has other provenance.
    """
    held = repository.wait_for(claim.tag)
    if held and not holds_same(repository, held, claim):
        raise taken_by_another(image, claim)
    for change in others:
        if is_taken(repository, change):
            _give_back(repository, image, claim)
            raise taken_by_another(image, change)
    return held is None or held.digest == claim.digest


def _give_back(repository: Repository, image: Image, claim: Change) -> None:
    """Restore the list that the claim replaced, from another tag that the first run has given the same list."""
    platforms = image.tag_platforms
    for tag in platforms:
        root = repository.resolve(tag) if platforms[tag] == platforms.get(claim.tag) else None
        if root is None or holds_same(repository, root, claim):
            continue
        if image.revision is not None and lists.revision_of(repository, root, image) == image.revision:
            repository.push_manifest(repository.manifest(root), manifests.INDEX, claim.tag)
            return


def read_back(repository: Repository, image: Image, claim: Change, others: Sequence[Change]) -> None:
    """After the protected tags are written, raise Failure unless they all hold this run's images."""
    for change in others:
        if is_taken(repository, change):
            raise taken_by_another(image, change)
    if not is_taken(repository, claim):
        return
    if not others or holds_newer(repository, image, claim.tag, repository.resolve(claim.tag)):
        raise taken_by_another(image, claim)
    # A late write has replaced the claim. Its sender cannot go on, because the other tags are ours.
    repository.push_manifest(claim.data, manifests.INDEX, claim.tag)
