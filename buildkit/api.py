"""ray-buildkit from Python. This module is the supported surface; docs/api.md has an example.

Each function does what the command of its name does, and the command line does nothing but call them and print.
`globs` and `arch` select targets, as on the command line. Errors are `BuildkitError`s, with a cause and a remedy.
A check that fails is no error, but a `Result`.

Each function imports what it needs when it is called, so that a quick command starts quickly.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from buildkit.errors import BadInput, BuildkitError, Failure, NotReady
from buildkit.results import Result, failures
from buildkit.util.progress import Progress

_CLASSES = {
    "Built": "release.steps.Built",
    "Diff": "checks.diff.Diff",
    "E2eOptions": "checks.e2e.E2eOptions",
    "Image": "matrix.plan.images.Image",
    "Options": "release.pipeline.Options",
    "Outcome": "release.publish.Outcome",
    "Plan": "matrix.plan.Plan",
    "Policy": "release.steps.Policy",
    "Project": "state.project.Project",
    "Promoted": "release.promote.Promoted",
    "Pruned": "commands.prune.Pruned",
    "Ran": "commands.run.Ran",
    "Receipt": "state.receipts.Receipt",
    "Released": "release.steps.Released",
    "Serving": "commands.serve.Serving",
    "Signer": "release.publish.signing.Signer",
    "Taken": "images.listing.Taken",
    "Target": "matrix.plan.images.Target",
    "Update": "lock.Update",
}

if TYPE_CHECKING:
    from buildkit.checks.diff import Diff
    from buildkit.checks.e2e import E2eOptions
    from buildkit.commands.prune import Pruned
    from buildkit.commands.run import Ran
    from buildkit.commands.serve import Serving
    from buildkit.images.listing import Taken
    from buildkit.lock import Update
    from buildkit.matrix.plan import Plan
    from buildkit.matrix.plan.images import Image, Target
    from buildkit.release.pipeline import Options, Pipeline
    from buildkit.release.promote import Promoted
    from buildkit.release.publish import Outcome
    from buildkit.release.publish.signing import Signer
    from buildkit.release.steps import Built, Policy, Released
    from buildkit.state.current import Builds
    from buildkit.state.project import Project
    from buildkit.state.receipts import Receipt
else:

    def __getattr__(name: str) -> type:
        if name not in _CLASSES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module, _, attribute = _CLASSES[name].rpartition(".")
        return getattr(importlib.import_module(f"buildkit.{module}"), attribute)


__all__ = [
    "BadInput",
    "BuildkitError",
    "Built",
    "Diff",
    "E2eOptions",
    "Failure",
    "Image",
    "NotReady",
    "Options",
    "Outcome",
    "Plan",
    "Policy",
    "Progress",
    "Project",
    "Promoted",
    "Pruned",
    "Ran",
    "Receipt",
    "Released",
    "Result",
    "Serving",
    "Signer",
    "Taken",
    "Target",
    "Update",
    "audit_image",
    "build",
    "check",
    "diff",
    "diff_published",
    "doctor",
    "e2e",
    "e2e_image",
    "e2e_manifest",
    "files",
    "init",
    "install_scanner",
    "lock",
    "outdated",
    "patch",
    "pin",
    "plan",
    "plan_warnings",
    "promote",
    "prune",
    "publish",
    "read_plan",
    "release",
    "render",
    "revise",
    "run",
    "scan",
    "schema",
    "serve",
    "smoke",
    "smoke_image",
    "stale_files",
    "stale_locks",
    "verify",
]


def _builds(project: Project) -> Builds:
    from buildkit.state.current import Builds

    return Builds(project)


def _pipeline(project: Project, options: Options | None) -> Pipeline:
    from buildkit.release.pipeline import Options, Pipeline

    return Pipeline(project, options or Options())


def _at_its_registry(project: Project) -> Project:
    """The default registry may have moved to a spare port. Call this before images are selected, since they name it."""
    from buildkit.release import local_registry

    local_registry.relocate(project)
    return project


def _receipts_in(project: Project, folder: Path | None) -> dict[str, Receipt] | None:
    from buildkit.release import steps

    if folder is None:
        return None
    found = steps.read_receipts(folder)
    project.outputs.add_receipts(folder)
    return found


# The matrix, its locks and dockerfiles/


def init(
    path: Path = Path("matrix.yaml"),
    *,
    registry: str | None = None,
    arch: str | None = None,
    ci: str | None = None,
    on_note: Callable[[str], None] = lambda note: None,
) -> dict[Path, bool]:
    """Write a matrix, a Makefile and CI files. Return whether each is new: a file that exists is kept."""
    from buildkit.commands import init as starter
    from buildkit.util.redact import redact

    return starter.write(path, registry, arch, ci, lambda note: on_note(redact(note)))


def schema() -> dict[str, Any]:
    """Return the JSON Schema of matrix.yaml."""
    from buildkit.matrix import json_schema

    return json_schema()


def read_plan(path: Path, overrides: Mapping[str, str] | None = None) -> Plan:
    """Return the plan of a matrix file. This is quicker than opening a `Project`."""
    from buildkit import matrix
    from buildkit.lock import revisions
    from buildkit.matrix.planner import make_plan

    file = matrix.load(path, overrides)
    return revisions.applied(file, make_plan(file))


def plan(project: Project, globs: Sequence[str] = (), *, arch: str | None = None) -> list[Image]:
    """Return the selected images, with their tags. Works offline."""
    return list({target.image.id: target.image for target in project.plan.select(globs, arch)}.values())


def plan_warnings(images: Sequence[Image]) -> list[str]:
    """Return what `plan` warns of, such as a known problem of a Ray release."""
    from buildkit import recipes

    return recipes.warnings(images)


def files(project: Project, image: Image) -> list[Taken]:
    """Return the files that an image takes from the user's folders, as `plan --files` does."""
    from buildkit.images.listing import files_of

    return files_of(project, image)


