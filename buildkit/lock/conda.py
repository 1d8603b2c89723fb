"""Python, Go and the test control plane, from conda-forge."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from packaging.version import Version as PythonVersion
from rattler import (
    Gateway,
    GenericVirtualPackage,
    PackageName,
    RepoDataRecord,
    Subdir,
    Version,
    solve,
)
from rattler.exceptions import GatewayError, SolverError
from rattler.package import BuildString

from buildkit.errors import BadInput, NotReady
from buildkit.util import network, tasks, versions
from buildkit.util.arch import ARCHITECTURES, CONDA_SUBDIR

T = TypeVar("T")
Solution = Mapping[str, Sequence[RepoDataRecord]]

# Python's package depends on these, and a headless image has no use for them.
_UNUSED = ("tk", "ld_impl_linux-64", "ld_impl_linux-aarch64")


def _ask(question: Callable[[], Coroutine[Any, Any, T]]) -> T:
    def once() -> T:
        try:
            return tasks.abandonable(lambda: asyncio.run(question()))
        except GatewayError as error:
            kind = network.NetworkFault if network.is_fault(str(error)) else NotReady
            remedy = "Check the network and SSL_CERT_FILE, or set indexes.conda to a mirror."
            raise kind(f"cannot read the conda channel: {error}", remedy) from None

    return network.retrying(once)


class Conda:
    """One channel, asked for any architecture."""

    def __init__(self, channel: str | None) -> None:
        self._channel = channel or "conda-forge"
        self._gateway = Gateway()

    def releases(self, name: str, arch: str) -> list[PythonVersion]:
        """Final releases, newest first."""
        query = partial(self._gateway.query, [self._channel], [Subdir(CONDA_SUBDIR[arch])], [name], recursive=False)
        records = [record for found in _ask(query) for record in found]
        return sorted({final for r in records if (final := versions.final(str(r.version)))}, reverse=True)

    def solve(self, specs: Sequence[str], arch: str, glibc: str) -> list[RepoDataRecord] | None:
        """None if the specs cannot be met. A solution without ICU is preferred: it weighs 15 MB."""
        system = [
            GenericVirtualPackage(PackageName(name), Version(version), BuildString("0"))
            for name, version in (("__glibc", glibc), ("__unix", "0"), ("__linux", "5.4"))
        ]
        platforms = [Subdir(CONDA_SUBDIR[arch]), Subdir("noarch")]
        for constraints in (["icu <0"], []):
            try:
                return _ask(
                    partial(
                        solve,
                        [self._channel],
                        specs,
                        self._gateway,
                        platforms,
                        virtual_packages=system,
                        constraints=constraints,
                    )
                )
            except SolverError:
                continue
        return None

    def python(self, wanted: str, architectures: Sequence[str], glibc: str) -> tuple[str, Solution]:
        """The newest patch that all of the image's architectures have: Ray nodes must agree on it.

        Other architectures get a Python too, because a builder compiles bytecode with its own.
        """
        offered = {
            arch: [str(v) for v in self.releases("python", arch) if f"{v}.".startswith(f"{wanted}.")]
            for arch in architectures
        }
        for patch in offered[architectures[0]]:
            found = {arch: self.solve([f"python =={patch} *_cp*"], arch, glibc) or [] for arch in architectures}
            if all(found.values()):
                for arch in set(ARCHITECTURES) - set(architectures):
                    found[arch] = self.solve([f"python {versions.python_minor(patch)}.* *_cp*"], arch, glibc) or []
                return patch, {a: [r for r in found[a] if r.name.normalized not in _UNUSED] for a in found}
        have = "; ".join(f"{arch} has {', '.join(listed[:5]) or 'none'}" for arch, listed in offered.items())
        raise BadInput(
            f"conda-forge has no Python {wanted} common to {' and '.join(architectures)} ({have}).",
            f'Choose another version, or add under ray.exclude:  - {{python: "{wanted}"}}',
        )

    def go(self, minimum: str, glibc: str) -> tuple[str, Solution]:
        """The newest Go, for each architecture that a builder may have."""
        offered = [self.releases("go-nocgo", arch) for arch in ARCHITECTURES]
        newest = max((version for listed in offered for version in listed), default=None)
        if newest is None or newest < PythonVersion(minimum):
            raise BadInput(
                f"go.mod asks for Go {minimum}, and the newest in the conda channel is {newest}.",
                "Lower the go line, or use a channel that has that version.",
            )
        return str(newest), {a: self.solve([f"go-nocgo =={newest}"], a, glibc) or [] for a in ARCHITECTURES}


def listing(solution: Solution) -> str:
    """One package a line: architecture, path in the channel, SHA-256."""

    def lines(arch: str) -> Iterable[str]:
        for record in sorted(solution[arch], key=lambda record: record.file_name):
            yield f"{arch} {record.subdir}/{record.file_name} {(record.sha256 or b'').hex()}\n"

    return "".join(line for arch in sorted(solution) for line in lines(arch))
