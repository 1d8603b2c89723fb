"""One set of package versions for all of an image's architectures, resolved by uv.

Many indexes forbid caching, so each call of uv would download and parse the same pages again. A call that needs only
pages which this run has just fetched is therefore tried offline first, where it takes a tenth of the time.
"""

import re
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any

import tomli_w
from packaging.version import Version

from buildkit.errors import BadInput, BuildkitError, NotReady
from buildkit.lock.python import backend, indexes, remedies
from buildkit.lock.python.indexes import PackageSource
from buildkit.lock.python.router import DEFAULT, Index, Router
from buildkit.lock.python.solution import Choice, Solution, by_package, read_pylock
from buildkit.project import locations, uv
from buildkit.util import processes
from buildkit.util.arch import MACHINE, manylinux
from buildkit.util.network import NetworkFault

_ROUNDS = 20
_CHANGING_PINS = ("override-dependencies", "constraint-dependencies", "exclude-dependencies")
_OFFLINE = "--offline"
ALL = ":all:"


class Unsolvable(BadInput):
    """No versions meet the requirements."""

    def __init__(self, cause: str, remedy: str = "", explanation: str = "") -> None:
        super().__init__(cause, remedy)
        self.explanation = explanation
        """uv's own words."""


class Unbuildable(BadInput):
    """An sdist did not even give its dependencies."""

    def __init__(self, package: str, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.package = package


@dataclass(frozen=True)
class Resolver:
    """Resolves for one Python and glibc."""

    image: str
    python: str
    glibc: str
    environment: Mapping[str, str]
    options: Sequence[str] = ()
    """For uv: where packages come from."""
    router: Router | None = None
    interpreter: str = sys.executable
    """What runs an sdist's build backend on this machine."""
    only_binary: Collection[str] = (ALL,)
    constraints: Sequence[str] = ()
    projects: Sequence[Path] = ()
    """pyproject.toml files whose dependencies are wanted too."""
    undated: Collection[str] = ()
    """Packages that the date limit does not hold for."""
    upgraded: Collection[str] = ()
    """Packages that get their newest version, even if others must move for it."""
    may_differ: Collection[str] = field(default_factory=frozenset)
    """Packages that markers give each architecture its own version of."""
    selection: Sequence[str] = ()
    """uv's options for the extras and groups of `projects`."""
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """Keys of uv.toml. They reach uv in a file, since they may hold logins."""
    direct: Sequence[tuple[PackageSource, Mapping[str, Any]]] = field(default=(), repr=False)
    """A project's own indexes, each with its [[index]] table. uv asks these by itself, before the router."""
    fixed: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each architecture, the index of each package that a project's own lock has placed."""
    never_built: Collection[str] = ()
    """Packages that a project's settings hold to their wheels."""
    no_binary: Collection[str] = ()
    """Packages that are built from their sdist even if they have a wheel."""
    dynamic: Mapping[Path, str] = field(default_factory=dict)
    """The folders whose dependencies only their build backend knows, with their packages."""
    answers: dict[str, Solution] = field(default_factory=dict, repr=False)
    """What this run has solved, by question. Apps that have the same Ray ask the same about it."""

    def run(
        self, arguments: Sequence[str], folder: Path, variables: Mapping[str, str], timeout: float = 3600
    ) -> processes.Finished:
        """Run uv with these sources and settings, in a private folder."""
        tables = [*(table for _, table in self.direct if table), *(self.router.tables() if self.router else ())]
        (folder / "uv.toml").write_text(tomli_w.dumps({**self.settings, "index": tables}), "utf-8")
        command = [*arguments, "--config-file=uv.toml", *self.options]
        try:
            with backend.leaving_nothing(self.dynamic):
                return uv.run(command, folder, {**self.environment, **variables}, timeout=timeout)
        except NetworkFault:
            if self.router and self.router.refusals:  # uv would name the router, and not the index behind it
                raise indexes.refusal(self.router.refusals) from None
            raise

    def solve(
        self, wanted: Mapping[str, Sequence[str]], prefer: Mapping[str, Mapping[str, str]], as_of: date | None
    ) -> Solution:
        """`wanted` and `prefer` are by architecture. Where those disagree, all step down to the lower if they can."""
        if self.router:  # it learns where each package is from by being asked
            return self._solve(wanted, prefer, as_of)
        question = repr([vars(self) | {"image": None, "answers": None}, wanted, prefer, as_of])
        if question not in self.answers:
            self.answers[question] = self._solve(wanted, prefer, as_of)
        return {arch: dict(own) for arch, own in self.answers[question].items()}

    def _solve(
        self, wanted: Mapping[str, Sequence[str]], prefer: Mapping[str, Mapping[str, str]], as_of: date | None
    ) -> Solution:
        fresh: set[str] = set()

        def attempt(ceilings: Mapping[str, str]) -> Solution:
            solution: Solution = {}
            for arch, lines in wanted.items():
                pins = self._compile(arch, lines, prefer[arch], ceilings, as_of, fresh)
                fresh.update(_pin_lines(pins))
                solution[arch] = self._choices(arch, pins)
            return solution

        ceilings: dict[str, str] = {}
        solution, apart = attempt(ceilings), set(self.may_differ)
        for _ in range(_ROUNDS):
            lower = {name: version for name, version in _lowest(solution).items() if name not in apart}
            if not lower:
                return solution
            try:
                solution, ceilings = attempt(ceilings | lower), ceilings | lower
            except Unsolvable:
                for name, version in lower.items():
                    try:
                        solution, ceilings = attempt(ceilings | {name: version}), ceilings | {name: version}
                    except Unsolvable:
                        apart.add(name)
        raise BadInput(
            f"{self.image}: the architectures have no versions in common of {', '.join(ceilings)}.",
            "Pin those under 'pip' to versions that have wheels for each.",
        )

    def _compile(
        self,
        arch: str,
        lines: Sequence[str],
        prefer: Mapping[str, str],
        ceilings: Mapping[str, str],
        as_of: date | None,
        fresh: Set[str],
    ) -> str:
        """Return uv's pins. `fresh` are those that any architecture has just got for the same requirements."""
        texts = {
            "wanted.in": lines,
            "limits.in": [*self.constraints, *(f"{name}<={version}" for name, version in ceilings.items())],
            # uv keeps the versions that its output file already holds, where it can.
            "pins.txt": [f"{name}=={version}" for name, version in prefer.items() if version],
        }
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            limits = ["--constraints=limits.in", *self._date_limit(as_of)]
            limits += [f"--no-binary={name}" for name in self.no_binary]
            limits += [f"--upgrade-package={name}" for name in self.upgraded]
            # uv remembers a backend's answer until setup.py or pyproject.toml changes, whatever else that has read.
            refreshed = set(self.dynamic.values())
            if self.router and (fixed := self.fixed.get(arch)):
                self.router.fixed |= fixed
                # uv remembers the router's answer, which may have been for the other architecture.
                refreshed |= {name for own in self.fixed.values() for name, index in own.items() if index}
            limits += [f"--refresh-package={name}" for name in sorted(refreshed)]
            output = ["--no-header", "--no-annotate", "--emit-index-annotation", "--output-file=pins.txt"]

            def pins(*options: str) -> str:
                for name, listed in texts.items():
                    (folder / name).write_text("\n".join(listed), "utf-8")
                sources = ["wanted.in", *map(str, self.projects), *self.selection]
                self._uv(arch, folder, *sources, *limits, *output, *options)
                return (folder / "pins.txt").read_text("utf-8")

            # Offline, uv steps over a version that it has not cached. So its answer counts only if it has nothing
            # but those versions, to which all architectures would be brought anyway.
            if fresh and not refreshed and self.fixed.get(arch, {}).keys() >= set(self.may_differ):
                with suppress(BuildkitError):
                    if _pin_lines(answer := pins(_OFFLINE)) <= fresh:
                        return answer
            return pins()

    def _choices(self, arch: str, pins: str) -> dict[str, Choice]:
        """Return the files of the versions that uv has just chosen."""
        by_source = self._by_source(pins)
        found = self._files(arch, by_source.pop(None, []), self.router, are_fresh=True)
        for source, own in by_source.items():
            found |= self.files(arch, own, source, are_fresh=True)
        return found

    def _by_source(self, pins: str) -> dict[PackageSource | None, list[str]]:
        """Group uv's output by the project's index that it names for each package."""
        sources = {locations.key(source.url): source for source, _ in reversed(self.direct)}
        found: dict[PackageSource | None, list[str]] = {}
        for line, url in re.findall(r"^([^\s#].*)(?:\n\s+# from (.+))?", pins, re.M):
            source = sources.get(locations.key(url.removeprefix("file://"))) if url else None
            name = line.partition("==")[0]
            if source and self.router and (tied := self.router.tied(name)) and tied.name != source.name:
                cause = f"{self.image}: the matrix ties {name} to the index '{tied.name}', and its project to another."
                raise BadInput(cause, "Name the same index in both, or change 'packages' under extra_indexes.")
            found.setdefault(source, []).append(line.replace("==", "===", 1) if url else line)
        return found

    def files(
        self, arch: str, pins: Sequence[str], source: PackageSource | None, *, are_fresh: bool = False
    ) -> dict[str, Choice]:
        """Return what one source offers of these exact versions. Nothing is resolved, and no other source is asked.

        They `are_fresh` if this run has asked that source for each of them already.
        """
        alone = replace(self, options=(), router=None, direct=(), settings=dict(self.settings))
        logins = self.router
        if source:
            place = {"no-index": True, "find-links": [source.url]} if source.flat else {"find-links": []}
            variables = {} if source.flat else {"UV_DEFAULT_INDEX": source.url}
            alone = replace(alone, environment={**self.environment, **variables}, settings={**self.settings, **place})
            logins = Router([Index(DEFAULT, source.url)], {})
        try:
            found = alone._files(arch, pins, logins, are_fresh=are_fresh)
        except Unsolvable:
            if source:
                source.require_login(pins[0].partition("=")[0])
            raise
        origin = source.origin if source else {}
        return {name: replace(choice, origin=choice.origin or origin) for name, choice in found.items()}

    def _files(self, arch: str, pins: Sequence[str], router: Router | None, *, are_fresh: bool) -> dict[str, Choice]:
        # What is pinned must stay, whatever the project overrides or excludes.
        plain = replace(self, settings={key: self.settings[key] for key in self.settings if key not in _CHANGING_PINS})
        options = ["--no-deps", *(f"--no-binary={name}" for name in self.no_binary), "--output-file=pylock.toml"]
        mirror = self.environment.get("UV_DEFAULT_INDEX")
        with tempfile.TemporaryDirectory() as scratch:
            folder, answer = Path(scratch), Path(scratch, "pylock.toml")
            (folder / "exact.in").write_text("\n".join(pins), "utf-8")
            if are_fresh:
                with suppress(BuildkitError):
                    plain._uv(arch, folder, "exact.in", *options, _OFFLINE)
            if not answer.exists():
                plain._uv(arch, folder, "exact.in", *options)
            return read_pylock(answer, router or (Router([Index(DEFAULT, mirror)], {}) if mirror else None))

    def _date_limit(self, as_of: date | None) -> list[str]:
        """Ray itself is exempt, and so is what comes from another index, which may keep no dates."""
        listed = self.router.indexes.values() if self.router else ()
        exempt = [
            "ray",
            *self.undated,
            *(name for index in listed for name in index.packages if not set(name) & set("*?")),
        ]
        if as_of is None:
            return []
        return [f"--exclude-newer={as_of}T23:59:59Z", *(f"--exclude-newer-package={name}=false" for name in exempt)]

    def _uv(self, arch: str, folder: Path, *arguments: str) -> None:
        command = [
            *("pip", "compile", "--quiet", *(f"--only-binary={name}" for name in self.only_binary)),
            *(f"--python-version={self.python}", f"--python-platform={MACHINE[arch]}-{manylinux(self.glibc)}"),
            *(f"--python={self.interpreter}", *arguments),
        ]
        done = self.run(command, folder, {})
        said, target = done.stderr.strip(), f"{self.image}-{arch}"
        if done.code == 0:
            return
        if self.router and self.router.refusals:
            raise indexes.refusal(self.router.refusals)
        if "No solution found" in said:
            for source, _ in self.direct:
                source.require_login("pip")
            remedy = remedies.for_explanation(said, arch, self.python)
            raise Unsolvable(f"{target}: its Python packages cannot be resolved.\n{said}", remedy, said)
        if broken := re.search(r"Failed to (?:download and )?build `([\w.-]+)==", said):
            remedy = "Install what its build needs on this machine too, or ask for a version that has a wheel."
            raise Unbuildable(
                broken[1], f"{target}: {broken[1]} does not tell its dependencies.\n{said[-1500:]}", remedy
            )
        if re.search(r"Failed to (parse|(download and )?build)|Git operation failed", said):
            raise BadInput(f"{target}: a requirement cannot be read.\n{said[-3000:]}", "Correct it, or its login.")
        raise NotReady(f"{target}: uv failed.\n{said}", "Check the network and indexes.python.")


def _pin_lines(pins: str) -> set[str]:
    """Return each pin of uv's output, together with the comment that names its index."""
    return set(re.findall(r"^[^\s#].*(?:\n\s+#.*)*", pins, re.M))


def _lowest(solution: Solution) -> dict[str, str]:
    """The lower version of each package that differs. PyTorch's 2.8.0+cpu and 2.8.0 are one release."""
    found = {}
    for name, choices in by_package(solution).items():
        releases = {Version(Version(choice.version).public) for choice in choices.values() if choice.version}
        if len(releases) > 1:
            found[name] = str(min(releases))
    return found