def lock(
    project: Project,
    globs: Sequence[str] = (),
    *,
    arch: str | None = None,
    upgrade: bool = False,
    upgrade_packages: Sequence[str] = (),
    revision: int | Literal["next"] | None = None,
) -> Update:
    """Lock what is not current, or with `upgrade` everything afresh. `upgrade_packages` then moves just those.

    `revision` goes to each selected image, or with `upgrade_packages` to those in which something moved.
    """
    from buildkit import lock as locks
    from buildkit.state import own_source

    with project.exclusive():
        update = locks.update(project, plan(project, globs, arch=arch), upgrade=upgrade)
        images = plan(project, globs, arch=arch)
        if upgrade_packages:
            update.moved |= locks.upgrade_packages(project, images, upgrade_packages).moved
            images = [image for image in images if update.moved.get(image.id) and image.revision is not None]
        if revision is not None and images:
            update.revisions |= own_source.revise(project, images, None if revision == "next" else revision)
        return update


def stale_locks(project: Project, globs: Sequence[str] = (), *, arch: str | None = None) -> list[str]:
    """Return a line for each lock that is out of date, as `lock --check` does."""
    from buildkit import lock as locks

    return locks.drift(project, plan(project, globs, arch=arch))


def revise(project: Project, globs: Sequence[str] = (), *, number: int | None = None) -> dict[str, int]:
    """Give the locks this revision, or each its next one, as `lock --revision` does. Return the revisions by image."""
    from buildkit.state import own_source

    with project.exclusive():
        return own_source.revise(project, plan(project, globs), number)


def outdated(project: Project, globs: Sequence[str] = (), *, arch: str | None = None) -> Update:
    """Return what `patch` would move. `Update.project` has what the apps' own locks hold back."""
    from buildkit import lock as locks

    with project.exclusive():
        return locks.outdated(project, plan(project, globs, arch=arch))


