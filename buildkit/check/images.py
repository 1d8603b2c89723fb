"""What an image that a manifest names really is, or offline, what its tag says."""

import difflib
import re
from dataclasses import dataclass, field, replace

from buildkit.oci.manifests import Manifest, images_of
from buildkit.oci.reference import Reference
from buildkit.oci.registry import Registries
from buildkit.plan import tags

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
    only_arm = frozenset({"arm64"}) if tag.endswith(tags.AARCH64) else None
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
        images = images_of(repository, root)
        configs = [Manifest.read(repository, image).read_config(repository) for image in list(images.values())[:1]]
        labels = next(((config.get("config") or {}).get("Labels") for config in configs), None) or {}
        ray, python = labels.get("io.ray.ray-version"), labels.get("io.ray-buildkit.python")
        return Facts(True, frozenset(images), ray or facts.ray, python or facts.python)

    def alternative(self, reference: Reference, needed: frozenset[str]) -> str | None:
        """A tag of the same version, Ray and Python that has the needed architectures; offline, the likely one."""
        tag = reference.tag or "latest"
        plain = tag.removesuffix(tags.AARCH64)
        guesses = [plain] if tag != plain else [tag + tags.AARCH64]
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
