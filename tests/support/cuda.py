"""Locks with and without CUDA wheels."""

import json
from types import SimpleNamespace

from buildkit.lock import cuda, files, moves
from buildkit.lock.base import Bases
from buildkit.lock.files import Lock
from buildkit.util.progress import Progress
from tests.support.tools import plan_of

TORCH = "torch==2.7.0\nnvidia-cublas-cu12==12.6\nnvidia-cudnn-cu12==9.5\ntriton==3.3.0\n"
NO_CUDA = "torch==2.7.0+cpu\nnvidia-ml-py==12.0\n"


def image_with(base="debian:trixie-slim", **keys):
    return plan_of(json.dumps({"base": base, "ray": {"versions": "2.61.0", "python": "3.12", **keys}})).images[0]


def lock_of(packages, base="debian:trixie-slim", sizes="", **resolved):
    return Lock({"base": base}, {"base_digest": None, **resolved}, {files.EXTRA: packages, files.SIZES: sizes})


def needs_driver(lock, old=None, moving=moves.NOTHING):
    project = SimpleNamespace(progress=Progress(), bases=Bases(Progress()))
    return cuda.needs_driver(project, image_with(lock.inputs["base"]), lock, old, moving)
