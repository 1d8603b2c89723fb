"""What an image that a manifest names really is, or offline, what its tag says."""

import difflib
import re
from dataclasses import dataclass, field, replace

from buildkit.oci.manifests import Manifest, images_of
from buildkit.oci.reference import Reference
from buildkit.oci.registry import Registries
from buildkit.plan import tags


@dataclass(frozen=True)
class Facts:
    """None is unknown."""

    exists: bool | None = None
    architectures: frozenset[str] | None = None
    ray: str | None = None
    python: str | None = None


def from_tag(tag: str) -> Facts:
    ray, python = re.match(r"\d+\.\d+\.\d+(?:rc\d+)?(?=$|[.-])", tag), re.search(r"-py3(\d+)(?=$|-)", tag)
    only_arm = frozenset({"arm64"}) if tag.endswith(tags.AARCH64) else None
    return Facts(None, only_arm, ray and ray[0], python and f"3.{python[1]}")


@dataclass
class Catalogue:
    registries: Registries | None
    """None works offline."""
    _known: dict[Reference, Facts] = field(default_factory=dict)

    def facts(self, reference: Reference) -> Facts:
        if reference not in self._known:
            self._known[reference] = self._look_up(reference)
        return self._known[reference]

    def _look_up(self, reference: Reference) -> Facts:
        facts = from_tag(reference.tag or "")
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
        """A tag of the same repository that has the needed architectures; offline, the likely one."""
        tag = reference.tag or "latest"
        plain = tag.removesuffix(tags.AARCH64)
        guesses = [plain] if tag != plain else [tag + tags.AARCH64]
        if self.registries is None:
            return guesses[0]
        if not self.facts(reference).exists:
            guesses += difflib.get_close_matches(tag, self.registries.repository(reference).tags(), n=4)
        offered = ((guess, self.facts(Reference(reference.host, reference.path, guess))) for guess in guesses)
        return next(
            (guess for guess, facts in offered if facts.exists and needed <= (facts.architectures or set())), None
        )
