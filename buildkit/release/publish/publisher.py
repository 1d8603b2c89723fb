"""Write the tags of images that have passed: first the content, then revisions, exact tags and moving tags."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from buildkit.checks.diff import Diff
from buildkit.errors import Failure
from buildkit.matrix.plan import tags
from buildkit.matrix.plan.images import Image
from buildkit.registry import manifests
from buildkit.registry.registry import Registries, Repository
from buildkit.registry.transport import RegistryError, is_transient
from buildkit.release.publish import claims, lists, same_source
from buildkit.release.publish.changes import (
    Change,
    Rule,
    holds_newer,
    is_protected,
    is_taken,
    left_behind,
    plan_changes,
    refuse_conflicts,
    taken_by_another,
)
from buildkit.release.publish.signing import Signer
from buildkit.release.publish.upload import Uploader
from buildkit.results import Result, Status
from buildkit.state.own_source import OwnSource
from buildkit.state.published import proof_tag
from buildkit.state.receipts import Receipt
from buildkit.util import tasks
from buildkit.util.progress import Progress

UNSEEN = "does not exist yet, or this account may not see it. Asking for more would create it."


@dataclass
class Outcome:
    """What became of one image."""

    image: Image
    receipts: dict[str, Receipt] = field(default_factory=dict)
    """By architecture."""
    problem: str | None = None
    changes: list[Change] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    not_ready: bool = False
    """Whether the problem is only that this machine could not run a check."""
    ray_version: str | None = None
    """As its lock has it."""
    e2e: list[Result] = field(default_factory=list)
    scan: list[Result] = field(default_factory=list)
    diff: Diff | None = None
    """Against what its tag held."""
    source: OwnSource | None = None
    """The source that its version stands for, if it is an app or the operator."""
    may_be_shared: bool = False
    """Whether its files may go to another registry than the default local one."""
    is_signed: bool = False
    """Whether this run's signer has signed its lists, now or before."""

    @property
    def digest(self) -> str | None:
        """The digest of the list under the most exact tag."""
        return self.changes[0].digest if self.changes else None

    @property
    def results(self) -> list[Result]:
        """Those of every check and gate, and one more that says whether the image was held back."""
        smoke = [result for each in self.receipts.values() if each.evidence for result in each.evidence.results]
        status: Status = "failed" if self.problem else "passed"
        whole = Result(self.image.id, "release", status, "static", 0.0, self.problem or "nothing holds it back")
        return [*smoke, *self.scan, *self.e2e, whole]

    @property
    def has_conflict(self) -> bool:
        """Whether the image is held back because one of its tags is published with other content."""
        return any(change.is_conflict for change in self.changes)


