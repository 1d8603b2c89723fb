"""An entry under `apps`, with what it leaves to its project and to the matrix filled in."""

import os
from dataclasses import dataclass, replace

from packaging.utils import InvalidName, canonicalize_name

from buildkit.errors import BadInput, suggest
from buildkit.matrix import MatrixFile, values
from buildkit.matrix.model import App, Contents, Flavor
from buildkit.matrix.plan import architectures_of, tags
from buildkit.matrix.plan.images import RayImage
from buildkit.project import dependency_groups, readers
from buildkit.project.pyproject import PythonProject
from buildkit.project.readers.protocol import Reader
from buildkit.recipes.app import defaults
from buildkit.recipes.app.application import application_of
from buildkit.recipes.app.image import AppImage
from buildkit.recipes.ray.cells import merged
from buildkit.recipes.versioned import tagging
from buildkit.registry.reference import PATH
from buildkit.util import versions
from buildkit.util.arch import marker_environment

WORKDIR = "/home/ray/app"


@dataclass(frozen=True)
class _Entry:
    file: MatrixFile
    name: str
    app: App
    reader: Reader

    def error(self, key: str, cause: str, remedy: str) -> BadInput:
        return self.file.error(("apps", self.name, key), f"apps.{self.name}: {cause}", remedy)

    def version(self) -> str:
        try:
            return self.app.version or values.tag(self.reader.version.replace("+", "-"))
        except ValueError:
            cause = "its project states no version that can be a tag"
            raise self.error("version", cause, "Give the app a 'version'.") from None

    def python(self) -> str:
        ray, stated = self.file.matrix.ray, self.reader.requires_python
        asked = self.app.python or defaults.pinned_python(self.reader.project)
        usual = [ray.default_python or ray.python[0], *ray.python] if ray else []
        try:
            allowed = list(filter(self.reader.allows_python, [asked] if asked else [*usual, *defaults.PYTHONS]))
        except ValueError:
            raise self.error("project", f"requires-python {stated!r} cannot be read", "Write it like >=3.11.") from None
        if not allowed:
            cause = f"its project requires Python {stated}" + (f", not {asked}" if asked else "")
            raise self.error("python", cause, "Give the app a 'python' that the project allows.")
        return allowed[0]

    def ray(self, python: str, arch: str) -> str:
        environment = marker_environment(arch, python)
        locked = defaults.locked_rays(self.reader, environment)
        # With another tool's lock, `lock` reports this conflict: earlier releases accepted such a matrix.
        if self.app.ray and locked and self.reader.project.locked and versions.release_of(self.app.ray) not in locked:
            cause = f"it asks for Ray {self.app.ray}, but {self.reader.lock_file} has {locked[0]}"
            raise self.error("ray", cause, "Remove 'ray', or move the project's lock to that version.")
        allowed = defaults.bounds_of(defaults.only_ray(self.reader.requirements), environment)
        if own := self.app.ray or next(iter(locked), None) or defaults.pin_in(allowed):
            try:
                return versions.normalize_ray(own)
            except ValueError:
                raise self.error("ray", f"its project asks for Ray {own}", "Ask for a released version.") from None
        listed = self.file.matrix.ray.versions if self.file.matrix.ray else ()
        usable = [
            version for version in listed if versions.is_nightly(version) or versions.release_of(version) in allowed
        ]
        if not usable:
            cause = f"the matrix has no Ray that meets ray{allowed}" if listed else "nothing says which Ray it runs on"
            remedy = "Give the app a 'ray', or pin Ray in the project."
            for key, name in dependency_groups.holders_of_ray(self.reader)[:1]:
                remedy += f" To install the part of the project that asks for Ray, add:  {key}: [{name}]"
            raise self.error("ray", cause, remedy)
        return next((version for version, alias in tags.aliases(usable).items() if alias == "latest"), usable[0])

    def flavor(self) -> tuple[str, Flavor]:
        flavors = self.file.matrix.ray.flavors if self.file.matrix.ray else {self.app.flavor or "cpu": Flavor()}
        name = self.app.flavor or ("cpu" if "cpu" in flavors else next(iter(flavors)))
        if name not in flavors:
            raise self.error("flavor", f"'{name}' is not a flavor", suggest(name, flavors))
        return name, flavors[name]


