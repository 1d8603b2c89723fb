"""The image that is to be promoted: where it is, whether it may go, and which tags it gets.

All of that is read from the source itself, since a promotion has no matrix.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from buildkit.errors import BadInput, Failure
from buildkit.matrix import values
from buildkit.matrix.model import Contents
from buildkit.matrix.plan import tags
from buildkit.matrix.plan.images import Image
from buildkit.registry import manifests, oci_archive
from buildkit.registry.manifests import Descriptor
from buildkit.registry.oci_archive import OciArchive
from buildkit.registry.reference import Reference, is_loopback
from buildkit.registry.registry import Registries, Repository
from buildkit.release import destination
from buildkit.release.local_registry import is_default
from buildkit.release.publish import lists
from buildkit.release.publish.changes import Lists
from buildkit.results import LEVELS
from buildkit.state import published
from buildkit.util import tasks
from buildkit.util.arch import ARCHITECTURES

Holder = Repository | OciArchive
_ARM64 = ("arm64",)


@dataclass(frozen=True)
class PromotedImage(Image):
    """An image as its published list describes it."""

    is_ray: bool = field(kw_only=True)
    """Whether it is one of Ray's own images, whose tags have further spellings."""

    def is_moving(self, tag: str) -> bool:
        return tags.is_moving(tag, of_ray=self.is_ray)


def parse(text: str) -> Reference:
    """Read a name that states its registry, so that a mistyped one is never sent to Docker Hub."""
    try:
        reference = Reference.parse(text)
    except ValueError as error:
        raise BadInput(str(error), "For a file, write oci-archive:FILE.") from None
    host, slash, _ = text.partition("/")
    if not (slash and (set(host) & {".", ":"} or host == "localhost")):
        raise BadInput(
            f"{text} names no registry.",
            f"For Docker Hub, write docker.io/{text}. For a file, write {oci_archive.PREFIX}{text}.",
        )
    return reference


