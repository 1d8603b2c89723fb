"""Conda's environment.yml under any name, and the conda-lock.yml that is made from one."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from buildkit.errors import BadInput, suggest
from buildkit.project import locations
from buildkit.project.conda_environment import CondaEnvironment
from buildkit.project.readers.environments.described import Described, for_architectures, replaces_default
from buildkit.project.wanted import WantedIndex
from buildkit.util import settings, tomlfile, yamlfile
from buildkit.util.arch import ARCHITECTURES, CONDA_SUBDIR
from buildkit.util.tomlfile import dig, tables, texts

_KEYS = ("name", "prefix", "channels", "dependencies", "variables", "platforms", "category")
_SELECTORS = {
    **dict.fromkeys(("linux", "unix"), ARCHITECTURES),
    **dict.fromkeys(("linux64", "x86_64"), ("amd64",)),
    "aarch64": ("arm64",),
    **dict.fromkeys(("win", "win64", "osx", "osx64", "arm64", "ppc64le"), ()),
}
"""The architectures that each of conda-lock's and micromamba's selectors means. Their arm64 is that of macOS."""
_INDEX = re.compile(r"(?<!\S)(-i|--index-url|--extra-index-url)[\s=]+['\"]?(https?://[^\s'\"]+)['\"]?")


def is_lock(path: Path) -> bool:
    """Whether a file is named as conda-lock names its locks."""
    return path.name.endswith(("conda-lock.yml", "conda-lock.yaml"))


def is_environment(path: Path) -> bool:
    """Whether a file of any name holds an environment. A chart's `dependencies` are tables, and so do not count."""
    try:
        text = yamlfile.read_text(path)
        if path.stem != "environment" and not re.search(r"^dependencies *:", text, re.M):
            return False
        documents = yamlfile.parse(text, str(path))
    except BadInput:
        return path.stem == "environment"
    if path.stem == "environment":
        return any(key in each for each in tables(list(documents)) for key in ("dependencies", "channels"))
    listed = dig(documents[0], "dependencies", default=[]) if len(documents) == 1 else []
    is_conda = any(re.match(r"(.*::)?(python|pip)\b", line) for line in texts(listed))
    return bool(listed) and (is_conda or "channels" in documents[0] or any("pip" in each for each in tables(listed)))


@lru_cache(maxsize=8)
def _parsed_lock(text: str, name: str) -> Any:
    """The long list of packages is parsed only for their categories, which rattler does not tell."""
    has_categories = re.search(r"^ +category: (?!main$)", text, re.M)
    return next(iter(yamlfile.parse(text if has_categories else text.partition("\npackage:")[0], name)), None)


def _lock(path: Path) -> Any:
    return _parsed_lock(yamlfile.read_text(path, tomlfile.LARGEST_LOCK), str(path))


def _all_sources(lock: Path) -> list[Path]:
    return [(lock.parent / name).resolve() for name in texts(dig(_lock(lock), "metadata", "sources", default=[]))]


def sources_of(lock: Path) -> list[Path]:
    """Return the environment files that a lock was made from, as far as they are still there."""
    return [path for path in _all_sources(lock) if path.suffix in (".yml", ".yaml") and path.is_file()]


def has_all_sources(lock: Path) -> bool:
    """Whether those files are all that it was made from."""
    return bool(sources_of(lock)) and sources_of(lock) == _all_sources(lock)


def optional_in(lock: Path) -> set[str]:
    """Return the URLs of the packages that a lock has only for a category such as `dev`."""
    packages = tables(dig(_lock(lock), "package", default=[]))
    main = {each.get("url") for each in packages if each.get("category", "main") == "main"}
    return {str(each.get("url")) for each in packages if each.get("url") not in main}