def _reader(file: MatrixFile, name: str, app: App) -> Reader:
    """Read the project, and refuse a folder that holds none."""

    def error(key: str, cause: str, remedy: str) -> BadInput:
        return file.error(("apps", name, key), f"apps.{name}: {cause}", remedy)

    root = file.path.absolute().parent
    project = PythonProject(
        (root / app.project).resolve(),
        extras=tuple(sorted(set(map(canonicalize_name, app.project_extras)))),
        groups=tuple(sorted(set(map(canonicalize_name, app.project_groups)))),
        requirement_files=tuple(root / path for path in app.requirements),
    )
    if not project.folder.is_dir():
        raise error("project", f"{project.folder} is not a folder", "Correct 'project'. It is relative to the matrix.")
    reader = readers.of(project)
    if "project" in project.document and not project.name:
        raise error("project", f"{project.folder} has no valid name under [project]", "Give the project one.")
    if members := project.setting("workspace", "members", default=[]) if "project" not in project.document else []:
        cause = f"{project.folder} is the root of a workspace, and not a project"
        raise error("project", cause, f"Name one of its members in 'project': {', '.join(map(str, members))}.")
    for key, cause, remedy in dependency_groups.unknown_names(reader):
        raise error(key, cause, remedy)
    if reader.needs_requirements and not app.requirements and (project.folder / "requirements.txt").is_file():
        project = replace(project, requirement_files=(project.folder / "requirements.txt",))
    try:
        given_name: str = canonicalize_name(reader.name, validate=True)
    except InvalidName:
        given_name = canonicalize_name(name).strip("-")
    return readers.of(replace(project, given_name=given_name))


def _implied(file: MatrixFile, app: App, reader: Reader) -> Contents:
    """What the project adds to the keys of its entry."""
    extras = [extra for each in defaults.only_ray(reader.requirements) for extra in sorted(each.extras)]
    found = reader.project.requirement_files if not app.requirements else ()
    return Contents.model_construct(
        extras=(*extras, *(["serve"] if app.serve else [])),
        workdir=WORKDIR,
        requirements=tuple(os.path.relpath(path, file.path.absolute().parent.resolve()) for path in found),
    )


def app_image(file: MatrixFile, name: str, app: App) -> AppImage:
    """Reads the project's files."""
    matrix, reader = file.matrix, _reader(file, name, app)
    entry, project = _Entry(file, name, app, reader), reader.project
    if not PATH.fullmatch(app.repository or name):
        raise entry.error("repository", "its name is no repository's", "Give the app a 'repository'.")

    architectures = architectures_of(app.architectures or matrix.architectures)
    python, (flavor_name, flavor) = entry.python(), entry.flavor()
    ray, version = entry.ray(python, architectures[0]), entry.version()
    implied = _implied(file, app, reader)
    contents = merged(implied, matrix.ray or Contents.model_construct(extras=("default",)), flavor, app)
    # A budget for Ray's own images says nothing of an application's.
    contents = contents.model_copy(update={"size_budget_mb": app.size_budget_mb})

    plain, aarch64, revision = tagging(file, f"app-{name}", version, architectures, file.tags)
    below = RayImage(
        id=f"app-{name}",
        repository=f"{matrix.registry}/{app.repository or name}",
        version=ray,
        base=app.base or flavor.base or matrix.base,
        architectures=architectures,
        tags=(),
        aarch64_tags=(),
        contents=contents,
        python=python,
        flavor=flavor_name,
        extras=tuple(sorted(set(contents.extras))),
        java=bool(matrix.ray and matrix.ray.java),
        wheels=matrix.ray.wheels.get(ray, ()) if matrix.ray else (),
        resolve_as_of=matrix.ray.resolve_as_of if matrix.ray else None,
    )
    application = application_of(file, name, app, project.folder, sorted({each.name for each in reader.requirements}))
    return AppImage(
        id=below.id,
        repository=below.repository,
        version=version,
        base=below.base,
        architectures=architectures,
        tags=plain,
        aarch64_tags=aarch64,
        revision=revision,
        contents=contents,
        name=name,
        folder=project.folder,
        below=below,
        selection=project,
        root=file.path.absolute().parent,
        application=application,
        serve=application.import_path,
        serve_request=app.serve_request,
    )
