"""One reader for each kind of Python project. A new kind is one file here, and one line in the table."""

from buildkit.lock.python.pyproject import PythonProject
from buildkit.lock.python.readers.pdm import PdmReader
from buildkit.lock.python.readers.poetry import PoetryReader
from buildkit.lock.python.readers.protocol import Reader
from buildkit.lock.python.readers.pylock import PylockReader
from buildkit.lock.python.readers.scripts import ScriptsReader
from buildkit.lock.python.readers.setuptools import SetuptoolsReader
from buildkit.lock.python.readers.uv import UvReader

READERS: tuple[type[Reader], ...] = (PoetryReader, PdmReader, UvReader, PylockReader, SetuptoolsReader, ScriptsReader)
"""In the order in which they are asked about a project that has no lock, or several."""


def of(project: PythonProject) -> Reader:
    """Return the reader whose lock the project has, else the first that recognises it. A uv.lock wins over others."""
    candidates = [reader(project) for reader in READERS]
    locked = [reader for reader in (UvReader(project), *candidates) if reader.lock_file]
    return locked[0] if locked else next(reader for reader in candidates if reader.recognises())