def _document(path: Path) -> dict[str, Any]:
    documents = yamlfile.parse(yamlfile.read_text(path), str(path))
    if len(documents) != 1 or not isinstance(dig(documents[0], default={}).get("dependencies"), list):
        remedy = "Give it a list under 'dependencies', or write `environment: none` in the app's entry."
        raise BadInput(f"{path} is not a conda environment.", remedy)
    for key in (key for key in documents[0] if key not in _KEYS):
        raise BadInput(f"{path}:{yamlfile.line_of(key)}: the key '{key}' cannot be followed.", suggest(key, _KEYS))
    variables, channels = documents[0].get("variables") or {}, documents[0].get("channels") or []
    if (
        not isinstance(variables, dict)
        or tables(channels)
        or any(isinstance(each, dict | list) for each in variables.values())
    ):
        raise BadInput(f"{path}: its 'variables' or 'channels' cannot be read.", "Write `NAME: value` and `- name`.")
    return dict(documents[0])


def _entries(listed: Sequence[Any], path: Path, arch: str) -> Iterator[tuple[bool, Any]]:
    """Yield what one architecture takes of a list of dependencies, and whether each is for pip."""
    lines = yamlfile.read_text(path).split("\n")

    def is_selected(entry: Any) -> bool:
        comment = re.search(r"#\s*\[(\w+)\]\s*$", lines[yamlfile.line_of(entry) - 1])
        return not comment or arch in _SELECTORS.get(comment[1], ARCHITECTURES)

    for entry in listed:
        for key, value in entry.items() if isinstance(entry, dict) else [("sel(linux)", entry)]:
            values = [each for each in (value if isinstance(value, list) else [value]) if each is not None]
            selector = "linux" if key == "pip" else key.removeprefix("sel(").removesuffix(")")
            if selector not in _SELECTORS or texts(values) != values:
                cause = f"{path}:{yamlfile.line_of(entry)}: this is neither a conda dependency nor a list under 'pip'."
                raise BadInput(cause, "Write it like `- gdal>=3.8`.")
            yield from ((key == "pip", each) for each in values if arch in _SELECTORS[selector] and is_selected(each))


def read(paths: Sequence[Path], lock: Path | None = None) -> Described:
    """Read one file, or those that a lock was made from."""
    documents = {path: _document(path) for path in paths}
    documents = {path: each for path, each in documents.items() if not lock or each.get("category", "main") == "main"}
    platforms = [name for each in documents.values() for name in texts(each.get("platforms"))]
    platforms = platforms or (texts(dig(_lock(lock), "metadata", "platforms", default=[])) if lock else [])
    specs: dict[str, list[str]] = {
        arch: [] for arch in ARCHITECTURES if not platforms or CONDA_SUBDIR[arch] in platforms
    }
    pip, indexes = list[tuple[Path, int, str]](), list[WantedIndex]()
    for path, document in documents.items():
        entries = {arch: list(_entries(document["dependencies"], path, arch)) for arch in specs}
        for arch, own in entries.items():
            specs[arch] += [str(text) for is_pip, text in own if not is_pip]
        lines = for_architectures({arch: [text for is_pip, text in own if is_pip] for arch, own in entries.items()})
        found = [match.groups() for line in lines for match in _INDEX.finditer(line)]
        main = next((url for option, url in found if option != "--extra-index-url"), "")
        is_refused = not lock and replaces_default(main, (url for _, url in found))  # as in a requirements file
        indexes += [WantedIndex(locations.usable(url)) for _, url in found if not settings.is_public_index(url)]
        pip += [(path, yamlfile.line_of(line), line if is_refused else _INDEX.sub("", line)) for line in lines]
    tables_of_variables = (dig(each, "variables", default={}) for each in documents.values())
    variables = {
        str(name): str(value or "").replace("$", "$$") for table in tables_of_variables for name, value in table.items()
    }
    command = ["conda-lock lock", *(f"-f {os.path.relpath(path, (lock or path).parent)}" for path in paths)]
    conda = CondaEnvironment(
        paths[0] if paths else lock or Path(),
        specs,
        list(dict.fromkeys(str(name) for each in documents.values() for name in texts(each.get("channels")))),
        lock_file=lock,
        lock_command=" ".join([*command, f"--lockfile {lock.name}"]) if lock else "",
        variables=dict.fromkeys(specs, variables),
    )
    return Described(conda, pip, indexes)
