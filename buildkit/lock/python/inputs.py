"""Read what the lock of an image with Ray depends on: the matrix's keys, and the files that they name."""

import json
import os
import re
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from buildkit.errors import BadInput
from buildkit.lock import models
from buildkit.lock.inputs import LocalWheel, RayInputs
from buildkit.lock.python import backend
from buildkit.matrix.plan import tags, toolsets
from buildkit.matrix.plan.images import RayImage
from buildkit.project import locations, readers
from buildkit.project.pyproject import PythonProject
from buildkit.util import files, textfile
from buildkit.util.arch import MACHINE
from buildkit.util.settings import Mirrors
from buildkit.util.tomlfile import dig
from buildkit.util.uv_config import indexes_in


def _hash_of(project: PythonProject) -> str:
    """Changes when the project's dependencies may have, and not with an edit of its code or of the machine."""
    reader = readers.of(project)
    # A folder of wheels decides what is locked, as an index does.
    own = (index for index in indexes_in(project.uv_settings, project.uv_config.own[0]) if not reader.lock_file)
    folders = [Path(index.url) for index in own if index.flat and "://" not in index.url]
    stated = {
        "lock": reader.stated,
        "settings": project.uv_settings,
        "wheels": [sorted(path.name for path in folder.glob("*")) for folder in folders],
        "family": [_declared(each, is_locked=bool(project.locked)) for each in project.family],
    }
    return files.hash_value(json.loads(json.dumps(stated, default=str)))  # TOML has dates, and JSON has none


def _declared(project: PythonProject, *, is_locked: bool) -> dict[str, object]:
    """What one project's files say of its dependencies. A uv.lock also holds the version of each project."""
    keys = ["name", "dependencies", "optional-dependencies", "requires-python", "dynamic"]
    keys += ["version"] if is_locked else []
    named = [project.folder / name for name in ("setup.py", "setup.cfg", "pyproject.toml")]
    read_by_backend = [*named, *project.folder.glob("requirements*.txt")] if project.has_dynamic_dependencies else []
    return {
        "project": {key: dig(project.document, "project", default={}).get(key) for key in keys},
        "tables": {key: project.document.get(key) for key in ("dependency-groups", "build-system")},
        "tools": {name: dig(project.document, "tool", name, default={}) for name in ("uv", "poetry", "pdm")},
        "is_package": project.is_package,
        "files": {path.name: textfile.read(path, or_utf16=True) for path in read_by_backend if path.is_file()},
    }


def _hash_report(report: backend.Report, root: Path) -> str:
    """It depends neither on a login nor on where the checkout is."""

    def portable(url: re.Match[str]) -> str:
        parts = urlsplit(url[0])
        is_local = parts.scheme == "file"
        return os.path.relpath(url2pathname(parts.path), root.resolve()) if is_local else locations.key(url[0])

    requires = sorted(re.sub(r"[\w+]+://\S+", portable, line) for line in report.requires)
    return files.hash_value([report.name, requires, report.extras, report.requires_python])


def _link(link: str | Path, root: Path) -> str:
    if isinstance(link, str):
        return f"url:{locations.key(link)}"
    listed = {path.name: files.hash_file(path) for path in link.glob("*") if path.is_file()}
    return f"path:{os.path.relpath(link, root)}#{files.hash_value(listed)[:16]}"


def ray_inputs(root: Path, image: RayImage, mirrors: Mirrors) -> RayInputs:
    """Reads the files that the matrix names. An index is known by its name alone, so that it may move.

    The machine's own settings are no input, since one lock serves every machine.
    """
    if image.application and (todo := image.application.todo):
        raise BadInput(
            "\n  ".join([f"{image.id} is not ready, since 'todo' in the matrix still has this:", *todo]),
            "For each entry, add what the image needs to the app's keys, and then delete the entry. "
            "docs/apps.md has the key for each instruction of a Dockerfile.",
        )
    app = image.project
    asked = readers.wanted_by(root, image.contents, app)
    inputs: RayInputs = {
        "ray": image.ray_version,
        "python": image.python,
        "architectures": list(image.architectures),
        "base": image.base,
        "extras": list(image.extras),
        "pip": sorted({*asked.named, *(each.stored(root) for each in asked.located)}),
        "resolve_as_of": image.resolve_as_of.isoformat() if image.resolve_as_of else None,
        "wheels": {arch: _wheel(root, image, arch) for arch in image.architectures if image.wheels},
    }
    if asked.constraints:
        inputs["constraints"] = sorted(set(asked.constraints))
    if asked.indexes:
        inputs["extra_indexes"] = [[name, *index.packages] for name, index in asked.indexes.items()]
    if asked.links:
        inputs["find_links"] = [_link(link, root) for link in asked.links]
    for listed in asked.hashes:
        inputs.setdefault("hashes", {}).setdefault(listed.name, []).append(files.hash_value(sorted(listed.sha256))[:16])
    if asked.prefer_binary:
        inputs["prefer_binary"] = True
    if image.contents.compile:
        inputs["compile"] = sorted(image.contents.compile)
    folders = [PythonProject(each.path.resolve()) for each in asked.located if each.path and each.path.is_dir()]
    if projects := (*folders, *([app] if app else [])):
        inputs["project"] = {os.path.relpath(each.folder, root.resolve()): _hash_of(each) for each in projects}
        for folder, report in backend.reports(projects, image.python, mirrors.variables).items():
            inputs.setdefault("dependencies", {})[os.path.relpath(folder, root.resolve())] = _hash_report(report, root)
    if app and (app.extras or app.groups):
        inputs["project_selection"] = {"extras": list(app.extras), "groups": list(app.groups)}
    if image.uses_conda:
        inputs["conda"] = _conda(image)
    for toolset in toolsets.of(image.contents):
        equipped = ray_inputs(root, toolsets.with_tools(image, [toolset]), mirrors)
        inputs.setdefault("tools", {})[toolset.name] = files.hash_value(equipped)[:16]
    if image.contents.models:
        inputs["models"] = models.inputs_of(image.contents.models)
    return inputs


def _conda(image: RayImage) -> dict[str, str | list[str]]:
    """The flavor's name may say which CUDA it is for."""
    found: dict[str, str | list[str]] = {"packages": sorted(image.contents.conda), "flavor": image.flavor}
    if environment := image.conda_environment:
        specs = [sorted(environment.specs.get(arch, ["none"])) for arch in image.architectures]
        records = (each for arch in image.architectures for each in (environment.locked or {}).get(arch, ()))
        locked = sorted([each.file_name, each.sha256 or each.md5] for each in records)
        channels = [locations.key(channel) for channel in environment.channels]
        found["project"] = files.hash_value([specs, locked, channels, dict(environment.system)])
    return found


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