def patch(
    project: Project, globs: Sequence[str] = (), *, arch: str | None = None, project_locks: bool = False
) -> Update:
    """Move the locks, and raise the revision of each image that changed. `project_locks` moves the apps' own too."""
    from buildkit import lock as locks
    from buildkit.state import render as renderer

    with project.exclusive():
        update = locks.patch(project, plan(project, globs, arch=arch), project_locks=project_locks)
        renderer.write(project, [image for image in plan(project, globs, arch=arch) if image.id in update.moved])
        return update


def _left_over(project: Project, globs: Sequence[str]) -> list[str]:
    """Only a run over the whole matrix, as it is written, can tell that an image has left it."""
    from buildkit.commands.prune import orphans

    is_whole = not globs and project.overrides.keys() <= {"registry"}
    folders = orphans(project) if is_whole else []
    return [f"{folder} is not in the matrix; `ray-buildkit prune` removes it" for folder in folders]


def render(project: Project, globs: Sequence[str] = (), *, arch: str | None = None) -> list[Path]:
    """Write dockerfiles/, and return the files that changed."""
    from buildkit.state import render as renderer

    with project.exclusive():
        written = renderer.write(project, plan(project, globs, arch=arch))
    for line in _left_over(project, globs):
        project.progress.warn(line)
    return written


def stale_files(project: Project, globs: Sequence[str] = (), *, arch: str | None = None) -> list[str]:
    """Return a line for each part of dockerfiles/ that is out of date, as `render --check` does."""
    from buildkit.state import render as renderer

    differing = renderer.drift(project, plan(project, globs, arch=arch))
    return [f"{path} differs" for path in differing] + _left_over(project, globs)


# Building and testing


def build(
    project: Project,
    globs: Sequence[str] = (),
    *,
    arch: str | None = None,
    options: Options | None = None,
    load: bool = False,
    check: bool = True,
) -> Built:
    """Build into the local store, and with `load` also into the engine. Return a list of the targets' receipts.

    An image that cannot be built raises Failure. Without `check`, it is among the list's `problems` instead.
    """
    from buildkit.release import steps

    with project.exclusive():
        built = steps.build_and_load(_pipeline(project, options), project.plan.select(globs, arch), load=load)
    if check and built.problems:
        raise Failure("\n".join(built.problems.values()))
    return built


def smoke(
    project: Project,
    globs: Sequence[str] = (),
    *,
    arch: str | None = None,
    options: Options | None = None,
    deploy: bool = False,
) -> list[Result]:
    """Test built targets at `options.level`. With `deploy`, also check each app's `deploy` files, as a release does."""
    from buildkit.release import own_manifests, steps

    pipeline, targets = _pipeline(project, options), project.plan.select(globs, arch)
    with project.exclusive():
        results = steps.smoke(pipeline, targets)
        if deploy and not failures(results):
            results += own_manifests.check_before_release(pipeline.builds, targets)
        return results


def smoke_image(
    reference: str,
    project: Project | None = None,
    *,
    level: str = "standard",
    arch: str | None = None,
    crds: Path | None = None,
    allow_foreign: tuple[str, ...] = (),
    progress: Progress | None = None,
) -> list[Result]:
    """Test an image from a registry or the local engine. A project adds its own checks, base and mirrors."""
    from buildkit.release import any_image

    return any_image.smoke_image(
        reference, project, level=level, arch=arch, crds=crds, allow_foreign=allow_foreign, progress=progress
    )


def e2e(project: Project, globs: Sequence[str] = (), *, options: E2eOptions | None = None) -> list[Result]:
    """Run the built images that hold Ray under the operator, on Kubernetes."""
    from buildkit.checks import e2e as end_to_end

    options = options or end_to_end.E2eOptions()
    with project.exclusive():
        results = end_to_end.run(project, plan(_at_its_registry(project), globs, arch=options.arch), options)
    if not results:
        raise BadInput("none of the selected images holds Ray.", "`ray-buildkit plan` lists the images.")
    return results