@dataclass(frozen=True)
class Source:
    """A published list, and the repository or the archive that holds it."""

    name: str
    holder: Holder
    root: Descriptor
    tag: str | None
    """The one by which it was found."""

    @classmethod
    def find(cls, text: str, registries: Registries) -> "Source":
        if text.startswith(oci_archive.PREFIX):
            path, wanted = oci_archive.split(text)
            archive = OciArchive(path)
            tag, entry = archive.image(wanted)
            return cls(text, archive, entry, tag)
        reference = parse(text)
        destination.require_answer(reference.repository, registries)
        repository = registries.repository(reference)
        if (root := repository.resolve(reference.selector)) is None:
            raise BadInput(f"{reference} is not in the registry.", "Check the name and the tag.")
        return cls(text, repository, root, reference.tag if reference.digest else reference.selector)

    @cached_property
    def data(self) -> bytes:
        return self.holder.manifest(self.root)

    @cached_property
    def all_tags(self) -> list[str]:
        return self.holder.tags()

    @cached_property
    def level(self) -> str:
        """The level that every architecture has passed. Raises Failure if the list does not record that."""
        images = [entry for entry in manifests.entries(self.data) if not entry.is_attachment]
        levels = [entry.annotations.get(published.LEVEL, "") for entry in images]
        is_ours = all(published.FINGERPRINT in entry.annotations and entry.arch in ARCHITECTURES for entry in images)
        if not (images and is_ours and set(levels) <= set(LEVELS)):
            raise Failure(
                f"{self.name} has no record of a pass, so it is not promoted.",
                "Name a tag that `ray-buildkit release` has written, or the digest of its whole list.",
            )
        return min(levels, key=LEVELS.index)

    @cached_property
    def _version(self) -> str:
        return lists.version_of(self.holder, self.root) or ""

    @cached_property
    def _id(self) -> str | None:
        return lists.image_id_of(self.holder, self.root)

    @property
    def _is_ray(self) -> bool:
        return (self._id or "").startswith("ray-")

    @property
    def _architectures(self) -> tuple[str, ...]:
        return tuple(arch for arch, _ in lists.children(self.data))

    def _spells_version(self, name: str) -> bool:
        return name == self._version or (self._is_ray and name.startswith(f"{self._version}-"))

    @cached_property
    def _version_tags(self) -> dict[str, str]:
        """The tags that hold this list as its version, the most exact first, each with its name without suffixes."""
        suffix, revision = "" if "amd64" in self._architectures else tags.AARCH64, lists.revision_in(self.data)
        names = {self._version, *(tags.revised_name(tag) or tag.removesuffix(tags.AARCH64) for tag in self.all_tags)}
        spellings = sorted(filter(self._spells_version, names), key=lambda name: (-name.count("-"), name))
        wanted = {tag + suffix: name for name in spellings for tag in (tags.revised(name, revision), name)}
        held = tasks.each(self.holder.resolve, wanted, limit=4)
        return {tag: name for (tag, name), root in zip(wanted.items(), held, strict=True) if root == self.root}

    def _refuse_proof(self) -> None:
        """A proof is a list too, but of one architecture, and with no attachments."""
        first = manifests.entries(self.data)[0].annotations.get(published.FINGERPRINT, "")
        if not self._version_tags and self.holder.resolve(published.proof_tag(first)) == self.root:
            raise BadInput(f"{self.name} is the record of a check, and no release.", "Name the image's version.")

    def _refuse_untrue_commit(self, name: str) -> None:
        """A release gives such a tag only to committed files, so one that the source has is true."""
        commit = lists.origin_in(self.data)["commit"] or ""
        own = name if "amd64" in self._architectures else name + tags.AARCH64
        if commit.endswith("-dirty") and tags.names_commit(name, commit) and self.holder.resolve(own) != self.root:
            raise BadInput(
                f"--tag {name} names a commit, but {self.name} was built from a checkout that differed from it.",
                "Release it with that tag first, or choose a tag that names no commit.",
            )

    def _names(self, chosen: Sequence[str]) -> list[str]:
        if not chosen and self._version_tags:
            return list(dict.fromkeys(self._version_tags.values()))
        if not (chosen or self.tag):
            raise BadInput(f"no tag of its version holds {self.name}.", "Say which tags it is to get, with --tag.")
        names = list(dict.fromkeys(chosen or [str(self.tag).removesuffix(tags.AARCH64)]))
        for name in names:
            try:
                values.tag(name)
            except ValueError as error:
                raise BadInput(f"--tag: {error}") from None
            self._refuse_untrue_commit(name)
            is_reserved = name.startswith(("proof-", "sha256-")) or name.endswith(tags.AARCH64)
            if is_reserved or tags.names_revision(name, self._version):
                raise BadInput(
                    f"{name} cannot be chosen as a tag: -rN, -aarch64, proof- and sha256- have their own meanings.",
                    f"Choose another with --tag. The tag {self._version} comes with its -rN and -aarch64 spellings.",
                )
        return names

    def as_image(self, repository: str, chosen: Sequence[str]) -> Image:
        """Return the image with the tags that it gets: the `chosen` ones, or else those that it has as a version.

        An image that was released only under --tag keeps the tag by which it was found, and has no revision.
        """
        self._refuse_proof()
        names, revision = self._names(chosen), lists.revision_in(self.data)
        is_version = any(map(self._spells_version, names)) and bool(self._version_tags or revision)
        plain, aarch64 = tags.split(names, self._architectures)
        image = PromotedImage(
            id=self._id or repository.rpartition("/")[2],
            kind="promoted",
            repository=repository,
            version=self._version,
            base="",
            architectures=self._architectures,
            tags=plain,
            aarch64_tags=aarch64,
            contents=Contents.model_construct(),
            revision=0 if is_version else None,
            is_ray=self._is_ray,
        )
        return image.at_revision(revision)

    @cached_property
    def all_lists(self) -> Lists:
        """The list itself, and the one for its -aarch64 tags."""
        found = {self._architectures: self.data}
        return found | {_ARM64: self._arm64_list()} if len(self._architectures) > 1 else found

    def _arm64_list(self) -> bytes:
        """The one that the source has. If it has lost that, the same is made as a release would make."""
        made = lists.part_for("arm64", self.data)
        for tag in dict.fromkeys([*filter(None, [self.tag]), *self._version_tags]):
            root = self.holder.resolve(tags.counterpart(tag))
            data = self.holder.manifest(root) if root and root.is_list else None
            if data and lists.serves_as(data, made) and lists.revision_in(data) == lists.revision_in(made):
                return data
        return made

    def require_may_go_to(self, repository: Reference | None) -> None:
        """Keep to what `private_files` decided when the image was published. None stands for an archive."""
        host = self.holder.transport.host if isinstance(self.holder, Repository) else None
        if repository and (is_default(repository.host) or (repository.host == host and is_loopback(host))):
            return
        audience = lists.audience_in(self.data)
        if audience not in (None, lists.ANYWHERE):
            raise BadInput(
                f"{self.name} holds files that git does not track, or credentials, so it may not leave this machine.",
                "In its project, `ray-buildkit release --dry-run --registry DESTINATION` names them. Add them to git "
                "or ignore them, release the image again, and promote its tag without -rN.",
            )
        was_shared = not is_loopback(host) if host else isinstance(self.holder, OciArchive) and self.holder.is_ours
        if audience is None and not was_shared:
            raise BadInput(
                f"an earlier release of ray-buildkit published {self.name}, and nothing shows that its files may "
                "leave this machine.",
                "Run `ray-buildkit release` in its project, and promote what that publishes.",
            )
