"""Projects that the real uv locks for the Python that runs the tests."""

import sys

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def pyproject(name, *dependencies, more=""):
    return (
        f'[project]\nname = "{name}"\nversion = "1.4.2"\nrequires-python = "=={PYTHON}.*"\n'
        f"dependencies = {list(dependencies)}\n{more}"
    )


def on_disk(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and ".ray-buildkit" not in path.parts)
    return {path: path.read_bytes() for path in found}