def e2e_image(
    reference: str,
    project: Project | None = None,
    *,
    options: E2eOptions | None = None,
    progress: Progress | None = None,
) -> list[Result]:
    """Run any Ray image under the operator, as `e2e --image` does."""
    from buildkit.checks import e2e as end_to_end

    return end_to_end.run_image(project, reference, options or end_to_end.E2eOptions(), progress or Progress())


def e2e_manifest(
    path: Path, project: Project | None = None, *, options: E2eOptions | None = None, progress: Progress | None = None
) -> list[Result]:
    """Run the user's own Ray resources or Helm values under the operator, as `e2e --manifest` does."""
    from buildkit.checks import e2e as end_to_end

    return end_to_end.run_manifest(project, path, options or end_to_end.E2eOptions(), progress or Progress())


def run(
    project: Project,
    image: str | None = None,
    command: Sequence[str] = (),
    *,
    arch: str | None = None,
    env: Mapping[str, str] | None = None,
    to_stderr: bool = False,
    options: Options | None = None,
) -> Ran:
    """Build the image if need be, and run a command or a shell in it. `to_stderr` sends its output there."""
    from buildkit.commands import run as running

    return running.run(_pipeline(project, options), image, command, arch=arch, env=env, to_stderr=to_stderr)


def serve(
    project: Project,
    app: str | None = None,
    *,
    arch: str | None = None,
    port: int = 8000,
    watch: bool = False,
    offline: bool = False,
    on_ready: Callable[[Serving], None] = lambda serving: None,
    options: Options | None = None,
) -> NoReturn:
    """Run an app on one Ray node until it is interrupted. `on_ready` is called when the app answers."""
    from buildkit.commands import serve as serving

    pipeline = _pipeline(project, options)
    serving.serve(pipeline, app, arch=arch, port=port, watch=watch, offline=offline, on_ready=on_ready)


# Publishing


def publish(
    project: Project,
    globs: Sequence[str] = (),
    *,
    arch: str | None = None,
    options: Options | None = None,
    policy: Policy | None = None,
    receipts: Path | None = None,
) -> Released:
    """Publish what has passed. Return a list of outcomes, in which an image that was held back has a `problem`."""
    from buildkit.release import steps

    given = _receipts_in(project, receipts)
    with project.exclusive():
        targets = project.plan.select(globs, arch)
        return steps.publish(_pipeline(project, options), targets, policy or steps.Policy(), given)


def release(
    project: Project,
    globs: Sequence[str] = (),
    *,
    arch: str | None = None,
    options: Options | None = None,
    policy: Policy | None = None,
) -> Released:
    """Lock, render, build, test, publish and verify what is not current. Return what `publish` returns."""
    from buildkit.release import steps

    with project.exclusive():
        return steps.release(_pipeline(project, options), project.plan.select(globs, arch), policy or steps.Policy())


def verify(
    project: Project,
    globs: Sequence[str] = (),
    *,
    arch: str | None = None,
    receipts: Path | None = None,
    sign_key: str | None = None,
) -> list[Result]:
    """Compare the registry with the plan. Return a result for each tag, and with a key one for each tag's signature."""
    from buildkit.release.publish.signing import Signer
    from buildkit.release.verifying import verify_images

    images = plan(_at_its_registry(project), globs, arch=arch)
    builds = _builds(project).with_receipts(_receipts_in(project, receipts))
    return verify_images(builds, images, None if sign_key is None else Signer(sign_key))


