"""The build contexts of packages that the builder does not download: files, folders and git commits."""

from dataclasses import dataclass
from pathlib import Path

from buildkit.errors import BadInput
from buildkit.lock.entries import Entry
from buildkit.lock.python import indexes
from buildkit.lock.python.sources import all_wanted
from buildkit.lock.workspace import Workspace
from buildkit.matrix.plan.images import RayImage
from buildkit.project.context import Context
from buildkit.project.pyproject import PythonProject
from buildkit.project.wanted import Wanted
from buildkit.recipes.ray import folders


@dataclass(frozen=True)
class Sources:
    """Finds them for one image."""

    project: Workspace
    image: RayImage
    app: PythonProject | None

    def _wanted(self) -> Wanted:
        return all_wanted(self.project.root, self.image, self.app, self.project.mirrors.python)

    def secrets(self) -> dict[str, str]:
        return {"indexes": indexes.secret(self._wanted(), self.project.mirrors.python)}

    def of_folder(self, folder: Path) -> Context:
        return folders.context_of(self.project, self.image, folder)

    def of(self, entry: Entry) -> Context:
        root = self.project.root.resolve()
        if "folder" in entry.origin:
            return self.of_folder((root / entry.origin["folder"]).resolve())
        if "file" in entry.origin:
            path = root / entry.origin["file"]
            return Context(lambda: path.parent, (path.name,), dockerignore=False)
        return Context(lambda: self._checkout(entry), ignore=("/.dockerignore",), dockerignore=False)

    def _checkout(self, entry: Entry) -> Path:
        url = indexes.downloads(self._wanted()).get(entry.origin["git"])
        if url is None:
            raise BadInput(f"nothing says any more where {entry.name} is.", "Run `ray-buildkit lock --upgrade`.")
        folder, _ = self.project.sources.checkout(url, entry.origin["commit"])
        return folder
