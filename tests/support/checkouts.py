"""Projects in git work trees, and the files that their images would get."""

from buildkit.project.exclusions import Exclusions
from buildkit.project.outputs import Outputs
from buildkit.project.selection import Selection
from buildkit.project.snapshot import Snapshot
from buildkit.recipes.ray import contexts
from buildkit.state import never_copied
from buildkit.state.project import Project
from buildkit.util.progress import Progress
from tests.support.tools import run

PYPROJECT = '[project]\nname = "demo"\nversion = "1.0"\n'


def git(folder, *words, **options):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "protocol.file.allow=always"]
    return run("git", "-C", folder, *identity, *words, **options).stdout


def write(folder, tree):
    """`tree` gives each file's text, or is a list of names."""
    for name, text in (tree if isinstance(tree, dict) else dict.fromkeys(tree, "x")).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def app_matrix(project=".", more=""):
    return f"apps:\n  demo: {{project: {project}, ray: 2.61.0, python: '3.12', {more}}}\n"


class Warnings(Progress):
    def __init__(self):
        self.said = []

    def warn(self, text):
        self.said.append(text)


def copy_context(context, destination):
    """Copy a context's files, with no regard to a project's matrix and deploy files."""
    Snapshot(Selection(context, Exclusions(Outputs(destination / "no-record")))).copy_to(destination)
    return destination


def app_copy(matrix, progress=None):
    """What the builder would get of the first app's project: each file's text, or `-> target` for a link."""
    project = Project(matrix, progress=progress)
    image = next(image for image in project.plan.images if image.application)
    context = contexts.of_folder(project, image.ray, image.application.folder)
    copy = project.new_scratch()
    Snapshot(Selection(context, never_copied.of(project))).copy_to(copy)
    return {
        path.relative_to(copy).as_posix(): f"-> {path.readlink()}" if path.is_symlink() else path.read_text()
        for path in copy.rglob("*")
        if path.is_symlink() or path.is_file()
    }