def promote(
    source: str,
    destination: str,
    tags: Sequence[str] = (),
    *,
    dry_run: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Promoted:
    """Copy a published image, with the same digest. Either side may be `oci-archive:FILE`. A conflict is an error."""
    from buildkit.release import promote as promotion

    chosen = [tags] if isinstance(tags, str) else tags
    return promotion.promote(source, destination, chosen, progress or Progress(), dry_run=dry_run, overwrite=overwrite)


def pin(project: Project, globs: Sequence[str] = (), *, arch: str | None = None, check: bool = False) -> list[Result]:
    """Write the published tag and digest into each app's `deploy` files. With `check`, a change is a failure."""
    from buildkit.release import pinning

    return pinning.pin(_builds(project), plan(_at_its_registry(project), globs, arch=arch), check=check)


# Inspecting


def audit_image(
    reference: str,
    project: Project | None = None,
    *,
    arch: str | None = None,
    allow_foreign: tuple[str, ...] = (),
    size_budget_mb: float | None = None,
) -> list[Result]:
    """Judge an image in a registry or an archive, or with a project a built image by its id. Needs no Docker."""
    from buildkit.release import any_image

    return any_image.audit_image(
        reference, project, arch=arch, allow_foreign=allow_foreign, size_budget_mb=size_budget_mb
    )


def scan(
    project: Project, globs: Sequence[str] = (), *, arch: str | None = None, fail_on: str | None = None
) -> list[Result]:
    """Look for known vulnerabilities in built or published targets. `fail_on` replaces the matrix's threshold."""
    from buildkit.release.gates import scan_targets

    with project.exclusive():
        return scan_targets(_builds(project), project.plan.select(globs, arch), fail_on and fail_on.lower())


def diff(before: str, after: str, project: Project | None = None, *, arch: str | None = None) -> Diff:
    """Compare two images, each in a registry or, with a project, built and named by its id."""
    from buildkit.release.comparing import diff_images

    return diff_images(before, after, project, arch=arch)


def diff_published(project: Project, globs: Sequence[str] = (), *, arch: str | None = None) -> dict[str, Diff | None]:
    """Compare each built image with what is published. An image that has nothing to compare with gets None."""
    from buildkit.release import comparing

    return comparing.diff_published(project, _at_its_registry(project).plan.select(globs, arch))


def check(paths: Sequence[Path | str], *, arch: str | None = None, offline: bool = False) -> list[Result]:
    """Check Ray manifests or Helm values, and the images that they name. The path "-" is standard input."""
    from buildkit.kuberay.check import check_text
    from buildkit.kuberay.check.images import Catalogue
    from buildkit.kuberay.manifests import LARGEST_FILE, RENDER_FIRST
    from buildkit.registry.registry import Registries
    from buildkit.registry.transport import QUICK
    from buildkit.util import yamlfile

    catalogue = Catalogue(None if offline else Registries(QUICK))
    clusters = 0
    results: list[Result] = []
    for path in paths:
        name = "<stdin>" if path == "-" else str(path)
        text = (
            yamlfile.read_stream(sys.stdin.buffer, name, LARGEST_FILE)
            if path == "-"
            else yamlfile.read_text(Path(path), LARGEST_FILE)
        )
        count, found = check_text(text, name, catalogue, arch)
        clusters, results = clusters + count, results + found
    if not clusters and not results:
        raise BadInput(
            "found no RayCluster, RayJob, RayCronJob or RayService, and no values of the ray-cluster chart.",
            f"Are these the right files? {RENDER_FIRST}",
        )
    return results


# This machine


def doctor(
    project: Project | None = None,
    *,
    arch: str | None = None,
    registry: str | None = None,
    builder: str | None = None,
    sign_key: str | None = None,
    progress: Progress | None = None,
) -> list[Result]:
    """Say what this machine lacks, for one architecture or for all. `registry` is examined if there is no project."""
    from buildkit.commands import doctor as examiner

    with (progress or Progress()).step("examine this machine"):
        results = examiner.examine(project, arch=arch, registry=registry, builder=builder)
    return results + (examiner.examine_key(sign_key) if sign_key else [])


def install_scanner(project: Project) -> Path:
    """Install grype and syft from the project's conda channel, and return the folder to put on PATH."""
    from buildkit.checks.scan import grype

    with project.progress.step("install grype and syft"):
        return grype.install(project.mirrors.conda)


def prune(project: Project, *, arch: str | None = None, everything: bool = False, dry_run: bool = False) -> Pruned:
    """Remove what was written for this matrix and is no longer needed. With `arch`, only builds of that one go."""
    from buildkit.commands import prune as pruning

    with project.exclusive():
        return pruning.prune(project, arch=arch, everything=everything, dry_run=dry_run)
