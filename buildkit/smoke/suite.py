"""A hash of the checks, so that a receipt goes stale when they change."""

import hashlib
from functools import cache
from pathlib import Path

from buildkit.plan.images import Image
from buildkit.util import files

_PACKAGE = Path(__file__).parent.parent


@cache
def _code() -> str:
    sources = sorted(path for folder in ("audit", "smoke") for path in (_PACKAGE / folder).rglob("*.py"))
    return hashlib.sha256("".join(path.read_text("utf-8") for path in sources).encode()).hexdigest()


def suite_of(image: Image) -> str:
    own = image.contents.model_dump(mode="json", include={"checks", "allow_foreign", "size_budget_mb"})
    return files.hash_value([_code(), own])
