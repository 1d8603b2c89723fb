"""Read receipts back from the annotations of a published list. `publish/lists.py` writes them."""

import re
from collections.abc import Sequence
from dataclasses import replace

from buildkit.matrix.plan.images import Target
from buildkit.registry import manifests
from buildkit.registry.manifests import Manifest
from buildkit.registry.registry import Repository
from buildkit.registry.transport import RegistryError
from buildkit.results import LEVELS, Result
from buildkit.state.receipts import Receipt, Smoke

FINGERPRINT = "io.ray-buildkit.fingerprint"
SUITE = "io.ray-buildkit.smoke.suite"
LEVEL = "io.ray-buildkit.smoke.level"
CHECKS = "io.ray-buildkit.smoke.checks"
ATTACHMENT = "io.ray-buildkit.attachment"
_MOST_OTHER_TAGS = 8


def proof_tag(fingerprint: str) -> str:
    """Where a target's inputs and checks are recorded when its image's own list, which must not change, lacks them."""
    return f"proof-{fingerprint[:40]}"


def _as_version(tag: str) -> tuple[bool, list[int]]:
    """Sort tags so that the highest version is the last."""
    return bool(re.match(r"v?\d+\.\d", tag)), [int(number) for number in re.findall(r"\d+", tag)]


def tags_to_search(repository: Repository, planned_tags: Sequence[str]) -> list[str]:
    """Return where to look for work to reuse: the planned tags, the highest versions, and the tags listed last."""
    listed = [tag for tag in repository.tags() if not tag.startswith(("sha256-", "proof-"))]
    others = [tag for tag in listed if tag not in planned_tags and not tag.endswith("-aarch64")]
    highest = sorted(others, key=_as_version, reverse=True)[: _MOST_OTHER_TAGS // 2]
    last = [tag for tag in reversed(others) if tag not in highest][: _MOST_OTHER_TAGS // 2]
    return [*(tag for tag in planned_tags if tag in listed), *highest, *last]


def published_receipt(repository: Repository, target: Target, fingerprint: str) -> Receipt | None:
    """A receipt for a target that is published already, from these very inputs."""
    at_home = (receipt_under(repository, tag, target, fingerprint) for tag in target.image.home_tags)
    home = next(filter(None, at_home), None)
    aside = receipt_under(repository, proof_tag(fingerprint), target, fingerprint)
    # Of two digests from the same inputs, the one that the tag holds counts.
    return aside if home is None or (aside and aside.image == home.image) else home


def receipt_under(repository: Repository, tag: str, target: Target, fingerprint: str | None = None) -> Receipt | None:
    """Return the receipt in a tag's list for these inputs, or with no fingerprint for whichever inputs it has."""
    root = repository.resolve(tag)
    listed = manifests.entries(repository.manifest(root)) if root else []
    ours = (entry for entry in listed if entry.arch == target.arch and FINGERPRINT in entry.annotations)
    entry = next((entry for entry in ours if fingerprint in (None, entry.annotations[FINGERPRINT])), None)
    if entry is None or (level := entry.annotations.get(LEVEL)) not in LEVELS:
        return None
    smoke = Smoke(entry.digest, str(level), entry.annotations.get(SUITE, ""), (note(target.id, str(level)),))
    if checks := entry.annotations.get(CHECKS):
        inherited = dict(pair.partition("=")[::2] for pair in checks.split(","))
        smoke = replace(smoke, versions={}, inherited=inherited)
    attachments = {
        other.annotations[ATTACHMENT]: other
        for other in listed
        if other.annotations.get(manifests.REFERENCE_DIGEST) == entry.digest and ATTACHMENT in other.annotations
    }
    try:
        layers = Manifest.read(repository, entry).layers
    except RegistryError as error:
        if error.status != 404:
            raise
        return None  # the registry has lost the image that the list names
    image = replace(entry, annotations={})
    return Receipt(target.id, entry.annotations[FINGERPRINT], image, layers, attachments, smoke=smoke)


def note(target: str, level: str) -> Result:
    """What stands in for results that only a published list vouches for."""
    detail = f"not run here: it passed level {level} when it was published"
    return Result(target, "published", "skipped", "static", 0.0, detail)
