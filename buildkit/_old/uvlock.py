"""How an earlier release read a uv.lock. `lock.python.readers` does that now."""

import tempfile
from dataclasses import replace
from pathlib import Path

from buildkit.errors import BadInput
from buildkit.lock.python import uv
from buildkit.lock.python.locations import Location
from buildkit.lock.python.pyproject import PythonProject
from buildkit.lock.python.readers.tools import Tools
from buildkit.lock.python.readers.uv import UvReader
from buildkit.lock.python.sources import source_of
from buildkit.lock.python.uv import Choice
from buildkit.lock.python.wanted import Wanted
from buildkit.lock.python.wheels import Solution


def locked_name(project: PythonProject, folder: Path) -> str:
    """The name that a uv.lock gives the package in a folder."""
    for package in project.locked:
        place = package["source"].get("editable") or package["source"].get("directory")
        if place and (project.workspace.folder / place).resolve() == folder.resolve():
            return str(package["name"])
    raise BadInput(f"{project.uv_lock} does not name {folder}.", "Run `uv lock`.")


def lend_locked(project: PythonProject, wanted: Wanted, mirror: str | None) -> None:
    """Add the index that a uv.lock has each package from."""
    for entry in UvReader(project).entries:
        for source in (source_of(wanted, url, mirror) for url in entry.indexes):
            if not source.flat:
                wanted.fixed[entry.name] = source.name


def add_to(wanted: Wanted, project: PythonProject, interpreter: str) -> list[Location]:
    """Add the project's locked packages, without its dependency groups. Return the folders that it depends on."""
    UvReader(project).require_current(Tools(interpreter))
    command = ["export", "--frozen", "--no-default-groups", "--no-emit-project", f"--package={project.name}"]
    with tempfile.TemporaryDirectory() as scratch:
        options = ["--no-hashes", "--no-annotate", "--no-header", f"--python={interpreter}", f"--cache-dir={scratch}"]
        done = uv.run([*command, *options], project.workspace.folder, {})
    if done.code != 0:
        raise BadInput(f"{project.uv_lock} cannot be read: {done.stderr.strip()}", "Run `uv lock`.")
    exported = Wanted()
    for line in done.stdout.splitlines():
        try:
            exported.add(line.removeprefix("-e "), project.workspace.folder)
        except ValueError as error:
            raise BadInput(f"{project.uv_lock}: {error}") from None
    folders = [each for each in exported.located if each.path and each.path.is_dir()]
    wanted.named += exported.named
    wanted.located += [each for each in exported.located if each not in folders]
    wanted.overrides += project.workspace.setting("override-dependencies", default=[])
    return folders


def require_same_files(project: PythonProject, solution: Solution) -> Solution:
    """The solution with just the files that the uv.lock knows, where it knows any."""
    known: dict[tuple[str, str], set[str]] = {}
    for package in project.locked:
        listed = (*package.get("wheels", ()), package.get("sdist", {}))
        hashes = {file["hash"].removeprefix("sha256:") for file in listed if file.get("hash", "").startswith("sha256:")}
        known.setdefault((package["name"], package.get("version", "")), set()).update(hashes)

    def narrowed(name: str, choice: Choice) -> Choice:
        hashes = known.get((name, choice.version))
        if not hashes or not choice.hashes:
            return choice
        if hashes.isdisjoint(choice.hashes):
            raise BadInput(
                f"the index has other files of {name} {choice.version} than {project.uv_lock} names.",
                f"Check where it comes from. If the index is right, run `uv lock --upgrade-package {name}`.",
            )
        return replace(choice, hashes=sorted(hashes.intersection(choice.hashes)))

    return {arch: {name: narrowed(name, choice) for name, choice in own.items()} for arch, own in solution.items()}
