"""One reader for each kind of Python project. A new kind is one file here, and one line in the table."""

from buildkit.project.pyproject import PythonProject
from buildkit.project.readers.pdm import PdmReader
from buildkit.project.readers.poetry import PoetryReader
from buildkit.project.readers.protocol import Reader
from buildkit.project.readers.pylock import PylockReader
from buildkit.project.readers.scripts import ScriptsReader
from buildkit.project.readers.setuptools import SetuptoolsReader
from buildkit.project.readers.uv import UvReader

READERS: tuple[type[Reader], ...] = (PoetryReader, PdmReader, UvReader, PylockReader, SetuptoolsReader, ScriptsReader)
"""In the order in which they are asked about a project that has no lock, or several."""


def of(project: PythonProject) -> Reader:
    """Return the reader whose lock the project has, else the first that recognises it. A uv.lock wins over others."""
    candidates = [reader(project) for reader in READERS]
    locked = [reader for reader in (UvReader(project), *candidates) if reader.lock_file]
    return locked[0] if locked else next(reader for reader in candidates if reader.recognises())
