"""outdated and patch."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from buildkit.cli import output
from buildkit.cli.options import Invocation, command

if TYPE_CHECKING:
    from buildkit.lock import Update


def moved_json(update: "Update") -> dict[str, Any]:
    """Return what moved, by image and name."""
    return {
        image: {name: {"from": before, "to": after} for name, (before, after) in names.items()}
        for image, names in update.moved.items()
    }


def _line(name: str, old: str | None, new: str | None) -> str:
    return f"  {name}: {old or 'absent'} -> {new or 'absent'}"


def moved_lines(names: Mapping[str, tuple[str | None, str | None]]) -> str:
    """Return a line for each pin that moved in one image."""
    return "".join(f"{_line(name, old, new)}\n" for name, (old, new) in names.items())


def _project_json(update: "Update") -> dict[str, Any]:
    """An app whose lock no known tool can move has `packages: null`, since we cannot tell what is out of date."""
    found = {}
    for image, own in update.project.items():
        packages = {
            name: {"from": old, "to": new, "command": own.commands.get(name)} for name, (old, new) in own.moved.items()
        }
        if packages or not own.has_tool:
            found[image] = {"lock": own.lock_file, "packages": packages if own.has_tool else None}
    return found


def _show_projects(update: "Update", *, were_moved: bool) -> None:
    for image, own in update.project.items():
        if not own.has_tool:
            click.echo(f"{image}: cannot tell whether {own.lock_file} is out of date. Use the tool that wrote it.")
        if not own.moved:
            continue
        click.echo(f"{image}, {'moved in' if were_moved else 'held back by'} the project's own {own.lock_file}:")
        for name, (old, new) in own.moved.items():
            command = None if were_moved else own.commands.get(name)
            click.echo(_line(name, old, new) + (f"    {command}" if command else ""))
    if not were_moved and _has_project_moves(update):
        click.echo("Run a command to move one package, or `ray-buildkit patch --project` to move them all.")


def _has_project_moves(update: "Update") -> bool:
    return any(own.moved for own in update.project.values())


def _show(run: Invocation, update: "Update", key: str, ending: str, changed_files: Sequence[str] = ()) -> None:
    if run.json:
        own = {"project": _project_json(update), "project_files": list(changed_files)}
        output.document({key: moved_json(update), "revisions": update.revisions, "newer_ray": update.newer_ray, **own})
        return
    if changed_files:
        _show_projects(update, were_moved=True)
    for image, names in update.moved.items():
        revision = update.revisions.get(image)
        how = f"revision {revision}" if revision else "no revisions: publish it under a new version, or --overwrite"
        click.echo(f"{image} ({how}):\n{moved_lines(names)}", nl=False)
    if update.moved:
        click.echo(ending)
    elif not _project_json(update):
        click.echo("Nothing is out of date.")
    if not changed_files:
        _show_projects(update, were_moved=False)
    if update.newer_ray:
        click.echo(f"Newer Ray releases, which only the matrix can ask for: {', '.join(update.newer_ray[-5:])}.")


@command(selects=True)
@click.option("--exit-code", is_flag=True, help="Exit with status 1 if anything is out of date.")
def outdated(run: Invocation, exit_code: bool) -> bool:
    """Show what a patch would move: Python, wheels, Go, the base and system packages.

    Packages that an app's own lock holds back are shown apart, with the command that moves each. No file changes.

    \b
    Example:
      ray-buildkit outdated --exit-code 'ray-2.61.0-*'
    """
    from buildkit import lock

    with run.project.exclusive():
        update = lock.outdated(run.project, run.images)
    _show(run, update, "outdated", "`ray-buildkit patch` moves these.")
    return not (exit_code and (update.moved or _has_project_moves(update)))


@command(selects=True)
@click.option(
    "--project", "project_locks", is_flag=True, help="Also move each app's own lock, with that lock's own tool."
)
def patch(run: Invocation, project_locks: bool) -> None:
    """Move the locks as `outdated` shows, and raise the revision of each image that changed.

    Ray itself and git commits stay as they are. An app's own lock, such as its uv.lock, moves only with --project.

    \b
    Example:
      ray-buildkit patch --project && ray-buildkit release
    """
    from buildkit import lock
    from buildkit.state import render

    with run.project.exclusive():
        update = lock.patch(run.project, run.images, project_locks=project_locks)
        render.write(run.project, [image for image in run.images if image.id in update.moved])
    changed = sorted({own.lock_file for own in update.project.values() if own.moved and project_locks})
    ending = f"Run `ray-buildkit release`, and commit {' and '.join(['dockerfiles/', *changed])}."
    _show(run, update, "patched", ending, changed)
