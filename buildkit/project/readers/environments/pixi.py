"""A pixi manifest, which is a pixi.toml or the table [tool.pixi]."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from buildkit.errors import BadInput
from buildkit.project import locations
from buildkit.project.conda_environment import CondaEnvironment
from buildkit.project.readers.environments.described import Described, for_architectures, replaces_default
from buildkit.project.readers.locked import groups_in
from buildkit.project.wanted import WantedIndex
from buildkit.util import settings, tomlfile
from buildkit.util.arch import ARCHITECTURES, CONDA_SUBDIR
from buildkit.util.tomlfile import dig, tables, texts

Table = Mapping[str, Any]

_CONDA = ("build-dependencies", "host-dependencies", "dependencies")
_FOLLOWED = {
    "feature": (
        *(*_CONDA, "pypi-dependencies", "pypi-options", "system-requirements", "activation", "target", "channels"),
        *("platforms", "channel-priority", "tasks", "workspace", "project", "feature", "environments", "package"),
        *("tool", "$schema"),
    ),
    "workspace": (
        *("name", "version", "channels", "platforms", "channel-priority", "pypi-options", "requires-pixi", "preview"),
        *("conda-pypi-map", "authors", "description", "license", "license-file", "readme", "homepage", "repository"),
        "documentation",
    ),
    "environment": ("features", "no-default-feature", "solve-group"),
    "pypi-options": ("index-url", "extra-index-urls"),
    "conda": ("version", "build", "channel"),
    "pypi": (
        *("version", "extras", "env-markers", "index", "path", "editable", "url"),
        *("git", "rev", "tag", "branch", "subdirectory"),
    ),
}
"""For each kind of table, the keys that are followed or that change no package. Any other needs pixi's own lock."""


def manifest_in(folder: Path) -> Path | None:
    """Return the file that holds a folder's manifest."""
    paths = (folder / "pixi.toml", folder / "pyproject.toml")
    return next((path for path in paths if _manifest(path).keys() - {"package"}), None)


def _manifest(path: Path) -> dict[str, Any]:
    document = tomlfile.read(path)
    return dict(dig(document, "tool", "pixi", default={})) if path.name == "pyproject.toml" else document


def names_in(path: Path) -> list[str]:
    """Return the names of a manifest's environments."""
    return list(dict.fromkeys(["default", *dig(_manifest(path), "environments", default={})]))


def _names(listed: Any, key: str) -> list[str]:
    """A channel or a platform is a name, or a table that has it under this key."""
    return [*texts(listed), *(str(each.get(key)) for each in tables(listed))]


