"""Receipts -> tags. Content goes first, then exact tags, then moving ones; each tag is written once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from buildkit.build.receipts import Receipt
from buildkit.errors import Failure
from buildkit.oci import manifests
from buildkit.oci.registry import Registries, Repository
from buildkit.plan import tags
from buildkit.plan.images import Image
from buildkit.publish.changes import Change, holds_newer, plan_changes
from buildkit.publish.supply import Signer
from buildkit.publish.upload import Uploader
from buildkit.util import tasks
from buildkit.util.progress import Progress


@dataclass
class Outcome:
    """What became of one image."""

    image: Image
    receipts: dict[str, Receipt] = field(default_factory=dict)
    """By architecture."""
    problem: str | None = None
    changes: list[Change] = field(default_factory=list)
    written: list[str] = field(default_factory=list)

    @property
    def digest(self) -> str | None:
        """Of the list under the most exact tag."""
        return self.changes[0].digest if self.changes else None


@dataclass(frozen=True)
class Publisher:
    registries: Registries
    uploader: Uploader
    progress: Progress
    overwrite: bool = False
    signer: Signer | None = None

    def publish(self, outcomes: Sequence[Outcome], *, dry_run: bool = False) -> None:
        """Publish each image that has no problem yet. A failure becomes that image's problem."""
        self._each(self._plan, outcomes)
        if dry_run:
            return
        self.refuse_overwrites(outcomes)
        self._each(self._check_rights, outcomes)
        self._each(self._upload, outcomes)
        self._each(lambda outcome, repository: self._write(outcome, repository, moving=False), outcomes)
        self._each(lambda outcome, repository: self._write(outcome, repository, moving=True), outcomes)

    def _each(self, step: Callable[[Outcome, Repository], None], outcomes: Sequence[Outcome]) -> None:
        def attempt(outcome: Outcome) -> None:
            try:
                step(outcome, self.registries.repository(outcome.image.repository))
            except Failure as error:
                outcome.problem = str(error)

        tasks.each(attempt, [outcome for outcome in outcomes if not outcome.problem], limit=2)

    def _plan(self, outcome: Outcome, repository: Repository) -> None:
        outcome.changes = plan_changes(repository, outcome.image, outcome.receipts)

    def refuse_overwrites(self, outcomes: Sequence[Outcome]) -> None:
        taken = [
            f"{outcome.image.repository}:{change.tag}"
            for outcome in outcomes
            for change in outcome.changes
            if change.action == "moving" and not tags.is_moving(change.tag)
        ]
        if taken and not self.overwrite:
            more = f" and {len(taken) - 3} more" if len(taken) > 3 else ""
            raise Failure(
                f"{', '.join(taken[:3])}{more}: published already, with other content. No tag was moved.",
                "`publish --dry-run` shows the digests. To replace them, pass --overwrite.",
            )

    def _check_rights(self, outcome: Outcome, repository: Repository) -> None:
        if any(change.writes for change in outcome.changes):
            self.uploader.require_rights(repository)

    def _upload(self, outcome: Outcome, repository: Repository) -> None:
        wanted = {change.digest: change.data for change in outcome.changes if change.action != "kept"}
        with self.progress.step(f"upload {outcome.image.id}"):
            self.uploader.ensure(repository, [entry for data in wanted.values() for entry in manifests.entries(data)])
            for digest, data in wanted.items() if self.signer else ():
                assert self.signer
                if not repository.resolve(digest):
                    repository.push_manifest(data, manifests.INDEX)
                self.signer.sign(repository, digest)

    def _write(self, outcome: Outcome, repository: Repository, *, moving: bool) -> None:
        for index, change in enumerate(outcome.changes):
            if not change.writes or tags.is_moving(change.tag) != moving:
                continue
            tasks.checkpoint()
            # The upload took time, in which another publisher may have moved this tag forward.
            held = repository.resolve(change.tag) if moving else None
            if held and holds_newer(repository, outcome.image, change.tag, held):
                outcome.changes[index] = Change(change.tag, "kept", held.digest, change.data)
            else:
                repository.push_manifest(change.data, manifests.INDEX, change.tag)
                outcome.written.append(change.tag)
