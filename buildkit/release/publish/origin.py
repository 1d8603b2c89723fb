"""The repository and commit that a manifest list was published from, as OCI's annotations.

They are on the list and not in the image, so a new commit causes no rebuild. `lists.serves_as` does not compare them,
so a published list keeps those of the run that wrote it.
"""

from collections.abc import Callable
from pathlib import Path

from buildkit.project.git import Checkout
from buildkit.registry import manifests

SOURCE = "org.opencontainers.image.source"
REVISION = "org.opencontainers.image.revision"


def annotations(folder: Path, is_output: Callable[[Path], bool]) -> dict[str, str]:
    """Describe the checkout that holds a folder. The commit ends in `-dirty` if the files differ from it.

    `is_output` recognises what the run itself reads and writes there, such as its summary.
    """
    checkout = Checkout.around(folder)
    commit = checkout.commit() if checkout else None
    if checkout is None or commit is None:
        return {}
    if checkout.has_edits() or not all(map(is_output, checkout.untracked())):
        commit += "-dirty"
    url = checkout.url()
    return {SOURCE: url, REVISION: commit} if url else {REVISION: commit}


def stated_in(data: bytes | None) -> dict[str, str | None]:
    """Return the `source` and `commit` that a manifest list names, for the release record."""
    stated = (manifests.decode(data, manifests.digest_of(data)).get("annotations") or {}) if data else {}
    return {"source": stated.get(SOURCE), "commit": stated.get(REVISION)}