class TagWriter(ABC):
    """Follows the rules for tags. A subclass says where the lists and their content come from."""

    def __init__(self, registries: Registries, progress: Progress, overwrite: bool) -> None:
        self.registries = registries
        self.progress = progress
        self.overwrite = overwrite

    @abstractmethod
    def _changes(self, outcome: Outcome, repository: Repository) -> list[Change]:
        """Plan a change for each tag."""

    @abstractmethod
    def _refuse_other_source(self, outcome: Outcome, repository: Repository) -> None:
        """Raise Failure if a revision would replace an image of other source code."""

    @abstractmethod
    def _check_rights(self, outcome: Outcome, repository: Repository) -> None:
        """Raise Failure if something is to be written, and the account may not push."""

    @abstractmethod
    def _upload(self, outcome: Outcome, repository: Repository) -> None:
        """Put all that the lists need into the repository, with their signatures."""

    @abstractmethod
    def _finish(self, outcome: Outcome, repository: Repository) -> None:
        """Do what is left when the tags are written."""

    def publish(self, outcomes: Sequence[Outcome], *, dry_run: bool = False) -> None:
        """Publish each image that has no problem yet. A failure becomes that image's problem."""
        repositories = dict.fromkeys(self.registries.repository(outcome.image.repository) for outcome in outcomes)
        for repository in repositories:
            repository.access.intent = "dry run" if dry_run else "push"
        self._each(self._plan, outcomes)
        if dry_run:
            for repository in repositories:
                if repository.is_presumed_new:
                    self.progress.warn(f"{repository.name} {UNSEEN} Its tags are shown as new.")
            return
        for step in (self._check_rights, self._upload, self._refuse_rivals, self._claim):
            self._each(step, outcomes)
        if claimed := [outcome for outcome in outcomes if outcome.written]:
            claims.wait_for_rivals(self.registries.repository(claimed[0].image.repository))
        self._each(self._confirm_claim, claimed)
        for step in (self._write_fixed, self._write_exact, self._write_moving, self._finish):
            self._each(step, outcomes)

    def _each(self, step: Callable[[Outcome, Repository], None], outcomes: Sequence[Outcome]) -> None:
        def attempt(outcome: Outcome) -> None:
            try:
                step(outcome, self.registries.repository(outcome.image.repository))
            except Failure as error:
                outcome.problem = str(error)

        tasks.each(attempt, [outcome for outcome in outcomes if not outcome.problem], limit=2)

    def _plan(self, outcome: Outcome, repository: Repository) -> None:
        outcome.changes = [
            replace(change, is_conflict=change.action == "moving" and self._is_protected(change))
            for change in self._changes(outcome, repository)
        ]
        refuse_conflicts(outcome.image, outcome.changes)
        self._refuse_other_source(outcome, repository)

    def _is_protected(self, change: Change) -> bool:
        return is_protected(change, self.overwrite)

    def _refuse_rivals(self, outcome: Outcome, repository: Repository) -> None:
        """The upload took time, in which another publisher may have taken a version tag."""
        for change in outcome.changes:
            if change.writes:
                self._refuse_rival(outcome, repository, change)

    def _refuse_rival(self, outcome: Outcome, repository: Repository, change: Change) -> None:
        if self._is_protected(change) and is_taken(repository, change):
            raise taken_by_another(outcome.image, change)

    def _new_protected(self, outcome: Outcome) -> list[Change]:
        """The protected tags that this run creates for its own images, the most exact first."""
        new = (change for change in outcome.changes if change.writes and not change.is_earlier)
        return [change for change in new if self._is_protected(change)]

    def _claim(self, outcome: Outcome, repository: Repository) -> None:
        """Write the first of the new protected tags alone. The module `claims` says why."""
        for claim in self._new_protected(outcome)[:1]:
            self._refuse_rival(outcome, repository, claim)
            repository.push_manifest(claim.data, manifests.INDEX, claim.tag)
            outcome.written.append(claim.tag)

    def _confirm_claim(self, outcome: Outcome, repository: Repository) -> None:
        claim, *others = self._new_protected(outcome)
        outcome.written.remove(claim.tag)  # a claim that was lost does not count as written
        if claims.confirm(repository, outcome.image, claim, others):
            outcome.written.append(claim.tag)
        else:  # the other tags must get the list that the first one holds
            self._plan(outcome, repository)

    def _write(self, outcome: Outcome, repository: Repository, *rules: Rule) -> Iterator[str]:
        """Write the tags under these rules, yielding each."""
        for index, change in enumerate(outcome.changes):
            if not change.writes or change.rule not in rules or change.tag in outcome.written:
                continue
            self._refuse_rival(outcome, repository, change)
            if change.rule != "fixed":
                held = repository.resolve(change.tag)  # another publisher may have moved it forward meanwhile
                if holds_newer(repository, outcome.image, change.tag, held):
                    outcome.changes[index] = replace(change, action="kept", before=held.digest if held else None)
                    continue
            repository.push_manifest(change.data, manifests.INDEX, change.tag)
            yield change.tag

    def _read_back(self, outcome: Outcome, repository: Repository, rule: Rule) -> None:
        """Make sure that the protected tags under this rule are all ours, before a less exact tag follows them."""
        if written := [change for change in self._new_protected(outcome) if change.rule == rule]:
            claims.read_back(repository, outcome.image, written[0], written[1:])

    def _write_fixed(self, outcome: Outcome, repository: Repository) -> None:
        outcome.written.extend(self._write(outcome, repository, "fixed"))
        self._read_back(outcome, repository, "fixed")

    def _write_exact(self, outcome: Outcome, repository: Repository) -> None:
        outcome.written.extend(self._write(outcome, repository, "exact", "follows"))
        self._read_back(outcome, repository, "exact")

    def _write_moving(self, outcome: Outcome, repository: Repository) -> None:
        for tag in self._write(outcome, repository, "moving", "foreign"):
            outcome.written.append(tag)
            if warning := left_behind(repository, outcome.image, tag):
                self.progress.warn(f"{repository.name}:{warning}.")
        if unwritten := [change.tag for change in outcome.changes if change.action == "kept" and not change.before]:
            other = tags.counterpart(unwritten[0])
            self.progress.warn(f"{repository.name}:{unwritten[0]} is not written, since {other} holds a newer version.")


