"""An entry under `apps`, with what it leaves to its project and to the matrix filled in."""

import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import InvalidName, canonicalize_name

from buildkit.errors import BadInput, suggest
from buildkit.kuberay import serve_config
from buildkit.matrix import MatrixFile, values
from buildkit.matrix.model import App, Contents, Flavor
from buildkit.matrix.plan import architectures_of, tags
from buildkit.matrix.plan.application import Application
from buildkit.matrix.plan.images import RayImage
from buildkit.matrix.plan.ray_images import merged
from buildkit.matrix.values import is_serve_config
from buildkit.project import dependency_groups, ray_and_python, readers, uv_run
from buildkit.project.pyproject import PythonProject
from buildkit.project.readers import environments
from buildkit.project.readers.protocol import Reader
from buildkit.registry.reference import PATH
from buildkit.util import versions, yamlfile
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
        ray, stated = self.file.matrix.ray, self.reader.python_demands
        asked = self.app.python or ray_and_python.pinned_python(self.reader.project)
        usual = [ray.default_python or ray.python[0], *ray.python] if ray else []
        try:
            allowed = list(filter(self.reader.allows_python, [asked] if asked else [*usual, *ray_and_python.PYTHONS]))
        except ValueError:
            raise self.error("project", f"requires-python {stated!r} cannot be read", "Write it like >=3.11.") from None
        if not allowed:
            cause = f"its project requires Python {stated}" + (f", not {asked}" if asked else "")
            raise self.error("python", cause, "Give the app a 'python' that the project allows.")
        return allowed[0]

    def ray(self, python: str, arch: str) -> str:
        environment = marker_environment(arch, python)
        locked = ray_and_python.locked_rays(self.reader, environment)
        # With another tool's lock, `lock` reports this conflict: earlier releases accepted such a matrix.
        if self.app.ray and locked and self.reader.project.locked and versions.release_of(self.app.ray) not in locked:
            cause = f"it asks for Ray {self.app.ray}, but {self.reader.lock_file} has {locked[0]}"
            raise self.error("ray", cause, "Remove 'ray', or move the project's lock to that version.")
        allowed = ray_and_python.bounds_of(ray_and_python.only_ray(self.reader.requirements), environment)
        if own := self.app.ray or next(iter(locked), None) or ray_and_python.pin_in(allowed):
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


class _NoChoice(BadInput):
    """The key `environment` names none of the project's, or it is needed and missing."""


def _environment(root: Path, named: str | None, reader: Reader) -> str:
    """Return the app's conda environment, as `environments` names it. It is empty if the app takes none."""
    folder = reader.project.folder

    def choices(names: Iterable[str]) -> str:
        keys = (environments.as_key(root, folder, name) for name in names)
        return f"Set 'environment' to one of: {', '.join([*keys, environments.NONE])}."

    if named == environments.NONE:
        return ""
    if named and environments.is_file_name(named) and (root / named).is_file():
        return os.path.relpath((root / named).resolve(), folder)
    if named and (environments.is_file_name(named) or named not in environments.all_in(folder)):
        raise _NoChoice(f"its project has no environment '{named}'", choices(environments.all_in(folder)))
    found = [named] if named else environments.candidates(folder)
    if reader.lock_file and not named:
        found = [name for name in found if environments.adds_to_a_lock(folder, name)]
        if found:
            cause = f"its project has a {reader.lock_file.name}, and also conda packages that are not in it"
            raise _NoChoice(cause, choices(found))
    if len(found) > 1:
        raise _NoChoice("its project has several conda environments", choices(found))
    return found[0] if found else ""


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
    try:
        project = replace(project, environment=_environment(root, app.environment, readers.of(project)))
    except _NoChoice as problem:
        raise error("environment", problem.cause, problem.remedy) from None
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


def _serve_config(file: MatrixFile, name: str, path: Path) -> str:
    if not path.is_file():
        cause = f"apps.{name}: the Serve config {path} does not exist"
        raise file.error(("apps", name, "serve"), cause, "Give its path relative to the matrix file.")
    text = yamlfile.read_text(path)
    serve_config.parse(text, str(path))
    return text


def _application(file: MatrixFile, name: str, app: App, folder: Path, dependencies: Iterable[str] = ()) -> Application:
    """`folder` is the project's. The paths in the entry are relative to the matrix."""
    root = file.path.absolute().parent
    config = app.serve if app.serve and is_serve_config(app.serve) else None
    if app.test.requests and not (app.serve or app.deploy):
        cause = f"apps.{name}: it has 'test.requests', but no Serve application to send them to"
        raise file.error(("apps", name, "test", "requests"), cause, "Name a Serve config or an import path in 'serve'.")
    return Application(
        name,
        folder,
        import_path=None if config else app.serve,
        serve_config=_serve_config(file, name, root / config) if config else None,
        requests=app.requests,
        jobs=app.jobs,
        deploy=app.deploy_entries(root),
        dependencies=tuple(dependencies),
        todo=app.todo,
        declines_conda=app.environment == environments.NONE,
    )


