"""The commands about locks and dockerfiles/: lock, render, outdated and patch."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import click

from buildkit import api
from buildkit.cli import options, output
from buildkit.cli.options import Invocation, command

_Revision = int | Literal["next"] | None


def _moved_json(update: "api.Update") -> dict[str, Any]:
    """Return what moved, by image and name."""
    return {
        image: {name: {"from": before, "to": after} for name, (before, after) in names.items()}
        for image, names in update.moved.items()
    }


def _line(name: str, old: str | None, new: str | None) -> str:
    return f"  {name}: {old or 'absent'} -> {new or 'absent'}"


def _moved_lines(names: Mapping[str, tuple[str | None, str | None]]) -> str:
    """Return a line for each pin that moved in one image."""
    return "".join(f"{_line(name, old, new)}\n" for name, (old, new) in names.items())


def _revision(_context: click.Context, _parameter: click.Parameter, value: str | None) -> _Revision:
    if value is not None and not re.fullmatch(r"next|[0-9]{1,6}", value):
        raise click.BadParameter("give a whole number, or next.")
    return "next" if value == "next" else None if value is None else int(value)


@command(selects=True, registry=False, arch=options.ONLY_IMAGES)
@click.option("--check", is_flag=True, help="Change nothing, and fail if a lock is out of date.")
@click.option("--upgrade", is_flag=True, help="Resolve everything again, and print what changed.")
@click.option(
    "--upgrade-package",
    metavar="NAME",
    multiple=True,
    help="Upgrade only this, and what it requires: a Python package, apt:NAME, conda:NAME, vendored:NAME, "
    "model:PATH, python, go or base.",
)
@click.option("--revision", metavar="N|next", callback=_revision, help="Also give the selected images this revision.")
def lock(run: Invocation, check: bool, upgrade: bool, upgrade_package: tuple[str, ...], revision: _Revision) -> bool:
    """Pin Python, wheels, system packages and Go for all architectures together.

    \b
    Examples:
      ray-buildkit lock
      ray-buildkit lock --upgrade 'ray-2.61.0-*'
      ray-buildkit lock --upgrade-package urllib3 --revision next
    """
    if check + upgrade + bool(upgrade_package) > 1 or (check and revision is not None):
        raise click.UsageError("Give either --check or --upgrade or --upgrade-package; --check takes no --revision.")
    if check:
        return _report_drift(run, api.stale_locks(run.project, run.globs, arch=run.arch), "lock")
    update = api.lock(
        run.project, run.globs, arch=run.arch, upgrade=upgrade, upgrade_packages=upgrade_package, revision=revision
    )
    if run.json:
        output.document({"locked": _moved_json(update), "newer_ray": update.newer_ray, "revisions": update.revisions})
        return True
    for image, names in update.moved.items():
        was_asked = upgrade or upgrade_package
        click.echo(f"Locked {image}" + ("; nothing moved." if was_asked and not names else ":" if names else "."))
        click.echo(_moved_lines(names), nl=False)
    for image, number in update.revisions.items():
        click.echo(f"{image} is at revision {number}.")
    if not (update.moved or update.revisions):
        click.echo("The locks are current.")
    if upgrade_package and revision is None:
        moved = [each for each in run.project.plan.images if update.moved.get(each.id) and each.revision is not None]
        if unrevised := [each.id for each in moved if each.id not in update.revisions]:
            click.echo(f"If that is published, give it a revision: ray-buildkit lock --revision next {unrevised[0]}")
    if upgrade:
        click.echo(f"Newer Ray releases with wheels for every cell: {', '.join(update.newer_ray) or 'none'}.")
    return True


def _report_drift(run: Invocation, stale: list[str], remedy: str) -> bool:
    if run.json:
        output.document({"drift": stale})
    else:
        click.echo("\n".join([*stale, f"Run `ray-buildkit {remedy}`."]) if stale else "All is current.")
    return not stale


@command(selects=True, arch=options.ONLY_IMAGES)
@click.option("--check", is_flag=True, help="Change nothing, and fail if dockerfiles/ is out of date.")
def render(run: Invocation, check: bool) -> bool:
    """Write dockerfiles/ from the matrix and the locks.

    \b
    Example:
      ray-buildkit render --check
    """
    project = run.project
    if check:
        if unlocked := api.stale_locks(project, run.globs, arch=run.arch):
            return _report_drift(run, unlocked, "lock")
        return _report_drift(run, api.stale_files(project, run.globs, arch=run.arch), "render")
    written = api.render(project, run.globs, arch=run.arch)
    if run.json:
        output.document({"written": list(map(str, written))})
    else:
        click.echo(f"Files changed under {project.dockerfiles}: {len(written)}.")
    return True


def _project_json(update: "api.Update") -> dict[str, Any]:
    """An app whose lock no known tool can move has `packages: null`, since we cannot tell what is out of date."""
    found = {}
    for image, own in update.project.items():
        packages = {
            name: {"from": old, "to": new, "command": own.commands.get(name)} for name, (old, new) in own.moved.items()
        }
        if packages or not own.has_tool:
            found[image] = {"lock": own.lock_file, "packages": packages if own.has_tool else None}
    return found


def _show_projects(update: "api.Update", *, were_moved: bool) -> None:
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


def _has_project_moves(update: "api.Update") -> bool:
    return any(own.moved for own in update.project.values())


def _show_update(
    run: Invocation, update: "api.Update", key: str, ending: str, changed_files: Sequence[str] = ()
) -> None:
    if run.json:
        own = {"project": _project_json(update), "project_files": list(changed_files)}
        output.document({key: _moved_json(update), "revisions": update.revisions, "newer_ray": update.newer_ray, **own})
        return
    if changed_files:
        _show_projects(update, were_moved=True)
    for image, names in update.moved.items():
        revision = update.revisions.get(image)
        how = f"revision {revision}" if revision else "no revisions: publish it under a new version, or --overwrite"
        click.echo(f"{image} ({how}):\n{_moved_lines(names)}", nl=False)
    if update.moved:
        click.echo(ending)
    elif not _project_json(update):
        click.echo("Nothing is out of date.")
    if not changed_files:
        _show_projects(update, were_moved=False)
    if update.newer_ray:
        click.echo(f"Newer Ray releases, which only the matrix can ask for: {', '.join(update.newer_ray[-5:])}.")


@command(selects=True, registry=False, arch=options.ONLY_IMAGES)
@click.option("--exit-code", is_flag=True, help="Exit with status 1 if anything is out of date.")
def outdated(run: Invocation, exit_code: bool) -> bool:
    """Show what a patch would move: Python, wheels, Go, the base and system packages.

    Packages that an app's own lock holds back are shown apart, with the command that moves each. No file changes.

    \b
    Example:
      ray-buildkit outdated --exit-code 'ray-2.61.0-*'
    """
    update = api.outdated(run.project, run.globs, arch=run.arch)
    _show_update(run, update, "outdated", "`ray-buildkit patch` moves these.")
    return not (exit_code and (update.moved or _has_project_moves(update)))


@command(selects=True, arch=options.ONLY_IMAGES)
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
    update = api.patch(run.project, run.globs, arch=run.arch, project_locks=project_locks)
    changed = sorted({own.lock_file for own in update.project.values() if own.moved and project_locks})
    ending = f"Run `ray-buildkit release`, and commit {' and '.join(['dockerfiles/', *changed])}."
    _show_update(run, update, "patched", ending, changed)
