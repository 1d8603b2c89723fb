"""What becomes of each of a project's settings for uv: it is handed to uv, it has no effect here, or it is refused."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import tomli_w
from packaging.utils import canonicalize_name

from buildkit.errors import BadInput
from buildkit.lock.python.solution import Choice, Solution, by_package
from buildkit.project.readers.locked import requirements_in
from buildkit.project.readers.protocol import Reader
from buildkit.util.arch import MACHINE
from buildkit.util.tomlfile import dig, tables, texts

_FOR_METADATA = ("override-dependencies", "constraint-dependencies", "exclude-dependencies", "dependency-metadata")
_FOR_EVERY_BUILD = ("build-constraint-dependencies", "config-settings")
_FOR_ONE_BUILD = ("extra-build-dependencies", "extra-build-variables", "config-settings-package")
_FOR_RESOLVING = (
    *("resolution", "prerelease", "prerelease-package", "index-strategy", "exclude-newer", "exclude-newer-package"),
    *("no-sources", "no-sources-package", "allow-insecure-host"),
)
"""A lock has the result of these already."""
_FOLLOWED_ELSEWHERE = (
    *("index", "index-url", "extra-index-url", "find-links", "keyring-provider", "sources", "workspace", "package"),
    *("environments", "conflicts", "dev-dependencies", "required-version", "no-build", "no-build-package"),
    *("no-binary-package", "no-build-isolation", "no-build-isolation-package", "build-backend"),
)
_WITHOUT_EFFECT = re.compile(
    r"(no-)?cache.*|concurrent-.*|(python|pypy|graalpy|pyodide)-.*|preview.*|(https?|no)-proxy|(upgrade|reinstall).*"
    r"|publish-url|check-url|trusted-publishing|attestations|add-bounds|audit|managed|link-mode|compile-bytecode"
    r"|native-tls|system-certs|offline|default-groups|dependency-groups|fork-strategy|required-environments"
    r"|minimum-libc-version|malware-check.*"
)
"""These are about the developer's machine, publishing, or the other platforms of a lock."""
_FOR_UV_PIP = ("pip", "torch-backend")
_KNOWN = {*_FOR_METADATA, *_FOR_EVERY_BUILD, *_FOR_ONE_BUILD, *_FOR_RESOLVING, *_FOLLOWED_ELSEWHERE}


def _not_followed(reader: Reader) -> Iterator[str]:
    settings = reader.project.uv_settings
    for key, value in settings.items():
        is_settled_by_lock = key in (*_FOR_UV_PIP, "no-index") and reader.lock_file
        if value and not (key in _KNOWN or key == "pip" or _WITHOUT_EFFECT.fullmatch(key) or is_settled_by_lock):
            yield key
    if not reader.lock_file:
        choosing = (*_FOR_RESOLVING, *_FOR_ONE_BUILD, "torch-backend", "no-index", "no-binary", "only-binary")
        yield from (f"pip.{key}" for key in dig(settings, "pip", default={}) if key in choosing)
        yield from ("index.proxy-for" for index in tables(settings.get("index")) if "proxy-for" in index)


