"""lock and render: from the matrix to dockerfiles/."""

import re

import click

from buildkit.cli import output
from buildkit.cli.options import Invocation, command
from buildkit.cli.patching import moved_json, moved_lines


def _revision(_context: click.Context, _parameter: click.Parameter, value: str | None) -> str | None:
    if value is not None and not re.fullmatch(r"next|[0-9]{1,6}", value):
        raise click.BadParameter("give a whole number, or next.")
    return value


@command(selects=True)
@click.option("--check", is_flag=True, help="Change nothing, and fail if a lock is out of date.")
@click.option("--upgrade", is_flag=True, help="Resolve everything again, and print what changed.")
@click.option(
    "--upgrade-package",
    metavar="NAME",
    multiple=True,
    help="Upgrade only this, and what it requires: a Python package, apt:NAME, model:PATH, python, go or base.",
)
@click.option("--revision", metavar="N|next", callback=_revision, help="Also give the selected images this revision.")
def lock(run: Invocation, check: bool, upgrade: bool, upgrade_package: tuple[str, ...], revision: str | None) -> bool:
    """Pin Python, wheels, system packages and Go for all architectures together.

    \b
    Examples:
      ray-buildkit lock
      ray-buildkit lock --upgrade 'ray-2.61.0-*'
      ray-buildkit lock --upgrade-package urllib3 --revision next
    """
    from buildkit import lock as locks

    if check + upgrade + bool(upgrade_package) > 1 or (check and revision):
        raise click.UsageError("Give either --check or --upgrade or --upgrade-package; --check takes no --revision.")
    if check:
        return _report_drift(run, locks.drift(run.project, run.images), "lock")
    with run.project.exclusive():
        update, revised = locks.update(run.project, run.images, upgrade=upgrade), run.images
        if upgrade_package:
            update.moved |= locks.upgrade_packages(run.project, run.images, upgrade_package).moved
            revised = [image for image in run.images if update.moved.get(image.id) and image.revision is not None]
        if revision and revised:
            update.revisions |= locks.revise(run.project, revised, None if revision == "next" else int(revision))
    if run.json:
        output.document({"locked": moved_json(update), "newer_ray": update.newer_ray, "revisions": update.revisions})
        return True
    for image, names in update.moved.items():
        was_asked = upgrade or upgrade_package
        click.echo(f"Locked {image}" + ("; nothing moved." if was_asked and not names else ":" if names else "."))
        click.echo(moved_lines(names), nl=False)
    for image, number in update.revisions.items():
        click.echo(f"{image} is at revision {number}.")
    if not (update.moved or update.revisions):
        click.echo("The locks are current.")
    if upgrade_package and revised and not revision:
        click.echo(f"If that is published, give it a revision: ray-buildkit lock --revision next {revised[0].id}")
    if upgrade:
        click.echo(f"Newer Ray releases with wheels for every cell: {', '.join(update.newer_ray) or 'none'}.")
    return True


def _report_drift(run: Invocation, stale: list[str], remedy: str) -> bool:
    if run.json:
        output.document({"drift": stale})
    else:
        click.echo("\n".join([*stale, f"Run `ray-buildkit {remedy}`."]) if stale else "All is current.")
    return not stale


@command(selects=True)
@click.option("--check", is_flag=True, help="Change nothing, and fail if dockerfiles/ is out of date.")
def render(run: Invocation, check: bool) -> bool:
    """Write dockerfiles/ from the matrix and the locks.

    \b
    Example:
      ray-buildkit render --check
    """
    from buildkit import lock as locks
    from buildkit.commands import prune
    from buildkit.state import render as renderer

    project = run.project
    whole = not run.globs and run.overrides.keys() <= {"registry"}
    left = prune.orphans(project) if whole else []
    orphans = [f"{path} is not in the matrix; `ray-buildkit prune` removes it" for path in left]
    if check:
        if unlocked := locks.drift(project, run.images):
            return _report_drift(run, unlocked, "lock")
        return _report_drift(
            run, [f"{path} differs" for path in renderer.drift(project, run.images)] + orphans, "render"
        )
    with project.exclusive():
        written = renderer.write(project, run.images)
    for orphan in orphans:
        run.progress.warn(orphan)
    if run.json:
        output.document({"written": list(map(str, written))})
    else:
        click.echo(f"Files changed under {project.dockerfiles}: {len(written)}.")
    return True
