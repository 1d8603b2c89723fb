"""Stop a run before files that nobody meant to share reach a layer, a registry or a cache.

Each check reads the snapshots that the image is built from. A build counts only while its fingerprint is that of these
snapshots, so a file cannot slip through by having been there when the image was built.
"""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from buildkit.errors import BadInput, Failure, first_few
from buildkit.matrix.model import FromEnv
from buildkit.matrix.plan import by_image
from buildkit.matrix.plan.images import Image, Target
from buildkit.project import credentials
from buildkit.release.local_registry import host_of, is_default
from buildkit.state.current import Builds
from buildkit.state.project import Project
from buildkit.util import redact

_MOST_SHOWN = 20
_NAMES_A_SECRET = re.compile(r"(?i)(?:password|token|secret|(?:api|access|secret)_?key)$")


def _is_default_registry(project: Project, name: str) -> bool:
    """Whether a repository is on the default local registry, which may have moved to a spare port."""
    has_moved_there = is_default(project.named_registry) and host_of(name) == host_of(project.matrix.registry)
    return is_default(name) or has_moved_there


def _shown(project: Project, sources: Iterable[str]) -> str:
    return first_few(sorted(os.path.relpath(source, project.root.resolve()) for source in sources), _MOST_SHOWN)


def _named(builds: Builds, image: Image) -> set[str]:
    """A file that the matrix names is meant, also where it comes along with a project's folder."""
    return {source for snapshot in builds.inputs(image).snapshots for source in snapshot.named}


def _refuse_untracked(builds: Builds, image: Image, destination: str) -> None:
    stray = {source for snapshot in builds.inputs(image).snapshots for source in snapshot.stray_files()}
    if untracked := stray - _named(builds, image):
        raise BadInput(
            f"{image.id} would take files that git does not track to {destination}: "
            f"{_shown(builds.project, untracked)}.",
            "If a file belongs in the image, run `git add` on it, or name that very file under `files`. Otherwise list "
            "it in .gitignore, in .dockerignore or under `ignore`. `ray-buildkit plan --files` shows an image's files.",
        )


def _credential_files(builds: Builds, image: Image) -> set[str]:
    return {source for snapshot in builds.inputs(image).snapshots for source in snapshot.credential_files}


def _unseen_by_the_audit(builds: Builds, image: Image) -> set[str]:
    """The audit judges the layers of the app and of `files`, but not what a dependency or a template brought in."""
    found = _credential_files(builds, image)
    for snapshot in builds.inputs(image).snapshots:
        if image.application and snapshot.python_project == image.application.folder.resolve():
            found -= snapshot.credential_files
    copied = [(builds.project.root / source).resolve() for source in image.contents.files]
    return {source for source in found if not any(map(Path(source).is_relative_to, copied))}


def _refuse_credentials(builds: Builds, image: Image, found: set[str], destination: str) -> None:
    if unnamed := found - _named(builds, image):
        raise Failure(
            f"{image.id} fails the check `secrets`: anyone who can pull from {destination} could read "
            f"{_shown(builds.project, unnamed)}.",
            credentials.REMEDY if image.ray else "List it in the .dockerignore of the source.",
        )


def _refuse_passwords(builds: Builds, image: Image) -> None:
    """Refuse an image that would hold a password which this run has read so far, wherever the image is to go."""
    snapshots = builds.inputs(image).snapshots
    if not any(snapshot.has_own_files for snapshot in snapshots):
        return
    # This reads the logins that a build would use. A job that only publishes may lack some, and a build reports that.
    with suppress(BadInput):
        builds.inputs(image).recipe.secrets()
    for name, value in image.contents.test.env.items():
        if isinstance(value, FromEnv) and any(map(_NAMES_A_SECRET.search, (name, value.from_env))):
            redact.note_password(os.environ.get(value.from_env))
    if found := {source for snapshot in snapshots for source in snapshot.files_with_a_password()}:
        raise BadInput(
            f"{image.id} would hold a password that this run uses, because it is in {_shown(builds.project, found)}.",
            "Take it out of the file. The login of an index can be in ~/.netrc, or in a variable that the URL names as "
            "${NAME}. If the image does not need the file, list it under `ignore` or in .dockerignore.",
        )


def before_building(builds: Builds, targets: Sequence[Target], cache: str | None) -> None:
    """Refuse what no build may take. A cache gets the layers while they are built, so it counts as a registry."""
    for image, _ in by_image(targets):
        _refuse_passwords(builds, image)
        if cache and not _is_default_registry(builds.project, cache):
            _refuse_untracked(builds, image, f"the cache {cache}")
            _refuse_credentials(builds, image, _credential_files(builds, image), f"the cache {cache}")


def before_publishing(builds: Builds, targets: Sequence[Target]) -> None:
    """Refuse what may not reach each image's repository."""
    for image, _ in by_image(targets):
        _refuse_passwords(builds, image)
        if not _is_default_registry(builds.project, image.repository):
            _refuse_private(builds, image)


def _refuse_private(builds: Builds, image: Image) -> None:
    """Refuse what only the default local registry may get."""
    _refuse_untracked(builds, image, image.repository)
    if image.ray:  # an operator's image holds its program, and none of its source
        _refuse_credentials(builds, image, _unseen_by_the_audit(builds, image), image.repository)


def may_be_shared(builds: Builds, image: Image) -> bool:
    """Whether every registry may get the image. Its list states this, since `promote` cannot see the files."""
    try:
        _refuse_private(builds, image)
    except (BadInput, Failure):
        return False
    return True
