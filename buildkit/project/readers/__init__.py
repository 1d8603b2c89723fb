"""One reader for each kind of Python project. A new kind is one file here, and one line in the table."""

from pathlib import Path

from buildkit.project import wanted
from buildkit.project.pyproject import PythonProject
from buildkit.project.readers.conda_locks import CondaLockReader
from buildkit.project.readers.pdm import PdmReader
from buildkit.project.readers.pipenv import PipenvReader
from buildkit.project.readers.poetry import PoetryReader
from buildkit.project.readers.protocol import Reader
from buildkit.project.readers.pylock import PylockReader
from buildkit.project.readers.scripts import ScriptsReader
from buildkit.project.readers.setuptools import SetuptoolsReader
from buildkit.project.readers.uv import UvReader

READERS: tuple[type[Reader], ...] = (
    PoetryReader,
    PdmReader,
    PylockReader,
    PipenvReader,
    UvReader,
    SetuptoolsReader,
    ScriptsReader,
)
"""In the order in which they are asked about a project that has no lock, or several."""


def of(project: PythonProject) -> Reader:
    """Return the reader whose lock the project has, else the first that recognises it.

    The lock of its conda environment wins over all others, and a uv.lock over the rest.
    """
    candidates = [reader(project) for reader in READERS]
    locked = [reader for reader in (CondaLockReader(project), UvReader(project), *candidates) if reader.lock_file]
    return locked[0] if locked else next(reader for reader in candidates if reader.recognises())


def wanted_by(root: Path, contents: wanted.PackageKeys, app: PythonProject | None) -> wanted.Wanted:
    """Return what the matrix asks for, with what the app needs that its own tool does not resolve."""
    found = wanted.of(root, contents)
    if app:
        of(app).add_to(found)
    return found
