"""outdated and patch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from buildkit.cli import output
from buildkit.cli.options import Invocation, command

if TYPE_CHECKING:
    from buildkit.lock import Update


def moved_json(update: "Update") -> dict[str, Any]:
    """What moved, by image and name."""
    return {
        image: {name: {"from": before, "to": after} for name, (before, after) in names.items()}
        for image, names in update.moved.items()
    }


def moved_lines(names: Mapping[str, tuple[str | None, str | None]]) -> str:
    """What moved in one image."""
    return "".join(f"  {name}: {old or 'absent'} -> {new or 'absent'}\n" for name, (old, new) in names.items())


def _show(run: Invocation, update: "Update", key: str, ending: str) -> None:
    if run.json:
        output.document({key: moved_json(update), "revisions": update.revisions, "newer_ray": update.newer_ray})
        return
    for image, names in update.moved.items():
        revision = update.revisions.get(image)
        how = f"revision {revision}" if revision else "no revisions: publish it under a new version, or --overwrite"
        click.echo(f"{image} ({how}):\n{moved_lines(names)}", nl=False)
    click.echo(ending if update.moved else "Nothing is out of date.")
    if update.newer_ray:
        click.echo(f"Newer Ray releases, which only the matrix can ask for: {', '.join(update.newer_ray[-5:])}.")


@command(selects=True)
@click.option("--exit-code", is_flag=True, help="Exit with status 1 if anything is out of date.")
def outdated(run: Invocation, exit_code: bool) -> bool:
    """Show what a patch would move: Python, wheels, Go, the base and system packages.

    \b
    Example:
      ray-buildkit outdated --exit-code 'ray-2.61.0-*'
    """
    from buildkit import lock

    with run.project.exclusive():
        update = lock.outdated(run.project, run.images)
    _show(run, update, "outdated", "`ray-buildkit patch` moves these.")
    return not (exit_code and update.moved)


@command(selects=True)
def patch(run: Invocation) -> None:
    """Move the locks as `outdated` shows, and raise the revision of each Ray image that changed.

    Ray itself, git commits and an app's own uv.lock stay as they are.

    \b
    Example:
      ray-buildkit patch && ray-buildkit release
    """
    from buildkit import lock
    from buildkit.build import render

    with run.project.exclusive():
        update = lock.patch(run.project, run.images)
        render.write(run.project, [image for image in run.images if image.id in update.moved])
    _show(run, update, "patched", "Run `ray-buildkit release`, and commit dockerfiles/.")
