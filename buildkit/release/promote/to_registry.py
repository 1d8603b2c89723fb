"""Copy an image into a repository: the content, then what vouches for it, and last the tags."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from buildkit.errors import Failure
from buildkit.matrix.plan import tags
from buildkit.registry import manifests
from buildkit.registry.manifests import Descriptor
from buildkit.registry.oci_archive import OciArchive
from buildkit.registry.registry import Registries, Repository
from buildkit.registry.transport import RegistryError
from buildkit.release.promote.contents import Contents, parts_of, referrers_tag
from buildkit.release.promote.source import Holder, Source
from buildkit.release.publish import lists
from buildkit.release.publish.changes import Change, plan_changes
from buildkit.release.publish.publisher import Outcome, TagWriter
from buildkit.util import tasks
from buildkit.util.progress import Progress

_PARALLEL_BLOBS = 4


@dataclass(frozen=True)
class _Held:
    """One blob in memory."""

    data: bytes

    def manifest(self, descriptor: Descriptor) -> bytes:
        return self.data

    def blob(self, descriptor: Descriptor) -> Iterator[bytes]:
        return iter([self.data])


@dataclass(frozen=True)
class _Relayed:
    """A repository whose blobs are passed on unhashed, since a registry takes a blob only with its right digest."""

    repository: Repository

    def manifest(self, descriptor: Descriptor) -> bytes:
        return self.repository.manifest(descriptor)

    def blob(self, descriptor: Descriptor) -> Iterator[bytes]:
        return manifests.of_its_size(self.repository.download(descriptor), descriptor, "Release the image again.")


def _copy(holder: Holder, repository: Repository, sent: Callable[[int], None], blob: Descriptor) -> bool:
    """Return whether bytes were sent."""
    if isinstance(holder, OciArchive):
        return repository.push_blob(holder, blob, sent=sent)
    neighbour = holder.path if holder.transport is repository.transport else None
    try:
        return repository.push_blob(_Relayed(holder), blob, neighbour, sent=sent)
    except RegistryError as error:
        if error.status == 400:  # if the source's copy is damaged, this says so
            for _ in holder.blob(blob):
                pass
        raise


def _lacking(held: bytes, wanted: bytes) -> list[dict[str, Any]]:
    there = parts_of(held)
    return [part for part in parts_of(wanted) if part not in there]


def _joined(repository: Repository, held: bytes, wanted: bytes) -> bytes:
    """Return a manifest with the signatures of both, or a list with the entries of both."""
    document, parts = manifests.decode(held, "the signatures"), parts_of(held) + _lacking(held, wanted)
    if "manifests" in document:
        return manifests.encode(document | {"manifests": parts})
    rootfs = {"type": "layers", "diff_ids": [part["digest"] for part in parts]}
    config = manifests.encode({"architecture": "", "os": "", "config": {}, "rootfs": rootfs})
    described = Descriptor.of(document["config"]["mediaType"], config)
    repository.push_blob(_Held(config), described)
    return manifests.encode(document | {"config": described.to_json(), "layers": parts})


def _push(repository: Repository, data: bytes, media_type: str, tag: str | None = None) -> None:
    repository.push_manifest(data, manifests.decode(data, "a manifest").get("mediaType") or media_type, tag)


def _is_same_source(held: bytes, wanted: bytes) -> bool:
    """A list states no hash if its image has no source of its own, or if an earlier release wrote it."""
    stated = lists.source_in(wanted)
    return lists.source_in(held) == stated if stated else lists.audience_in(wanted) is not None


class Promoter(TagWriter):
    """Writes the tags of an image that is published elsewhere, with the very same lists."""

    def __init__(
        self, registries: Registries, progress: Progress, overwrite: bool, source: Source, contents: Contents
    ) -> None:
        super().__init__(registries, progress, overwrite)
        self._source, self._contents = source, contents
        self.sent = 0
        """The size of the blobs that were neither there nor mounted."""

    def _each(self, step: Callable[[Outcome, Repository], None], outcomes: Sequence[Outcome]) -> None:
        """There is no other image to go on with, so a failure ends the run."""
        for outcome in outcomes:
            step(outcome, self.registries.repository(outcome.image.repository))

    def _changes(self, outcome: Outcome, repository: Repository) -> list[Change]:
        return plan_changes(repository, outcome.image, self._source.all_lists, is_copy=True)

    def _refuse_other_source(self, outcome: Outcome, repository: Repository) -> None:
        """The source code is not at hand. Both lists must state the same hash, or the source must have both."""
        for change in outcome.changes:
            if self.overwrite or change.action != "moving" or change.rule != "follows":
                continue
            root = repository.resolve(str(change.before))
            if root is None or _is_same_source(held := repository.manifest(root), change.data):
                continue
            if self._source.holder.resolve(tags.revised(change.tag, lists.revision_in(held))) != root:
                outcome.changes = [replace(each, is_conflict=each is change) for each in outcome.changes]
                raise Failure(
                    f"{repository.name}:{change.tag} holds {outcome.image.version}, whose revisions may change only "
                    f"its dependencies, and nothing shows that {self._source.name} is of the same source code. "
                    "No tag of this image moves.",
                    "Give the image a new version. If it is meant to replace that one, pass --overwrite.",
                )

    def _check_rights(self, outcome: Outcome, repository: Repository) -> None:
        if any(change.writes for change in outcome.changes):
            repository.check_push()

    def _upload(self, outcome: Outcome, repository: Repository) -> None:
        """This also runs if no tag is to change, and so it restores whatever the destination has lost."""
        contents, blobs = self._contents, self._contents.blobs
        with self.progress.transfer(f"copy to {repository.name}", sum(blob.size for blob in blobs)) as transfer:
            copy = partial(_copy, self._source.holder, repository, transfer.advance)
            were_sent = tasks.each(copy, blobs, _PARALLEL_BLOBS)
        self.sent = sum(blob.size for blob, was_sent in zip(blobs, were_sent, strict=True) if was_sent)
        for entry in self._by_digest():
            if not repository.resolve(entry.digest):
                _push(repository, contents.manifests[entry], entry.media_type)
        for tag, entry in self._statements(repository).items():
            self._add_statements(repository, tag, entry)
        for tag, entry in contents.proofs.items():
            held = repository.resolve(tag)
            if not held or (held != entry and lists.says_no_more(repository.manifest(held), contents.manifest(entry))):
                _push(repository, contents.manifest(entry), entry.media_type, tag)
        with self.progress.step(f"verify {repository.name}"):
            self._verify_contents(repository)

    def _by_digest(self) -> list[Descriptor]:
        tagged = {*self._contents.signatures.values(), *self._contents.referrers.values()}
        return [entry for entry in self._contents.manifests if entry not in tagged]

    def _statements(self, repository: Repository) -> dict[str, Descriptor]:
        """The tags of signatures, and those of referrers if the registry does not list them by itself."""
        unlisted = (item for item in self._contents.referrers.items() if repository.referrers(item[0]) is None)
        return self._contents.signatures | {referrers_tag(digest): entry for digest, entry in unlisted}

    def _add_statements(self, repository: Repository, tag: str, entry: Descriptor) -> None:
        """The destination keeps the signatures that it has, such as that of the team which runs it."""
        root, data = repository.resolve(tag), self._contents.manifest(entry)
        held = repository.manifest(root) if root else None
        if held is None or _lacking(held, data):
            whole = _joined(repository, held, data) if held and _lacking(data, held) else data
            _push(repository, whole, entry.media_type, tag)

    def _require(self, repository: Repository, what: str, is_there: Callable[[], object]) -> None:
        """Some registries need a moment to show what was just written."""
        if not tasks.poll(is_there, repository.transport.retries.patience):
            raise Failure(
                f"{repository.name} does not hold {what} after the copy.",
                "Run the command again. If that does not help, look at the registry's rules for removing content.",
            )

    def _verify_contents(self, repository: Repository) -> None:
        def has_statements(tag: str, entry: Descriptor) -> bool:
            root = repository.resolve(tag)
            return root is not None and not _lacking(repository.manifest(root), self._contents.manifest(entry))

        wanted: dict[str, Callable[[], object]] = {
            **{f"the blob {blob.digest}": partial(repository.has_whole_blob, blob) for blob in self._contents.blobs},
            **{f"the manifest {each.digest}": partial(repository.resolve, each.digest) for each in self._by_digest()},
            **{f"the tag {tag}": partial(repository.resolve, tag) for tag in self._contents.proofs},
            **{
                f"all of {tag}": partial(has_statements, tag, each)
                for tag, each in self._statements(repository).items()
            },
        }
        tasks.each(lambda what: self._require(repository, what, wanted[what]), wanted, _PARALLEL_BLOBS)

    def _finish(self, outcome: Outcome, repository: Repository) -> None:
        def holds(change: Change) -> bool:
            return (root := repository.resolve(change.tag)) is not None and root.digest == change.digest

        for change in outcome.changes:
            if change.action != "kept":
                self._require(repository, f"{change.digest} under {change.tag}", partial(holds, change))
