"""Ask conda-forge, or its mirror, for Python, Go, the test control plane and a project's packages."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from packaging.version import Version as PythonVersion
from rattler import (
    Channel,
    Gateway,
    GenericVirtualPackage,
    MatchSpec,
    PackageName,
    RepoDataRecord,
    Subdir,
    Version,
    solve,
)
from rattler.exceptions import GatewayError, InvalidChannelError, SolverError
from rattler.package import BuildString

from buildkit.errors import BadInput, NotReady
from buildkit.lock import conda_list
from buildkit.lock.conda_list import CondaPackage
from buildkit.util import network, tasks, versions
from buildkit.util.arch import ARCHITECTURES, CONDA_SUBDIR, MACHINE
from buildkit.util.redact import without_login

T = TypeVar("T")
Solution = Mapping[str, Sequence[RepoDataRecord]]

# Python's package depends on these, and a headless image has no use for them.
UNUSED = ("tk", "ld_impl_linux-64", "ld_impl_linux-aarch64")
NO_ICU = "icu <0"
"""A solution without ICU is preferred where nobody has asked for it, since it weighs 15 MB."""


def _ask(question: Callable[[], Coroutine[Any, Any, T]]) -> T:
    def once() -> T:
        try:
            return tasks.abandonable(lambda: asyncio.run(question()))
        except GatewayError as error:
            kind = network.NetworkFault if network.is_fault(str(error)) else NotReady
            remedy = "Check the network and SSL_CERT_FILE, or set indexes.conda to a mirror."
            raise kind(f"cannot read the conda channel: {error}", remedy) from None

    return network.retrying(once)


def _subdirs(arch: str) -> list[Subdir]:
    return [Subdir(CONDA_SUBDIR[arch]), Subdir("noarch")]


class Conda:
    """One channel, asked for any architecture."""

    def __init__(self, channel: str | None) -> None:
        self._channel = channel or "conda-forge"
        self._gateway = Gateway()

    @property
    def url(self) -> str:
        """It ends with a slash."""
        return Channel(self._channel).base_url

    def is_own(self, channel: str) -> bool:
        """Whether a name or URL means conda-forge, or the mirror that stands for it."""
        own = (without_login(Channel(each).base_url) for each in ("conda-forge", self._channel))
        with suppress(InvalidChannelError):
            return without_login(Channel(channel).base_url) in own
        return False

    def records(self, names: Sequence[str], arch: str) -> list[RepoDataRecord]:
        """Every build of these packages that the architecture can install."""
        query = partial(self._gateway.query, [self._channel], _subdirs(arch), names, recursive=False)
        return [record for found in _ask(query) for record in found]

    def releases(self, name: str, arch: str) -> list[PythonVersion]:
        """Final releases, newest first."""
        records = self.records([name], arch)
        return sorted({final for r in records if (final := versions.final(str(r.version)))}, reverse=True)

    def solve_environment(
        self,
        specs: Sequence[str | MatchSpec],
        arch: str,
        system: Mapping[str, str],
        limits: Sequence[str] = (),
        pinned: Sequence[RepoDataRecord] = (),
        favoured: Sequence[RepoDataRecord] = (),
    ) -> list[RepoDataRecord]:
        """Raises SolverError. `system` has the versions of virtual packages, and this machine's own never count."""
        stated = [(name, version, "0") for name, version in {"__unix": "0", "__linux": "5.4", **system}.items()]
        virtual = [
            GenericVirtualPackage(PackageName(name), Version(version), BuildString(build))
            for name, version, build in (*stated, ("__archspec", "1", MACHINE[arch]))
        ]
        solver = partial(solve, [self._channel], specs, self._gateway, _subdirs(arch), virtual_packages=virtual)
        return _ask(partial(solver, constraints=limits, pinned_packages=pinned, locked_packages=favoured))

    def solve(self, specs: Sequence[str], arch: str, glibc: str) -> list[RepoDataRecord] | None:
        """None if the specs cannot be met."""
        for limits in ([NO_ICU], []):
            with suppress(SolverError):
                return self.solve_environment(specs, arch, {"__glibc": glibc}, limits)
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
                return patch, {a: [r for r in found[a] if r.name.normalized not in UNUSED] for a in found}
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


def package_of(arch: str, record: RepoDataRecord) -> CondaPackage:
    """Return what a lock keeps of every record."""
    path = f"{record.subdir}/{record.file_name}"
    if not record.sha256:
        raise BadInput(f"the conda channel has no SHA-256 of {path}.", "Ask for a newer version of it.")
    return CondaPackage(arch, path, record.sha256.hex())


def listing(solution: Solution) -> str:
    """Return the text of a lock's list."""
    return conda_list.listing(package_of(arch, record) for arch, records in solution.items() for record in records)
