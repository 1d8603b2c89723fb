"""Read what the lock of an image with Ray depends on: the matrix's keys, and the files that they name."""

import os
import re
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from buildkit.errors import BadInput
from buildkit.lock import model_pins
from buildkit.lock.inputs import LocalWheel, RayInputs
from buildkit.matrix.plan import tags
from buildkit.matrix.plan.images import RayImage
from buildkit.project import locations, readers, wanted
from buildkit.project.pyproject import PythonProject
from buildkit.project.wanted import Wanted
from buildkit.util import files, tomlfile
from buildkit.util.arch import MACHINE


def wanted_by(root: Path, image: RayImage, app: PythonProject | None = None) -> Wanted:
    """All that is asked for beside Ray, as the inputs of a lock record it."""
    found = wanted.of(root, image.contents)
    for project in (*_folders(found), *([app] if app else [])):
        project.lend(found)
    return found


def _folders(found: Wanted) -> list[PythonProject]:
    return [PythonProject(each.path.resolve()) for each in found.located if each.path and each.path.is_dir()]


def _files_of(project: PythonProject) -> str:
    """Hash what `PythonProject.digest` does not cover: the locks of other tools, and the settings of all."""
    reader, tools = readers.of(project), tomlfile.dig(project.document, "tool", default={})
    lock = tomlfile.read(reader.lock_file, tomlfile.LARGEST_LOCK) if reader.lock_file and not project.locked else {}
    settings = [tools.get("poetry"), tools.get("pdm"), project.uv_settings, project.document.get("build-system")]
    # A folder of wheels decides what is locked, as an index does.
    folders = [Path(index.url) for index in reader.indexes if index.flat and "://" not in index.url]
    wheels = [sorted(path.name for path in folder.glob("*")) for folder in folders if not reader.lock_file]
    return files.hash_value(repr([lock, settings, wheels]))


def _link(link: str | Path, root: Path) -> str:
    if isinstance(link, str):
        return f"url:{locations.key(link)}"
    listed = {path.name: files.hash_file(path) for path in link.glob("*") if path.is_file()}
    return f"path:{os.path.relpath(link, root)}#{files.hash_value(listed)[:16]}"


def ray_inputs(root: Path, image: RayImage, app: PythonProject | None = None) -> RayInputs:
    """Reads the files that the matrix names. An index is known by its name alone, so that it may move."""
    asked = wanted_by(root, image, app)
    inputs: RayInputs = {
        "ray": image.version,
        "python": image.python,
        "architectures": list(image.architectures),
        "base": image.base,
        "extras": list(image.extras),
        "pip": sorted({*asked.named, *(each.stored(root) for each in asked.located)}),
        "resolve_as_of": image.resolve_as_of.isoformat() if image.resolve_as_of else None,
        "wheels": {arch: _wheel(root, image, arch) for arch in image.architectures if image.wheels},
    }
    # A key that says nothing is left out, so that older locks stay current.
    if asked.constraints:
        inputs["constraints"] = sorted(set(asked.constraints))
    if asked.indexes:
        inputs["extra_indexes"] = [[name, *index.packages] for name, index in asked.indexes.items()]
    if asked.links:
        inputs["find_links"] = [_link(link, root) for link in asked.links]
    if asked.prefer_binary:
        inputs["prefer_binary"] = True
    if image.contents.compile:
        inputs["compile"] = sorted(image.contents.compile)
    if projects := (*_folders(asked), *([app] if app else [])):
        inputs["project"] = {os.path.relpath(each.folder, root.resolve()): each.digest() for each in projects}
        inputs["project_files"] = {os.path.relpath(each.folder, root.resolve()): _files_of(each) for each in projects}
    if app and (app.extras or app.groups):
        inputs["project_selection"] = {"extras": list(app.extras), "groups": list(app.groups)}
    if image.contents.models:
        inputs["models"] = model_pins.inputs_of(image.contents.models)
    return inputs


def _wheel(root: Path, image: RayImage, arch: str) -> LocalWheel:
    interpreter = tags.python_tag(image.python).replace("py", "cp")
    found = []
    for entry in (root / name for name in image.wheels):
        if not entry.exists():
            raise BadInput(f"{entry}, listed under ray.wheels, does not exist.", "Correct the path.")
        for path in sorted(entry.glob("ray-*.whl")) if entry.is_dir() else [entry]:
            try:
                name, version, _, offered = parse_wheel_filename(path.name)
            except InvalidWheelFilename:
                raise BadInput(f"{path} is not named as a wheel.", "Keep the name that it was built with.") from None
            fits = (t.interpreter == interpreter and t.platform.endswith(MACHINE[arch]) for t in offered)
            if name == "ray" and any(fits) and re.fullmatch(r"[\w.+-]+", path.name, re.ASCII):
                found.append((path, version))
    if len(found) != 1:
        raise BadInput(
            f"{image.id}-{arch}: ray.wheels holds {len(found)} Ray wheels for {interpreter} on {MACHINE[arch]}.",
            "Give exactly one, or exclude that cell.",
        )
    path, version = found[0]
    return {"path": path.relative_to(root).as_posix(), "version": str(version), "sha256": files.hash_file(path)}
