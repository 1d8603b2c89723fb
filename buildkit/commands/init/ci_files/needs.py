"""What a project needs of CI. The templates leave out whatever is not asked for here."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

from buildkit.kuberay import deploy_entries
from buildkit.lock.python.sources import all_wanted
from buildkit.matrix import MatrixFile
from buildkit.matrix.model import FromEnv
from buildkit.matrix.plan import Plan, architectures_of
from buildkit.matrix.plan.images import Image
from buildkit.project import locations, readers
from buildkit.project.pyproject import PythonProject
from buildkit.project.readers.environments import pixi
from buildkit.util import logins


@dataclass(frozen=True)
class CiNeeds:
    """Paths are relative to the top of the repository."""

    apps: bool
    has_operator: bool
    has_other_images: bool
    """Whether there are images that are not apps, and so get no commit's tag."""
    has_several_images: bool
    architectures: tuple[str, ...]
    app_architectures: tuple[str, ...]
    secrets: tuple[str, ...]
    """The variables that a build or a test may read."""
    deploy: bool
    """Whether an app has files for `pin` to change."""
    deploy_only: tuple[str, ...]
    """Patterns of those files. A push that changes nothing else publishes nothing."""
    locks: tuple[str, ...]
    """Patterns of the files that the weekly patch may change."""
    scan: bool
    """Whether the matrix has a `scan` section."""
    kustomize: bool
    helm: bool
    submodules: bool
    lfs: bool

    @property
    def offers_qemu(self) -> bool:
        return "arm64" in self.architectures


def _secrets(file: MatrixFile, image: Image) -> Iterator[str]:
    if image.ray is None:
        return
    wanted = all_wanted(file.path.parent.resolve(), image.ray, image.ray.project, None)
    named = {name: index for name, index in wanted.indexes.items() if locations.key(index.url) not in wanted.of_machine}
    # PyTorch's indexes, which are public, are under /whl. Any other may want a login.
    private = [name for name, index in named.items() if not urlsplit(index.url).path.startswith("/whl")]
    for name in [*private, "default"] if file.matrix.indexes.python else private:
        yield from (logins.variable(name, what) for what in ("USERNAME", "PASSWORD"))
    for model in image.contents.models.values():
        yield from Template(model.url).get_identifiers() if model.url else ["HF_TOKEN"]
    yield from (value.from_env for value in image.contents.test.env.values() if isinstance(value, FromEnv))


def _lock_file(project: PythonProject) -> Path:
    """A project that has no lock yet most likely gets uv's, unless it is one of pixi."""
    is_of_pixi = project.environment and pixi.manifest_in(project.folder)
    return readers.of(project).lock_file or (project.folder / "pixi.lock" if is_of_pixi else project.uv_lock)


def _relative(path: Path, top: Path) -> str:
    return Path(os.path.relpath(path, top)).as_posix()


def _inside(paths: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(path for path in paths if not path.startswith("../")))


def of(file: MatrixFile, plan: Plan, top: Path) -> CiNeeds:
    """Read the matrix and its projects. `top` is the top of the repository."""
    root, matrix = file.path.parent.resolve(), file.matrix
    projects = {image.id: project for image in plan.images if image.ray and (project := image.ray.project)}
    apps = [image for image in plan.images if image.id in projects]
    entries = [entry for app in matrix.apps.values() for entry in app.deploy_entries(root)]
    named = [[each.folder, *each.values] if isinstance(each, deploy_entries.Chart) else [each] for each in entries]
    deploy = [path.resolve() for paths in named for path in paths]
    tools = deploy_entries.tools_of(entries)
    code = [root, *(project.folder for project in projects.values())]
    deploy_only = [path for path in deploy if not any(folder.is_relative_to(path) for folder in code)]
    own_locks = [_relative(_lock_file(project), top) for project in projects.values()]
    attributes = top / ".gitattributes"
    return CiNeeds(
        apps=bool(apps),
        has_operator=matrix.operator is not None,
        has_other_images=len(apps) < len(plan.images),
        has_several_images=len(plan.images) > 1,
        architectures=architectures_of({arch for image in plan.images for arch in image.architectures}),
        app_architectures=architectures_of({arch for image in apps for arch in image.architectures}),
        secrets=tuple(sorted({name for image in plan.images for name in _secrets(file, image)})),
        deploy=bool(deploy),
        deploy_only=_inside([_relative(path / "**" if path.is_dir() else path, top) for path in deploy_only]),
        locks=_inside([_relative(root / "dockerfiles/*", top), *own_locks]),
        scan="scan" in matrix.model_fields_set,
        kustomize="kustomize" in tools,
        helm="Helm" in tools,
        submodules=(top / ".gitmodules").is_file(),
        lfs=attributes.is_file() and b"filter=lfs" in attributes.read_bytes(),
    )
