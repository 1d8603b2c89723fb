"""A plan as the job matrix of a GitHub workflow."""

from collections.abc import Sequence

from buildkit.errors import BadInput
from buildkit.matrix.plan.images import Target

_RUNNERS = {"amd64": "ubuntu-24.04", "arm64": "ubuntu-24.04-arm"}
_MOST_JOBS = 256


def jobs(targets: Sequence[Target], *, native: bool) -> list[dict[str, str]]:
    """A job a target on its own kind of runner, or else a job an image on amd64."""
    if native:
        found = [{"id": target.id, "runner": _RUNNERS[target.arch]} for target in targets]
    else:
        found = [{"id": name, "runner": _RUNNERS["amd64"]} for name in dict.fromkeys(t.image.id for t in targets)]
    if len(found) > _MOST_JOBS:
        raise BadInput(f"{len(found)} jobs are more than GitHub's limit of {_MOST_JOBS}.", "Split the matrix.")
    return found
