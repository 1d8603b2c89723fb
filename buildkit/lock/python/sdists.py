"""Packages with no wheel. One of pure Python is built with no setting; one with native code only if it is named."""

import re
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path

from buildkit.errors import BadInput
from buildkit.lock.python import remedies
from buildkit.lock.python.resolver import ALL, Resolver, Unbuildable, Unsolvable
from buildkit.lock.python.solution import Choice, Solution, by_package

# A build that needs a compiler then fails at once, as it would on the build platform.
_NO_COMPILER = {"CC": "false", "CXX": "false", "FC": "false", "CARGO": "false", "MATURIN_NO_INSTALL_RUST": "1"}
_TRIAL_SECONDS = 300


class NeedsCompiler(Unsolvable):
    """The requirements can be met only by compiling a package that the matrix does not name."""


@dataclass
class Sdists:
    """Solves with sdists, holding a package to its wheels once it turns out to have native code."""

    compile: Sequence[str]
    held: dict[str, str] = field(default_factory=dict)
    """Each package that is held to its wheels, and why."""
    _pure: set[tuple[str, str]] = field(default_factory=set)
    is_untried: Callable[[str], bool] = lambda name: False
    """Whether a package's build needs the image's other packages. The builder judges those."""
    _undeclared: dict[str, str] = field(default_factory=dict)
    """For a package whose trial build lacked a module, that module."""

    def is_compiled(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.compile)

    def solve(
        self,
        resolver: Resolver,
        wanted: Mapping[str, Sequence[str]],
        prefer: Mapping[str, Mapping[str, str]],
        as_of: date | None,
        *,
        prefer_binary: bool,
    ) -> Solution:
        """With `prefer_binary`, sdists are a last resort: an older wheel wins over a newer one."""
        if prefer_binary:
            with suppress(Unsolvable):
                return replace(resolver, only_binary=(ALL,)).solve(wanted, prefer, as_of)
        while True:
            try:
                solution = replace(resolver, only_binary=(*resolver.never_built, *self.held)).solve(
                    wanted, prefer, as_of
                )
                native = self._native(resolver, solution)
            except Unbuildable as error:
                if self.is_compiled(error.package) or error.package in self.held:
                    raise
                native = {error.package: "its sdist does not build on this machine"}
            except Unsolvable as error:
                # Ray 2.9 needs psutil, which got its first wheel for arm64 some months later.
                if as_of is None or self.held.keys() <= set(resolver.undated):
                    raise self._explained(error) from None
                resolver = replace(resolver, undated=(*resolver.undated, *self.held))
                continue
            if not native:
                return solution
            self.held |= native

    def blamed_in(self, error: Unsolvable) -> list[str]:
        """Return those of the held packages that uv names as a cause."""
        return [name for name in self.held if name in re.findall(r"\w[\w-]*(?:\.\w+)*", error.explanation)]

    def remedy(self, names: Collection[str]) -> str:
        """Return how to build these packages, with what their trial builds have shown."""
        imports = [
            f"The build of {name} imports {module} without declaring it. {remedies.for_build_import(name, module)}"
            for name, module in self._undeclared.items()
            if name in names and name not in remedies.CUDA_EXTENSIONS
        ]
        return "\n".join([remedies.for_compiling(names), *imports])

    def _explained(self, error: Unsolvable) -> Unsolvable:
        if not (blamed := self.blamed_in(error)):
            return error
        reasons = "".join(f"\n{name} was held to its wheels: {self.held[name]}." for name in blamed)
        return NeedsCompiler(error.cause + reasons, self.remedy(blamed), error.explanation)

    def require_pure(self, resolver: Resolver, solution: Solution, lock: Path) -> None:
        """Refuse the sdists of a project's own lock that need a compiler. There is no other version to step down to."""
        if native := self._native(resolver, solution):
            reasons = "".join(f"\n{name} {reason}." for name, reason in native.items())
            cause = f"{resolver.image}: {lock} has packages that must be compiled.{reasons}"
            raise NeedsCompiler(cause, f"{self.remedy(native)}\nOr leave that architecture out of 'architectures'.")

    def _native(self, resolver: Resolver, solution: Solution) -> dict[str, str]:
        """Folders and git commits have no other version to step down to, so the builder judges those."""
        found = {}
        for name, choices in by_package(solution).items():
            for arch, choice in choices.items():
                if choice.is_wheel or choice.origin.keys() - {"index"} or self.is_compiled(name):
                    continue
                has_native_wheel = any(other.is_wheel and not other.is_portable for other in choices.values())
                if name in self.held:
                    raise BadInput(f"{name} has no wheel for {arch}.", f"To build it there, add:  compile: [{name}]")
                if has_native_wheel or not self._is_pure(resolver, name, choice):
                    lacking = " or ".join(each for each, other in choices.items() if not other.is_wheel)
                    found[name] = f"{choice.version} has no wheel for {lacking}, and does not build as pure Python"
        return found

    def _is_pure(self, resolver: Resolver, name: str, choice: Choice) -> bool:
        if name in remedies.CUDA_EXTENSIONS:  # told to skip nvcc, its build succeeds and leaves out the kernels
            return False
        if not self.is_untried(name) and (name, choice.version) not in self._pure:
            with tempfile.TemporaryDirectory() as scratch:
                command = ["pip", "install", "--quiet", "--no-deps", "--target=built"]
                command += [f"--python={resolver.interpreter}", f"--no-binary={name}", f"{name}=={choice.version}"]
                variables = dict(_NO_COMPILER)
                if resolver.router and "index" in choice.origin:
                    variables["UV_INDEX"] = resolver.router.indexes[choice.origin["index"]].url
                done = resolver.run(command, Path(scratch), variables, _TRIAL_SECONDS)
                if lacked := re.search(r"ModuleNotFoundError: No module named '(\w+)'", done.stderr):
                    self._undeclared[name] = lacked[1]
                if done.code != 0 or any(path.suffix in (".so", ".dylib") for path in Path(scratch).rglob("*")):
                    return False
            self._pure.add((name, choice.version))
        return True