class _Environment:
    """One environment of a manifest."""

    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name, self._manifest = path, name, _manifest(path)
        self._document = tomlfile.read(path) if path.name == "pyproject.toml" else {}
        self._workspace = dig(self._manifest, "workspace", default={}) or dig(self._manifest, "project", default={})
        self._unfollowed: dict[str, None] = {}
        self._indexes: list[WantedIndex] = []
        entry = dig(self._manifest, "environments", default={}).get(name, [])
        self._entry = entry if isinstance(entry, dict) else {"features": entry}
        self._has_default = not self._entry.get("no-default-feature")
        self._features = [self._feature(each) for each in texts(self._entry.get("features"))]
        # An environment may hold the tables of a feature itself.
        self._features.insert(
            0, {key: each for key, each in self._entry.items() if key not in _FOLLOWED["environment"]}
        )
        self._features += [self._manifest] if self._has_default else []

    @property
    def _groups(self) -> Mapping[str, Sequence[object]]:
        """In a pyproject.toml, each extra and each dependency group is a feature too."""
        extras = dig(self._document, "project", "optional-dependencies", default={})
        return groups_in(extras) | groups_in(dig(self._document, "dependency-groups", default={}))

    def _feature(self, name: str) -> Table:
        known = dig(self._manifest, "feature", default={})
        if name not in known and canonicalize_name(name) not in self._groups:
            cause = f"{self._path}: the environment '{self._name}' has the feature '{name}', which does not exist."
            raise BadInput(cause, "Define it, or remove it from the environment.")
        return dict(dig(known, name, default={}))

    def _check(self, kind: str, table: Table, owner: str = "") -> None:
        unknown = (key for key in table if key not in _FOLLOWED[kind])
        self._unfollowed |= dict.fromkeys(f"'{key}' of {owner}" if owner else f"'{key}'" for key in unknown)

    def _tables(self, feature: Table, arch: str) -> list[Table]:
        """A feature and its targets for one architecture. Each overrides those before it."""
        targets = dig(feature, "target", default={})
        own = [name for name in targets if name in ("unix", "linux", CONDA_SUBDIR[arch])]
        for name in targets.keys() - own:
            if not name.startswith(("linux-", "osx", "win", "emscripten", "wasi")):
                self._unfollowed[f"the target '{name}'"] = None
        return [feature, *(dig(targets, name, default={}) for name in own)]

    def _merged(self, feature: Table, arch: str, *paths: str) -> dict[str, Any]:
        found = (dig(table, *path.split("."), default={}) for table in self._tables(feature, arch) for path in paths)
        return {name: value for table in found for name, value in table.items()}

    def _spec(self, name: str, value: Any) -> str:
        table = value if isinstance(value, dict) else {"version": value}
        self._check("conda", table, name)
        channel = f"{table['channel']}::" if "channel" in table else ""
        return f"{channel}{name} {table.get('version', '*')} {table.get('build', '')}".strip()

    def _requirement(self, name: str, value: Any) -> str:
        table = value if isinstance(value, dict) else {"version": value}
        self._check("pypi", table, name)
        line = name + (f"[{','.join(texts(table['extras']))}]" if table.get("extras") else "")
        if "git" in table:
            ref = next((f"@{table[key]}" for key in ("rev", "tag", "branch") if key in table), "")
            line += f" @ git+{str(table['git']).removeprefix('git+')}{ref}"
            line += f"#subdirectory={table['subdirectory']}" if "subdirectory" in table else ""
        elif place := table.get("url") or table.get("path"):
            line += f" @ {place}"
        elif (bounds := str(table.get("version", "*"))) != "*":
            line += f" {bounds}"  # the space keeps a bare version from becoming a part of the name
        if "index" in table and not settings.is_public_index(str(table["index"])):
            self._indexes.append(WantedIndex(locations.usable(str(table["index"])), (canonicalize_name(name),)))
        return f"{line} ; {table['env-markers']}" if "env-markers" in table else line

    def _specs(self, arch: str) -> Iterator[str]:
        for feature in self._features:
            for table in self._tables(feature, arch):
                self._check("feature", table)
            yield from (self._spec(*each) for each in self._merged(feature, arch, *_CONDA).items())

    def _pip(self, arch: str) -> Iterator[str]:
        for feature in self._features:
            yield from (self._requirement(*each) for each in self._merged(feature, arch, "pypi-dependencies").items())
        for name in texts(self._entry.get("features")):
            yield from map(str, self._groups.get(canonicalize_name(name), ()))

    def _add_indexes(self) -> None:
        for options in (dig(each, "pypi-options", default={}) for each in (*self._features, self._workspace)):
            self._check("pypi-options", options)
            main, further = dig(options, "index-url", default=""), texts(options.get("extra-index-urls"))
            if replaces_default(main, further):
                self._unfollowed["'index-url'"] = None
            urls = (url for url in (*further, main) if url and not settings.is_public_index(url))
            self._indexes += [WantedIndex(locations.usable(url)) for url in urls]

    def _system(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for feature in reversed(self._features):
            for key, value in dig(feature, "system-requirements", default={}).items():
                version = value.get("version", "") if isinstance(value, dict) else value
                found |= {"__glibc" if key == "libc" else f"__{key}": str(version)} if key != "macos" else {}
        return found

    def _refusals(self, architectures: Sequence[str], *, is_locked: bool) -> Iterator[BadInput]:
        own = [table for arch in architectures for each in self._features for table in self._tables(each, arch)]
        if scripts := [name for table in own for name in texts(dig(table, "activation", "scripts", default=[]))]:
            cause = f"{self._path}: the activation script {scripts[0]} would not run, since KubeRay starts Ray itself."
            yield BadInput(cause, "Set its variables under [activation.env] in its place.")
        if self._unfollowed and not is_locked:
            cause = f"{self._path} has no lock, and only pixi can follow {', '.join(self._unfollowed)}."
            yield BadInput(cause, f"Run `pixi lock` in {self._path.parent}.")

    def described(self) -> Described:
        self._check("workspace", self._workspace)
        self._add_indexes()
        stated = [each["platforms"] for each in (self._workspace, *self._features) if "platforms" in each]
        own = [_names(listed, "platform") for listed in stated]
        architectures = [arch for arch in ARCHITECTURES if all(CONDA_SUBDIR[arch] in names for names in own)]
        specs = {arch: list(self._specs(arch)) for arch in architectures}
        pip = for_architectures({arch: list(self._pip(arch)) for arch in architectures})
        channels = (
            name for each in (*self._features, self._workspace) for name in _names(each.get("channels"), "channel")
        )
        variables = {
            arch: {
                name: str(value)
                for feature in reversed(self._features)
                for name, value in self._merged(feature, arch, "activation.env").items()
            }
            for arch in architectures
        }
        lock = path if (path := self._path.parent / "pixi.lock").is_file() else None
        conda = CondaEnvironment(
            self._path,
            specs,
            list(dict.fromkeys(channels)),
            lock_file=lock,
            lock_command="pixi lock",
            variables=variables,
            system=self._system(),
        )
        return Described(
            conda,
            [(self._path, 0, line) for line in pip],
            list(dict.fromkeys(self._indexes)),
            name=dig(self._workspace, "name", default=""),
            version=dig(self._workspace, "version", default=""),
            name_in_lock=self._name,
            holds_project=bool(self._document) and self._has_default,
            refusals=list(self._refusals(architectures, is_locked=lock is not None)),
        )


def read(path: Path, name: str) -> Described:
    """Read one environment of a manifest."""
    return _Environment(path, name).described()