def _labels(app: App, application: Application) -> dict[str, str]:
    """They let `smoke --image` and `e2e --image` test the image without its matrix."""
    labels = {"org.opencontainers.image.title": application.name, "io.ray-buildkit.app": application.name}
    if application.import_path:
        labels["io.ray-buildkit.serve"] = application.import_path
        if app.serve_request:
            labels["io.ray-buildkit.serve.request"] = app.serve_request.model_dump_json()
    return labels


def _spellings(file: MatrixFile, image_id: str, version: str) -> tuple[str, ...]:
    """The app's version and `latest`, or else the tags that --tag gives."""
    for tag in file.tags:
        if tags.names_revision(tag, version):
            raise BadInput(
                f"--tag {tag} is the tag of a revision of {image_id}, which only its lock can give.",
                f"Leave out --tag, and set the revision with `ray-buildkit lock --revision N {image_id}`.",
            )
    return file.tags or (version, *tags.aliases([version]).values())


def _implied(file: MatrixFile, app: App, reader: Reader, application: Application) -> Contents:
    """What the project adds to the keys of its entry."""
    extras = [extra for each in ray_and_python.only_ray(reader.requirements) for extra in sorted(each.extras)]
    found = reader.project.requirement_files if not app.requirements else ()
    return Contents.model_construct(
        extras=(*extras, *(["serve"] if app.serve else [])),
        workdir=WORKDIR,
        labels=_labels(app, application),
        requirements=tuple(os.path.relpath(path, file.path.absolute().parent.resolve()) for path in found),
    )


def _for_uv_run(contents: Contents, application: Application) -> Contents:
    """An app that calls `uv run`, or that asks for uv, gets uv and the launcher that goes before it."""
    commands = [shlex.join(contents.command), *contents.command, *(check.command for check in contents.checks)]
    commands += [each for job in application.jobs.values() for each in (job.entrypoint, job.test)]
    commands += re.findall(r"py_executable.*", application.serve_config or "")
    asks_for_uv = "uv" in application.dependencies or any(re.match(r"uv(?![\w.-])", each) for each in contents.pip)
    if asks_for_uv or any(map(uv_run.is_used_by, filter(None, commands))):
        return Contents.model_construct(pip=("uv",), path=(uv_run.FOLDER,))
    return Contents.model_construct()


def app_image(file: MatrixFile, name: str, app: App) -> RayImage:
    """Reads the project's files."""
    matrix, reader = file.matrix, _reader(file, name, app)
    entry, project = _Entry(file, name, app, reader), reader.project
    if not PATH.fullmatch(app.repository or name):
        raise entry.error("repository", "its name is no repository's", "Give the app a 'repository'.")

    architectures = architectures_of(app.architectures or matrix.architectures)
    python, (flavor_name, flavor) = entry.python(), entry.flavor()
    ray, version = entry.ray(python, architectures[0]), entry.version()
    application = _application(file, name, app, project.folder, sorted({each.name for each in reader.requirements}))
    implied = _implied(file, app, reader, application)
    contents = merged(implied, matrix.ray or Contents.model_construct(extras=("default",)), flavor, app)
    contents = merged(contents, _for_uv_run(contents, application))
    # A budget for Ray's own images says nothing of an application's.
    contents = contents.model_copy(update={"size_budget_mb": app.size_budget_mb})

    spellings = _spellings(file, f"app-{name}", version)
    plain, aarch64 = tags.split(spellings, architectures)
    return RayImage(
        id=f"app-{name}",
        kind="app",
        repository=f"{matrix.registry}/{app.repository or name}",
        version=version,
        ray_version=ray,
        base=app.base or flavor.base or matrix.base,
        architectures=architectures,
        tags=plain,
        aarch64_tags=aarch64,
        revision=0 if version in spellings else None,  # it belongs to the version, and not to a commit's tag
        contents=contents,
        python=python,
        flavor=flavor_name,
        extras=tuple(sorted(set(contents.extras))),
        java=bool(matrix.ray and matrix.ray.java),
        wheels=matrix.ray.wheels.get(ray, ()) if matrix.ray else (),
        resolve_as_of=matrix.ray.resolve_as_of if matrix.ray else None,
        selection=project,
        root=file.path.absolute().parent,
        application=application,
    )