@dataclass(frozen=True)
class UvSettings:
    """The settings of an image's projects. Lists and tables are joined; of single values, the first counts."""

    readers: Sequence[Reader]

    def require_followed(self) -> None:
        """Refuse a setting that would make uv install something else than we do."""
        for reader in self.readers:
            if keys := list(_not_followed(reader)):
                folder, _ = reader.project.uv_config.own
                raise BadInput(
                    f"uv's setting {', '.join(map(repr, keys))} in {folder} cannot be followed.",
                    "Remove it from uv.toml or [tool.uv]. The page docs/apps.md lists the settings that are followed.",
                )

    @cached_property
    def _joined(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for settings in {each.project.workspace: each.project.uv_settings for each in self.readers}.values():
            for key, value in settings.items():
                if isinstance(value, list):
                    found[key] = [*dig(found, key, default=[]), *value]
                elif isinstance(value, dict):
                    found[key] = value | dig(found, key, default={})
                else:
                    found.setdefault(key, value)
        return found

    def for_uv(self, rays_extras: Collection[str], *, resolves_a_project: bool) -> dict[str, Any]:
        """The keys of uv.toml for locking. No setting may take Ray, its extras or pip out of the image."""
        keys = (*_FOR_METADATA, *_FOR_EVERY_BUILD, *_FOR_ONE_BUILD, *(_FOR_RESOLVING if resolves_a_project else ()))
        found = {key: value for key, value in self._joined.items() if key in keys}
        if excluded := dig(found, "exclude-dependencies", default=[]):
            found["exclude-dependencies"] = [each for each in excluded if str(each).lower() not in ("ray", "pip")]
        if overrides := dig(found, "override-dependencies", default=[]):
            found["override-dependencies"] = [_with_extras_if_ray(each, rays_extras) for each in overrides]
        return found

    def names(self, key: str) -> list[str]:
        """The packages that a setting lists."""
        return [canonicalize_name(name) for name in texts(self._joined.get(key))]

    def is_set(self, key: str) -> bool:
        return self._joined.get(key) is True

    def _of(self, key: str, name: str) -> Any:
        table = dig(self._joined, key, default={})
        return next((value for package, value in table.items() if canonicalize_name(package) == name), None)

    def _is_isolated(self, name: str) -> bool:
        return not (self.is_set("no-build-isolation") or name in self.names("no-build-isolation-package"))

    def needs_other_packages(self, name: str) -> bool:
        """Whether a package's build needs the image's other packages."""
        further = tables(self._of("extra-build-dependencies", name))
        return not self._is_isolated(name) or any(each.get("match-runtime") for each in further)

    def with_build_settings(self, solution: Solution) -> Solution:
        """Put into the origin of each package that is built what the builder needs to build it as uv would."""
        packages = by_package(solution)

        def completed(name: str, choice: Choice) -> Choice:
            build = {} if choice.is_wheel else self._build_of(name, packages)
            return replace(choice, origin={**choice.origin, "build": json.dumps(build)}) if build else choice

        return {arch: {name: completed(name, each) for name, each in own.items()} for arch, own in solution.items()}

    def _build_of(self, name: str, packages: Mapping[str, Mapping[str, Choice]]) -> dict[str, Any]:
        settings = {key: self._joined[key] for key in _FOR_EVERY_BUILD if self._joined.get(key)}
        settings |= {key: {name: value} for key in _FOR_ONE_BUILD if (value := self._of(key, name))}
        needed: list[str] = []
        if listed := self._of("extra-build-dependencies", name):
            lines: list[str] = []
            for each in listed:
                line = each if isinstance(each, str) else dig(each, "requirement", default="")
                needed.append(other := canonicalize_name(re.split(r"[^\w.-]", line)[0]))
                lines += _pins(packages, [other]) if dig(each, "match-runtime", default=False) else [line]
            settings["extra-build-dependencies"] = {name: lines}
        if "://" in (text := tomli_w.dumps(settings)):
            cause = f"uv's build settings for {name} hold a URL, and a lock holds none."
            raise BadInput(cause, "Ask for the build's requirements by name, from one of the project's indexes.")
        build: dict[str, Any] = {"settings": text} if settings else {}
        if not self._is_isolated(name):
            needed = [other for other in packages if other != "ray" and _is_index_wheel(packages[other].values())]
            build["environment"] = _pins(packages, needed)
        origins = ((other, arch, choice) for other in needed for arch, choice in packages.get(other, {}).items())
        if indexes := [[MACHINE[arch], other, c.origin["index"]] for other, arch, c in origins if "index" in c.origin]:
            build["indexes"] = indexes
        return build


def _with_extras_if_ray(override: Any, extras: Collection[str]) -> Any:
    """An override replaces a whole requirement, with its extras."""
    for requirement in requirements_in(texts(override)):
        if requirement.name.lower() == "ray":
            requirement.extras |= set(extras)
            return str(requirement)
    return override


def _is_index_wheel(choices: Collection[Choice]) -> bool:
    return all(choice.is_wheel and choice.origin.keys() <= {"index", "links"} for choice in choices)


def _pins(packages: Mapping[str, Mapping[str, Choice]], names: Sequence[str]) -> list[str]:
    """A package of pure Python is built once, on the builder's own CPU, so these must hold on either."""
    lines = []
    for name in names:
        versions = {MACHINE[arch]: choice.version for arch, choice in packages.get(name, {}).items()}
        if len(set(versions.values())) == 1 and len(versions) == max(map(len, packages.values())):
            lines.append(f"{name}=={next(iter(versions.values()))}")
        else:
            lines += [f"{name}=={version}; platform_machine == '{machine}'" for machine, version in versions.items()]
    return lines
