"""What an image that a manifest names really is, or offline, what its tag says."""

import difflib
import re
from dataclasses import dataclass, field, replace

from buildkit.errors import Failure
from buildkit.registry.filesystem import KeepsNotes
from buildkit.registry.image_files import ImageFiles
from buildkit.registry.manifests import Content, Descriptor, Manifest, images_of
from buildkit.registry.reference import Reference
from buildkit.registry.registry import Registries
from buildkit.util.arch import AARCH64

_LARGEST_DOWNLOAD = 2_000_000_000
_RAY_REPOSITORIES = ("ray", "ray-ml", "ray-llm")


@dataclass(frozen=True)
class Facts:
    """None is unknown."""

    exists: bool | None = None
    architectures: frozenset[str] | None = None
    ray: str | None = None
    python: str | None = None


def from_tag(tag: str) -> Facts:
    """What a tag says, if it is spelt as Ray's are."""
    ray, python = re.match(r"\d+\.\d+\.\d+(?:rc\d+)?(?=$|[.-])", tag), re.search(r"-py3(\d+)(?=$|-)", tag)
    only_arm = frozenset({"arm64"}) if tag.endswith(AARCH64) else None
    return Facts(None, only_arm, ray and ray[0], python and f"3.{python[1]}")


def from_name(reference: Reference) -> Facts:
    """What an image's name says. Only in a repository named as Ray's own is the tag's version Ray's."""
    facts = from_tag(reference.tag or "")
    is_rays = reference.path.rpartition("/")[2] in _RAY_REPOSITORIES and not (facts.ray or "").startswith(("0.", "1."))
    return facts if is_rays else replace(facts, ray=None)


def _agrees(wanted: str | None, offered: str | None) -> bool:
    return wanted is None or f"{offered}.".startswith(f"{wanted}.")


@dataclass
class Catalogue:
    """Looks each image up once."""

    registries: Registries | None
    """None works offline."""
    _known: dict[Reference, Facts] = field(default_factory=dict)
    _images: dict[Reference, tuple[Content, Descriptor]] = field(default_factory=dict)
    _scanned: dict[Reference, ImageFiles] = field(default_factory=dict)

    def add(self, reference: Reference, content: Content, images: dict[str, Descriptor]) -> None:
        """Take these images, by architecture, for what the reference names. It need not be published."""
        facts = from_name(reference)
        labels: dict[str, str] = {}
        if first := next(iter(images.values()), None):
            self._images[reference] = content, first
            labels = (Manifest.read(content, first).read_config(content).get("config") or {}).get("Labels") or {}
        ray, python = labels.get("io.ray.ray-version"), labels.get("io.ray-buildkit.python")
        self._known[reference] = Facts(True, frozenset(images), ray or facts.ray, python or facts.python)

    def files(self, reference: Reference) -> ImageFiles | None:
        """Read the layers of one architecture of an image that `facts` has found."""
        if reference in self._images and reference not in self._scanned:
            content, image = self._images[reference]
            size = sum(layer.size for layer in Manifest.read(content, image).layers)
            if size > _LARGEST_DOWNLOAD and not isinstance(content, KeepsNotes):
                cause = f"it has {size / 1e9:.1f} GB, and `check` downloads at most {_LARGEST_DOWNLOAD / 1e9:.0f} GB"
                raise Failure(cause, "Run the file with `ray-buildkit e2e --manifest`.")
            self._scanned[reference] = ImageFiles(content, image)
        return self._scanned.get(reference)

    def facts(self, reference: Reference) -> Facts:
        """From its labels, or else its name."""
        if reference not in self._known:
            self._known[reference] = self._look_up(reference)
        return self._known[reference]

    def _look_up(self, reference: Reference) -> Facts:
        facts = from_name(reference)
        if self.registries is None:
            return facts
        repository = self.registries.repository(reference)
        root = repository.resolve(reference.selector)
        if root is None:
            return replace(facts, exists=False)
        self.add(reference, repository, images_of(repository, root))
        return self._known[reference]

    def alternative(self, reference: Reference, needed: frozenset[str]) -> str | None:
        """A tag of the same version, Ray and Python that has the needed architectures; offline, the likely one."""
        tag = reference.tag or "latest"
        plain = tag.removesuffix(AARCH64)
        guesses = [plain] if tag != plain else [tag + AARCH64]
        if self.registries is None:
            return guesses[0]
        wanted = self.facts(reference)
        if not wanted.exists:
            version = tag.partition("-")[0]
            offered = [
                each for each in self.registries.repository(reference).tags() if each.partition("-")[0] == version
            ]
            guesses += difflib.get_close_matches(tag, offered, n=4, cutoff=0.4)
        for guess in guesses:
            facts = self.facts(Reference(reference.host, reference.path, guess))
            is_alike = _agrees(wanted.ray, facts.ray) and _agrees(wanted.python, facts.python)
            if facts.exists and is_alike and needed <= (facts.architectures or set()):
                return guess
        return None