class Publisher(TagWriter):
    """Writes the tags of images that have passed, from their receipts."""

    def __init__(
        self,
        registries: Registries,
        uploader: Uploader,
        progress: Progress,
        overwrite: bool = False,
        signer: Signer | None = None,
    ) -> None:
        super().__init__(registries, progress, overwrite)
        self.uploader = uploader
        self.signer = signer

    def _changes(self, outcome: Outcome, repository: Repository) -> list[Change]:
        image, annotations = outcome.image, _annotations(outcome)
        wanted = {
            archs: lists.make(image, [outcome.receipts[arch] for arch in archs], annotations)
            for archs in set(image.tag_platforms.values())
        }
        return plan_changes(repository, image, wanted)

    def _refuse_other_source(self, outcome: Outcome, repository: Repository) -> None:
        """Not even -rN is written, because deploy files name that tag, and it would say that this is the version."""
        if outcome.source is None:
            return
        image, store = outcome.image, self.uploader.store
        built = {
            arch: (store if store.holds(receipt.image) else repository, receipt.image)
            for arch, receipt in outcome.receipts.items()
        }
        moving = [change for change in outcome.changes if change.action == "moving"]
        first_tags: dict[str | None, str] = {}
        for change in moving:
            first_tags.setdefault(change.before, change.tag)
        for before, tag in first_tags.items():
            root = repository.resolve(str(before))
            if root and (why := same_source.objection(outcome.source, repository, root, built)):
                outcome.changes = [replace(change, is_conflict=change in moving) for change in outcome.changes]
                raise Failure(
                    f"{repository.name}:{tag} holds {image.version}, whose revisions may change only its "
                    f"dependencies, but {why}. No tag of this image moves.",
                    same_source.remedy(outcome.source),
                )

    def _check_rights(self, outcome: Outcome, repository: Repository) -> None:
        if any(change.writes for change in outcome.changes):
            self.uploader.require_rights(repository)

    def _upload(self, outcome: Outcome, repository: Repository) -> None:
        wanted = _lists_to_upload(outcome)
        with self.progress.transfer(f"upload {outcome.image.id}") as transfer:
            entries = [entry for data in wanted.values() for entry in manifests.entries(data)]
            self.uploader.ensure(repository, entries, transfer)
        for data in wanted.values():
            self._sign(repository, data)
        outcome.is_signed = bool(self.signer and wanted)

    def _sign(self, repository: Repository, data: bytes) -> None:
        if self.signer is None:
            return
        digest = manifests.digest_of(data)
        if not repository.resolve(digest):
            repository.push_manifest(data, manifests.INDEX)
            repository.wait_for(digest)  # cosign reads it back
        self.signer.sign(repository, digest, self.progress)

    def _finish(self, outcome: Outcome, repository: Repository) -> None:
        """Let the registry know of inputs and checks that changed nothing under the tags."""
        if outcome.image.home_tag in outcome.written:
            repository.wait_for(outcome.image.home_tag)
        origin = lists.origin_of_builds(outcome.receipts.values())
        uploaded = {entry.digest for data in _lists_to_upload(outcome).values() for entry in manifests.entries(data)}
        for target in outcome.image.targets:
            receipt = outcome.receipts[target.arch]
            if lists.is_recorded(repository, target, receipt):
                continue
            if receipt.image.digest not in uploaded and not repository.resolve(receipt.image.digest):
                continue  # each of its tags was kept, and a list cannot name an image that is not there
            proof = lists.make(outcome.image, [replace(receipt, attachments={})], origin)
            try:
                self._sign(repository, proof)
                repository.push_manifest(proof, manifests.INDEX, proof_tag(receipt.fingerprint))
            except RegistryError as error:
                if is_transient(error):
                    raise
                self.progress.warn(f"other machines will build or test {target.id} again: {error.cause}")


def _lists_to_upload(outcome: Outcome) -> dict[str, bytes]:
    """By digest."""
    changes = (change for change in outcome.changes if change.action != "kept" and not change.is_earlier)
    return {change.digest: change.data for change in changes}


def _annotations(outcome: Outcome) -> Mapping[str, str]:
    """Nothing in them depends on where or when the image is published, so that one build has one digest."""
    return {
        **lists.origin_of_builds(outcome.receipts.values()),
        **({lists.OWN_SOURCE: outcome.source.digest} if outcome.source else {}),
        lists.AUDIENCE: lists.ANYWHERE if outcome.may_be_shared else lists.THIS_MACHINE,
    }
