"""ray-buildkit from Python. This module is the supported surface; docs/api.md has an example.

Each function does what the command of its name does. `globs` and `arch` select targets, as on the command line.
Errors are `BuildkitError`s, with a cause and a remedy. A check that fails is no error, but a `Result`.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from buildkit import lock as _locks
from buildkit.checks.diff import Diff
from buildkit.checks.e2e import Options as E2eOptions
from buildkit.commands.run import Ran
from buildkit.commands.run import run as _run
from buildkit.commands.serve import Serving
from buildkit.commands.serve import serve as _serve
from buildkit.errors import BadInput, BuildkitError, Failure, NotReady
from buildkit.lock import Update
from buildkit.matrix.plan import by_image
from buildkit.matrix.plan.images import Image, Target
from buildkit.release import loading as _loading
from buildkit.release import steps as _steps
from buildkit.release.any_image import audit_image, smoke_image
from buildkit.release.comparing import diff_images as _diff_images
from buildkit.release.pinning import pin as _pin
from buildkit.release.pipeline import Options, Pipeline
from buildkit.release.publish import Outcome
from buildkit.release.publish.supply import Signer
from buildkit.release.scanning import scan_targets as _scan_targets
from buildkit.release.steps import Policy
from buildkit.release.verifying import verify_images as _verify_images
from buildkit.results import Result
from buildkit.state import render as _renderer
from buildkit.state.project import Project
from buildkit.state.receipts import Receipt
from buildkit.util.progress import Progress

__all__ = [
    "BadInput",
    "BuildkitError",
    "Diff",
    "E2eOptions",
    "Failure",
    "Image",
    "NotReady",
    "Options",
    "Outcome",
    "Policy",
    "Progress",
    "Project",
    "Ran",
    "Receipt",
    "Result",
    "Serving",
    "Signer",
    "Target",
    "Update",
    "audit_image",
    "build",
    "diff",
    "lock",
    "outdated",
    "patch",
    "pin",
    "plan",
    "publish",
    "release",
    "render",
    "revise",
    "run",
    "scan",
    "serve",
    "smoke",
    "smoke_image",
    "verify",
]

_OPTIONS, _POLICY = Options(), Policy()


def plan(project: Project, globs: Sequence[str] = (), *, arch: str | None = None) -> list[Image]:
    """The selected images, with their tags. Works offline."""
    return [image for image, _ in by_image(project.plan.select(globs, arch))]


def lock(
    project: Project, globs: Sequence[str] = (), *, upgrade: bool = False, upgrade_packages: Sequence[str] = ()
) -> Update:
    """Lock what is not current, or with `upgrade` everything afresh. `upgrade_packages` then moves just those."""
    with project.exclusive():
        update = _locks.update(project, plan(project, globs), upgrade=upgrade)
        if upgrade_packages:
            update.moved |= _locks.upgrade_packages(project, plan(project, globs), upgrade_packages).moved
        return update


def revise(project: Project, globs: Sequence[str] = (), *, number: int | None = None) -> dict[str, int]:
    """Give the locks this revision, or each its next one, as `lock --revision` does. Return the revisions by image."""
    with project.exclusive():
        return _locks.revise(project, plan(project, globs), number)


def outdated(project: Project, globs: Sequence[str] = ()) -> Update:
    """Return what `patch` would move. `Update.project` has what the apps' own locks hold back."""
    with project.exclusive():
        return _locks.outdated(project, plan(project, globs))


def patch(project: Project, globs: Sequence[str] = (), *, project_locks: bool = False) -> Update:
    """Move the locks, and raise the revision of each image that changed. `project_locks` moves the apps' own too."""
    with project.exclusive():
        update = _locks.patch(project, plan(project, globs), project_locks=project_locks)
        _renderer.write(project, [image for image in plan(project, globs) if image.id in update.moved])
        return update


def render(project: Project, globs: Sequence[str] = ()) -> list[Path]:
    """Write dockerfiles/, and return the files that changed."""
    with project.exclusive():
        return _renderer.write(project, plan(project, globs))


