"""What happens when two Python packages write different files at one path.

The build applies these rules within a layer, and the audit across layers. The build steps get a copy of this file, so
it uses the standard library of Python 3.9 alone.
"""

from __future__ import annotations

import filecmp
import re
import shutil
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

LARGEST_STUB = 4096
_CODE = (".py", ".pyc", ".so", ".pth")
# What a careless build takes along from the top of its repository. No program imports it from there.
_STRAY = re.compile(
    r"(tests?|docs?|examples?|samples|benchmarks?|scripts|__pycache__)/"
    r"|(setup|conftest|noxfile|versioneer|build_\w+|hatch_build|pdm_build|__init__)\.py$"
)
_FOR_READERS = re.compile(r"(README|LICEN[CS]E|COPYING|NOTICE|AUTHORS|CHANGE(S|LOG))[^/]*|py\.typed|.*\.(md|rst|pyi)")
_NAMESPACE_WORDS = {
    *("__doc__", "__path__", "__name__", "__import__", "ImportError"),
    *("pkgutil", "extend_path", "pkg_resources", "declare_namespace"),
}
REMEDY = (
    "Keep one of them. If one of them only comes with another package, name just the one that you want among your "
    "own dependencies: it then wins."
)


def matters(path: str) -> bool:
    """Whether a program can depend on which package has written this file. A command in bin/ runs in either form."""
    _, is_in_site, inner = path.partition("/site-packages/")
    if not is_in_site or _STRAY.match(inner) or "/__pycache__/" in inner:
        return False
    return inner.endswith(_CODE) or ("/" in inner and not _FOR_READERS.fullmatch(inner.rpartition("/")[2]))


def is_stub(path: str, content: bytes) -> bool:
    """Whether this is an __init__.py that is empty, or that only declares a namespace."""
    if not path.endswith("/__init__.py") or len(content) >= LARGEST_STUB:
        return False
    try:
        # The audit calls this from several threads, where `ast.parse` can crash before Python 3.11.8.
        code = compile(content, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return False
    return set(code.co_names) <= _NAMESPACE_WORDS


def describe(one: str, other: str, paths: Sequence[str]) -> str:
    """Say which packages collide, and where."""
    first = min(paths).partition("/site-packages/")[2]
    more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    return f"{' and '.join(sorted((one, other)))} write different files at {first}{more}"


def merge(packages: Mapping[str, Path], root: Path, direct: Collection[str] = ()) -> None:
    """Copy packages into `root`, each from a prefix of its own. Exit if two collide and neither wins.

    A direct dependency wins over an indirect one, and code over a stub. Where it does not matter, the last name wins.
    """
    owners: dict[Path, str] = {}
    undecided: dict[tuple[str, str], list[str]] = {}
    for name in sorted(packages, key=lambda each: (each in direct, each)):
        for source in sorted(packages[name].rglob("*")):
            path = root / source.relative_to(packages[name])
            if source.is_dir() and not source.is_symlink():
                path.mkdir(exist_ok=True)
                continue
            owner = owners.get(path)
            is_of_same_rank = owner is not None and (owner in direct) == (name in direct)
            if owner and is_of_same_rank and matters(str(path)) and not filecmp.cmp(source, path, shallow=False):
                if is_stub(str(path), source.read_bytes()):
                    continue
                if not is_stub(str(path), path.read_bytes()):
                    undecided.setdefault((owner, name), []).append(str(path))
            path.unlink(missing_ok=True)
            shutil.copy(source, path, follow_symlinks=False)
            owners[path] = name
    if undecided:
        sys.exit("; ".join(describe(*pair, paths) for pair, paths in undecided.items()) + f".\n{REMEDY}")
