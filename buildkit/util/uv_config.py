"""uv's settings for a folder: its uv.toml or [tool.uv], then the user's and the system's uv.toml."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from buildkit.errors import BadInput
from buildkit.util import logins, tomlfile
from buildkit.util.tomlfile import dig, tables, texts


@dataclass(frozen=True)
class NamedIndex:
    """A package index, as a project or its tool's settings name it."""

    url: str = field(repr=False)
    """A URL, or the absolute path of a folder."""
    name: str = ""
    explicit: bool = False
    """Whether it serves only the packages that are assigned to it."""
    default: bool = False
    """Whether it takes the place of the public index."""
    flat: bool = False
    """Whether it is one page or folder that lists files."""
    links: bool = False
    """Whether it is given as `find-links`. Its files then add to those of the indexes."""
    table: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """Its [[index]] table, which may have further keys."""
    is_of_machine: bool = False
    """Whether a variable or the user's settings name it, and not a file of the project."""

    def __post_init__(self) -> None:
        logins.remember_in(self.url)


def from_variable(text: str, *, default: bool = False) -> NamedIndex:
    """Read an index from one of uv's variables, which hold a URL or NAME=URL."""
    named = re.fullmatch(r"([\w.-]+)=(.+)", text)
    return NamedIndex(named[2], named[1], default=default) if named else NamedIndex(text, default=default)


def indexes_in(table: Mapping[str, Any], folder: Path) -> Iterator[NamedIndex]:
    """Yield the indexes of one table of settings, in the order in which uv asks them."""

    def place(text: str) -> str:
        return text if "://" in text else os.path.normpath(folder / text)

    for index in tables(table.get("index")):
        yield NamedIndex(
            place(dig(index, "url", default="")),
            dig(index, "name", default=""),
            explicit=index.get("explicit") is True,
            default=index.get("default") is True,
            flat=index.get("format") == "flat",
            table=index,
        )
    for own in (table, dig(table, "pip", default={})):
        yield from (NamedIndex(place(url)) for url in texts(own.get("extra-index-url")))
        yield from (NamedIndex(place(url), default=True) for url in texts(own.get("index-url")))
        yield from (NamedIndex(place(url), flat=True, links=True) for url in texts(own.get("find-links")))


@dataclass(frozen=True)
class UvConfig:
    """The settings that uv would use in a folder."""

    folder: Path

    @cached_property
    def own(self) -> tuple[Path, dict[str, Any]]:
        """The nearest folder that has settings, and those settings. Its uv.toml wins over its pyproject.toml."""
        for folder in (self.folder, *self.folder.parents):
            table = dig(tomlfile.read(folder / "pyproject.toml"), "tool", "uv", default={})
            if settings := table | tomlfile.read(folder / "uv.toml"):
                return folder, settings
        return self.folder, {}

    @cached_property
    def _all(self) -> list[tuple[Path, dict[str, Any]]]:
        user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "uv" / "uv.toml"
        named = os.environ.get("UV_CONFIG_FILE")
        paths = [Path(named).absolute()] if named else [user, Path("/etc/uv/uv.toml")]
        return [self.own, *((path.parent, tomlfile.read(path)) for path in paths)]

    @property
    def indexes(self) -> list[NamedIndex]:
        """Every index, in the order in which uv asks them. UV_DEFAULT_INDEX is left to `Mirrors`."""
        listed = " ".join(os.environ.get(name, "") for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL"))
        links = {"find-links": list(filter(None, os.environ.get("UV_FIND_LINKS", "").split(",")))}
        from_variables = [*map(from_variable, listed.split()), *indexes_in(links, Path.cwd())]
        own, *of_user = ([*indexes_in(table, folder)] for folder, table in self._all)
        return [
            *(replace(index, is_of_machine=True) for index in from_variables),
            *own,
            *(replace(index, is_of_machine=True) for each in of_user for index in each),
        ]

    def require_index_allowed(self) -> None:
        """Refuse `no-index` in the user's and the system's settings."""
        for folder, table in self._all[1:]:
            if table.get("no-index") or dig(table, "pip", "no-index", default=False):
                cause = f"uv's setting 'no-index' in {folder} cannot be followed."
                raise BadInput(f"{cause} Ray and the tools of a build come from an index.", "Remove it.")

    def with_login(self, url: str, name: str = "") -> str:
        """Return the URL with its login, for which the keyring is asked if these settings say so."""
        providers = [os.environ.get("UV_KEYRING_PROVIDER"), *(table.get("keyring-provider") for _, table in self._all)]
        return logins.with_login(url, name, keyring=next(filter(None, providers), "") == "subprocess")