def build(
    project: Project,
    globs: Sequence[str] = (),
    *,
    arch: str | None = None,
    options: Options = _OPTIONS,
    load: bool = False,
) -> list[Receipt]:
    """Build into the local store, and with `load` also into the engine. Raises Failure if an image cannot be built."""
    pipeline, targets = Pipeline(project, options), project.plan.select(globs, arch)
    with project.exclusive():
        _, problems = _steps.build(pipeline, targets)
        if problems:
            raise Failure("\n".join(problems.values()))
        if load:
            _loading.load(pipeline, targets)
        return list(filter(None, map(pipeline.builds.receipt, targets)))


def smoke(
    project: Project, globs: Sequence[str] = (), *, arch: str | None = None, options: Options = _OPTIONS
) -> list[Result]:
    """Test built targets at `options.level`."""
    with project.exclusive():
        return _steps.smoke(Pipeline(project, options), project.plan.select(globs, arch))


def scan(
    project: Project, globs: Sequence[str] = (), *, arch: str | None = None, fail_on: str | None = None
) -> list[Result]:
    """Look for known vulnerabilities in built or published targets. `fail_on` replaces the matrix's threshold."""
    with project.exclusive():
        return _scan_targets(Pipeline(project, _OPTIONS), project.plan.select(globs, arch), fail_on)


def diff(before: str, after: str, project: Project | None = None, *, arch: str | None = None) -> Diff:
    """Compare two images, each in a registry or, with a project, built and named by its id."""
    return _diff_images(before, after, project, arch=arch)


def _given(project: Project, folder: Path | None) -> dict[str, Receipt] | None:
    project.outputs.add([folder])
    return _steps.read_receipts(folder) if folder else None


def publish(
    project: Project,
    globs: Sequence[str] = (),
    *,
    options: Options = _OPTIONS,
    policy: Policy = _POLICY,
    receipts: Path | None = None,
) -> list[Outcome]:
    """Publish what has passed. An image that was held back has a `problem`."""
    given = _given(project, receipts)
    with project.exclusive():
        return _steps.publish(Pipeline(project, options), project.plan.select(globs), policy, given)


def verify(project: Project, globs: Sequence[str] = (), *, receipts: Path | None = None) -> list[Result]:
    """Compare the registry with the plan, and return one result for each tag."""
    return _verify_images(Pipeline(project, _OPTIONS), plan(project, globs), _given(project, receipts))


def release(
    project: Project, globs: Sequence[str] = (), *, options: Options = _OPTIONS, policy: Policy = _POLICY
) -> list[Outcome]:
    """Lock, render, build, test, publish and verify what is not current. An image that is held back has a `problem`."""
    with project.exclusive():
        return _steps.release(Pipeline(project, options), project.plan.select(globs), policy)


def pin(project: Project, globs: Sequence[str] = (), *, check: bool = False) -> list[Result]:
    """Write the published tag and digest into each app's `deploy` files. With `check`, a change is a failure."""
    return _pin(Pipeline(project, _OPTIONS), plan(project, globs), check=check)


def run(
    project: Project,
    image: str | None = None,
    command: Sequence[str] = (),
    *,
    arch: str | None = None,
    env: Mapping[str, str] | None = None,
    options: Options = _OPTIONS,
) -> Ran:
    """Build the image if need be, and run a command or a shell in it."""
    return _run(Pipeline(project, options), image, command, arch=arch, env=env)


def serve(
    project: Project,
    app: str | None = None,
    *,
    arch: str | None = None,
    port: int = 8000,
    watch: bool = False,
    offline: bool = False,
    on_ready: Callable[[Serving], None] = lambda serving: None,
    options: Options = _OPTIONS,
) -> NoReturn:
    """Run an app on one Ray node until it is interrupted. `on_ready` is called when the app answers."""
    _serve(Pipeline(project, options), app, arch=arch, port=port, watch=watch, offline=offline, on_ready=on_ready)
