"""What a base image's name stands for: its digest, its architectures and its glibc."""

import re
import tarfile
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO

from buildkit.errors import BadInput, NotReady
from buildkit.registry import layers
from buildkit.registry.manifests import Descriptor, Manifest, images_of
from buildkit.registry.reference import HUB, Reference
from buildkit.registry.registry import Registries
from buildkit.registry.transport import FOR_BASES, DownloadFailed, RegistryError
from buildkit.util import files, settings
from buildkit.util.conda_programs import cache_folder
from buildkit.util.progress import Progress

OLDEST_GLIBC = "2.35"


@dataclass(frozen=True)
class Base:
    """A base image, as this machine finds it."""

    reference: Reference
    """Where the base comes from on this machine."""
    stand_in: bool
    """It comes from RAY_BUILDKIT_BASE_MIRROR, so its digest means nothing elsewhere."""
    root: Descriptor | None
    """None if the registry could not tell; `problem` says why."""
    problem: str = ""
    is_unreachable: bool = False
    """Whether the problem is a fault of the network."""

    @property
    def pinned(self) -> str:
        return str(replace(self.reference, digest=self.root.digest) if self.root else self.reference)

    def require_root(self) -> Descriptor:
        """Return `root`. A lock must not guess a base's digest, its glibc, or whether it has CUDA."""
        if self.root:
            return self.root
        if self.stand_in and self.is_unreachable:
            raise NotReady(self.problem, "Check the network and RAY_BUILDKIT_BASE_MIRROR.")
        if self.stand_in:
            raise BadInput(self.problem, "Push that base to RAY_BUILDKIT_BASE_MIRROR, or unset it.")
        raise NotReady(
            f"the base {self.reference} cannot be locked, because its registry does not give it: {self.problem}",
            "Check its name, the network and `docker login`. A base that only this engine has must be pushed to a "
            "registry. For a mirror of Docker Hub, set RAY_BUILDKIT_BASE_MIRROR.",
        )


class Bases:
    """Looks each base up once a run."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self.registries = Registries(FOR_BASES)
        self._found: dict[Reference, Base] = {}
        self._glibc: dict[Reference, str] = {}
        self._lock = threading.Lock()
        self.seen_packages: set[str] = set()
        """The names of the packages in those bases whose apt this run has asked."""

    def find(self, name: str, pin: str | None = None) -> Base:
        reference, mirror = Reference.parse(name), settings.base_mirror()
        stand_in = bool(mirror) and reference.host == HUB
        if stand_in:
            reference = Reference.parse(f"{mirror}/{reference.path}:{reference.tag or 'latest'}")
        elif pin:
            reference = replace(reference, digest=pin)
        with self._lock:
            if reference not in self._found:
                try:
                    root = self.registries.repository(reference).resolve(reference.selector)
                    base = Base(reference, stand_in, root, "" if root else f"{reference} is not in its registry.")
                except RegistryError as error:
                    base = Base(reference, stand_in, None, error.cause, isinstance(error, DownloadFailed))
                self._found[reference] = base
                if base.problem:
                    self._progress.warn(f"cannot look up the base image {name}: {base.problem}")
            return self._found[reference]

    def require(self, base: Base, architectures: set[str]) -> None:
        """Refuse a base that cannot be looked up, or that lacks an architecture."""
        offered = images_of(self.registries.repository(base.reference), base.require_root())
        if missing := sorted(architectures - offered.keys()):
            raise BadInput(
                f"the base image {base.reference} has no linux/{missing[0]} (it has {', '.join(offered)}).",
                "Choose a base that has each of the image's architectures, and the builder's own.",
            )

    def layer_count(self, base: Base, arch: str) -> int | None:
        """None if its registry could not tell."""
        repository = self.registries.repository(base.reference)
        image = images_of(repository, base.root).get(arch) if base.root else None
        return len(Manifest.read(repository, image).layers) if image else None

    def glibc(self, name: str) -> str:
        """Reading it means downloading a layer, so the answer is kept in the user's cache, under the base's digest."""
        base = self.find(name)
        root = base.require_root()
        if base.reference not in self._glibc:
            kept = cache_folder() / "glibc" / root.digest.partition(":")[2]
            with suppress(OSError):
                if re.fullmatch(rb"\d+\.\d+", version := kept.read_bytes()):
                    return version.decode()
            self._glibc[base.reference] = self._read_glibc(base, root)
            with suppress(OSError):
                files.write_atomic(kept, self._glibc[base.reference])
        return self._glibc[base.reference]

    def _read_glibc(self, base: Base, root: Descriptor) -> str:
        repository = self.registries.repository(base.reference)
        found: list[bytes] = []

        def visit(member: tarfile.TarInfo, stream: IO[bytes] | None) -> None:
            if stream and layers.absolute(member.name) == "/var/lib/dpkg/status":
                found.extend(re.findall(rb"^Package: libc6\n(?:.+\n)*?Version: (\d+\.\d+)", stream.read(), re.M))

        for image in list(images_of(repository, root).values())[:1]:
            for layer in Manifest.read(repository, image).layers:
                layers.walk(repository, layer, visit)
                if found:
                    return found[0].decode()
        raise BadInput(f"the base image {base.reference} has no libc6 package.", "Use a Debian or Ubuntu base.")
