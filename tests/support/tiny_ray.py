"""Projects whose Ray is a wheel of a few bytes. Their images build in seconds and pass the audit, but run no Ray."""

import json
import os
from contextlib import contextmanager

import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from tests.support.layered import WHEELS
from tests.support.packages import Index


@contextmanager
def index(more=None):
    """The default index while the block runs. It has that Ray and the wheels in `more`, and passes on other names."""
    upstream = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("PIP_INDEX_URL") or PYPI_SIMPLE_ENDPOINT
    with Index(WHEELS | (more or {}), upstream=upstream) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_BUILDKIT_PYTHON_INDEX", server.url)
        yield server


def write_matrix(folder, ray, **top):
    """A matrix with these further keys under `ray`."""
    path = folder / "matrix.yaml"
    path.write_text(json.dumps({**top, "ray": {"versions": "2.61.0", "python": "3.12", **ray}}))
    return path
