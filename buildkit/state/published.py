"""Read receipts back from the annotations of a published list. `publish/lists.py` writes them.

All work that is reused from a registry is found here, and only in the lists that the run trusts.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter, ValidationError

from buildkit.matrix.plan.images import Target
from buildkit.registry import manifests
from buildkit.registry.manifests import Descriptor, Manifest
from buildkit.registry.registry import Repository
from buildkit.registry.transport import RegistryError
from buildkit.results import LEVELS, Demand, Demands, Result
from buildkit.state.receipts import Evidence, Receipt

FINGERPRINT = "io.ray-buildkit.fingerprint"
SUITE = "io.ray-buildkit.smoke.suite"
LEVEL = "io.ray-buildkit.smoke.level"
CHECKS = "io.ray-buildkit.smoke.checks"
DEMANDS = "io.ray-buildkit.smoke.demands."
"""Followed by the name of a check."""
ATTACHMENT = "io.ray-buildkit.attachment"
REPOSITORY = "org.opencontainers.image.source"
COMMIT = "org.opencontainers.image.revision"
_MOST_OTHER_TAGS = 8
_REPORT = TypeAdapter(tuple[Demand, ...])


@dataclass(frozen=True)
class PublishedList:
    """A manifest list that this run may believe."""

    repository: Repository
    reference: str
    """As REPOSITORY@DIGEST."""
    entries: Sequence[Descriptor]
    origin: Mapping[str, str] = field(default_factory=dict)
    """The annotations that name the repository and the commit at which its images were built."""


def proof_tag(fingerprint: str) -> str:
    """Where a target's inputs and checks are recorded when its image's own list, which must not change, lacks them."""
    return f"proof-{fingerprint[:40]}"


def demand_annotations(demands: Demands) -> dict[str, str]:
    """Return the annotations of a list's entry that hold what the app asked of Ray."""
    return {f"{DEMANDS}{check}": _REPORT.dump_json(reported).decode() for check, reported in sorted(demands.items())}


def _demands_in(annotations: Mapping[str, str]) -> Demands:
    """One that cannot be read counts as not reported, and the deploy files say so."""
    found = {}
    for key in (key for key in annotations if key.startswith(DEMANDS)):
        with suppress(ValidationError):
            found[key.removeprefix(DEMANDS)] = _REPORT.validate_json(annotations[key])
    return found


def _as_version(tag: str) -> tuple[bool, list[int]]:
    """Sort tags so that the highest version is the last."""
    return bool(re.match(r"v?\d+\.\d", tag)), [int(number) for number in re.findall(r"\d+", tag)]


def _tags_to_search(repository: Repository, planned_tags: Sequence[str]) -> list[str]:
    """Return where to look for work to reuse: the planned tags, the highest versions, and the tags listed last."""
    listed = [tag for tag in repository.tags() if not tag.startswith(("sha256-", "proof-"))]
    others = [tag for tag in listed if tag not in planned_tags and not tag.endswith("-aarch64")]
    highest = sorted(others, key=_as_version, reverse=True)[: _MOST_OTHER_TAGS // 2]
    last = [tag for tag in reversed(others) if tag not in highest][: _MOST_OTHER_TAGS // 2]
    return [*(tag for tag in planned_tags if tag in listed), *highest, *last]


def _lists_under(repository: Repository, tags: Sequence[str]) -> Iterator[PublishedList]:
    seen: set[Descriptor] = set()
    for root in filter(None, map(repository.resolve, tags)):
        reference = f"{repository.name}@{root.digest}"
        if root.is_list and root not in seen and repository.trusts(reference):
            data = repository.manifest(root)
            stated = manifests.decode(data, reference).get("annotations") or {}
            origin = {key: str(stated[key]) for key in (REPOSITORY, COMMIT) if key in stated}
            yield PublishedList(repository, reference, manifests.entries(data), origin)
        seen.add(root)


def earlier_lists(repository: Repository, planned_tags: Sequence[str]) -> Iterator[PublishedList]:
    """Yield the lists that may hold work to reuse, the likeliest first. Requests are made as the caller reads on."""
    yield from _lists_under(repository, _tags_to_search(repository, planned_tags))


def published_receipt(repository: Repository, target: Target, fingerprint: str) -> Receipt | None:
    """A receipt for a target that is published already, from these very inputs."""

    def first_under(tags: Sequence[str]) -> Receipt | None:
        receipts = (receipt_in(each, target, fingerprint) for each in _lists_under(repository, tags))
        return next(filter(None, receipts), None)

    home, aside = first_under(target.image.home_tags), first_under([proof_tag(fingerprint)])
    # Of two digests from the same inputs, the one that the tag holds counts.
    return aside if home is None or (aside and aside.image == home.image) else home


def receipt_in(published: PublishedList, target: Target, fingerprint: str | None = None) -> Receipt | None:
    """Return the receipt in a list for these inputs, or with no fingerprint for whichever inputs it has."""
    repository, listed, relies_on = published.repository, published.entries, (published.reference,)
    ours = (entry for entry in listed if entry.arch == target.arch and FINGERPRINT in entry.annotations)
    entry = next((entry for entry in ours if fingerprint in (None, entry.annotations[FINGERPRINT])), None)
    if entry is None or (level := entry.annotations.get(LEVEL)) not in LEVELS:
        return None
    # A list of the first release names no checks, so it settles none.
    checks = dict(pair.partition("=")[::2] for pair in entry.annotations.get(CHECKS, "").split(",") if pair)
    suite, results = entry.annotations.get(SUITE, ""), (note(target.id, str(level)),)
    evidence = Evidence(entry.digest, str(level), suite, results, inherited=checks, relies_on=relies_on)
    evidence = replace(evidence, inherited_demands=_demands_in(entry.annotations))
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
    receipt = Receipt(target.id, entry.annotations[FINGERPRINT], image, layers, attachments, smoke=evidence)
    return replace(receipt, relies_on=relies_on, origin=published.origin)


def note(target: str, level: str) -> Result:
    """What stands in for results that only a published list vouches for."""
    detail = f"not run here: it passed level {level} when it was published"
    return Result(target, "published", "skipped", "static", 0.0, detail)
