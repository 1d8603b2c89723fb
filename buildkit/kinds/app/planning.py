"""An entry under `apps`, with what it leaves to its project and to the matrix filled in."""

import re
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from buildkit.errors import BadInput, suggest
from buildkit.kinds.app.application import application_of
from buildkit.kinds.app.image import AppImage
from buildkit.kinds.ray.cells import merged
from buildkit.kinds.versioned import tagging
from buildkit.lock.python.pyproject import PythonProject
from buildkit.matrix import MatrixFile, values
from buildkit.matrix.model import App, Contents, Flavor
from buildkit.oci.reference import PATH
from buildkit.plan import architectures_of, tags
from buildkit.plan.images import RayImage
from buildkit.util import versions, yamlfile
from buildkit.util.arch import marker_environment

WORKDIR = "/home/ray/app"
_PYTHONS = ("3.12", "3.13", "3.11", "3.14", "3.10", "3.9")
"""For a project that allows several and a matrix that names none: those that Ray supports best come first."""


@dataclass(frozen=True)
class _Entry:
    file: MatrixFile
    name: str
    app: App
    project: PythonProject

    def error(self, key: str, cause: str, remedy: str) -> BadInput:
        return self.file.error(("apps", self.name, key), f"apps.{self.name}: {cause}", remedy)

    def version(self) -> str:
        try:
            return self.app.version or values.tag(self.project.field("version").replace("+", "-"))
        except ValueError:
            cause = "its pyproject.toml states no version that can be a tag"
            raise self.error("version", cause, "Give the app a 'version'.") from None

    def python(self) -> str:
        ray, stated = self.file.matrix.ray, self.project.field("requires-python")
        try:
            allowed = SpecifierSet(stated)
        except InvalidSpecifier:
            raise self.error("project", f"requires-python {stated!r} cannot be read", "Write it like >=3.11.") from None
        asked = self.app.python or pinned_python(self.project)
        usual = [ray.default_python or ray.python[0], *ray.python] if ray else []
        for python in [asked] if asked else [*usual, *_PYTHONS]:
            if any(each in allowed for each in (python, f"{python}.99")):
                return python
        cause = f"its project requires Python {stated}" + (f", not {asked}" if asked else "")
        raise self.error("python", cause, "Give the app a 'python' that the project allows.")

    def ray(self, python: str, arch: str) -> str:
        locked = self.project.locked_version("ray", marker_environment(arch, python))
        if self.app.ray and locked and versions.release_of(self.app.ray) != locked:
            cause = f"it asks for Ray {self.app.ray}, but {self.project.uv_lock} has {locked}"
            raise self.error("ray", cause, "Remove 'ray', or move the project's lock to that version.")
        allowed = SpecifierSet(",".join(str(each.specifier) for each in ray_requirements(self.project)))
        exact = [each.version for each in allowed if each.operator == "==" and "*" not in each.version]
        if own := self.app.ray or locked or next(iter(exact), None):
            return versions.normalize_ray(own)
        listed = self.file.matrix.ray.versions if self.file.matrix.ray else ()
        usable = [
            version for version in listed if versions.is_nightly(version) or versions.release_of(version) in allowed
        ]
        if not usable:
            cause = f"the matrix has no Ray that meets ray{allowed}" if listed else "nothing says which Ray it runs on"
            raise self.error("ray", cause, "Give the app a 'ray', or give the project a uv.lock that has Ray.")
        return next((version for version, alias in tags.aliases(usable).items() if alias == "latest"), usable[0])

    def flavor(self) -> tuple[str, Flavor]:
        flavors = self.file.matrix.ray.flavors if self.file.matrix.ray else {"cpu": Flavor()}
        name = self.app.flavor or ("cpu" if "cpu" in flavors else next(iter(flavors)))
        if name not in flavors:
            raise self.error("flavor", f"'{name}' is not a flavor", suggest(name, flavors))
        return name, flavors[name]


def ray_requirements(project: PythonProject) -> list[Requirement]:
    """What the project itself asks of Ray."""
    return [each for each in project.dependencies if canonicalize_name(each.name) == "ray"]


def pinned_python(project: PythonProject) -> str | None:
    """The minor version in the project's .python-version. The patch is the lock's to choose."""
    for path in (folder / ".python-version" for folder in (project.folder, project.workspace.folder)):
        if path.is_file() and (found := re.search(r"^[^#\n]*?\b(3\.\d+)", yamlfile.read_text(path), re.M)):
            return found[1]
    return None


def app_image(file: MatrixFile, name: str, app: App) -> AppImage:
    """Reads the project's files."""
    matrix, project = file.matrix, PythonProject((file.path.parent / app.project).resolve())
    entry = _Entry(file, name, app, project)
    if not project.name:
        lacks = "no valid name under [project]" if project.document else "no pyproject.toml"
        raise entry.error("project", f"{project.folder} has {lacks}", "Correct 'project', or run `uv init` there.")
    if not PATH.fullmatch(app.repository or name):
        raise entry.error("repository", "its name is no repository's", "Give the app a 'repository'.")

    architectures = architectures_of(app.architectures or matrix.architectures)
    python, (flavor_name, flavor) = entry.python(), entry.flavor()
    ray, version = entry.ray(python, architectures[0]), entry.version()
    extras = [
        *(extra for each in ray_requirements(project) for extra in each.extras),
        *(["serve"] if app.serve else []),
    ]
    implied = Contents.model_construct(extras=tuple(extras), workdir=WORKDIR)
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
    application = application_of(file, name, app, project.folder)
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
        application=application,
        serve=application.import_path,
        serve_request=app.serve_request,
    )
