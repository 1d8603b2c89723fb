"""The images, targets and tags of a matrix. `matrix.planner` finds them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from buildkit.errors import BadInput, suggest
from buildkit.matrix import MatrixFile
from buildkit.matrix.plan import tags
from buildkit.matrix.plan.images import Image, Target
from buildkit.util.arch import ARCHITECTURES

_RUNNERS = {"amd64": "ubuntu-24.04", "arm64": "ubuntu-24.04-arm"}
_MOST_JOBS = 256


@dataclass(frozen=True)
class Plan:
    """All images of a matrix."""

    images: tuple[Image, ...]
    default: Image
    tags: tuple[str, ...] = ()
    """Those of --tag."""

    def select(self, globs: Sequence[str] = (), arch: str | None = None) -> list[Target]:
        """The targets whose id, or whose image's id, matches a glob. `default` names the default image."""
        targets = [target for image in self.images for target in image.targets]
        chosen: set[str] = set()
        for glob in globs:
            pattern = self.default.id if glob == "default" else glob
            found = {t.id for t in targets if fnmatchcase(t.image.id, pattern) or fnmatchcase(t.id, pattern)}
            if not found:
                raise BadInput(f"'{glob}' matches no image or target.", suggest(glob, [i.id for i in self.images]))
            chosen |= found
        selected = [t for t in targets if (not globs or t.id in chosen) and arch in (None, t.arch)]
        if not selected:
            raise BadInput(f"no selected image is built for {arch}.", "`ray-buildkit plan` lists the targets.")
        if self.tags and not any(_spells(target.image, self.tags[0]) for target in selected):
            raise BadInput("--tag is for apps, and none is selected.", "Leave it out, or select an app.")
        return selected

    def again(self, targets: Sequence[Target]) -> list[Target]:
        """The same targets with this plan's tags and repositories."""
        images = {image.id: image for image in self.images}
        return [Target(images[target.image.id], target.arch) for target in targets]


def by_image(targets: Sequence[Target]) -> list[tuple[Image, list[Target]]]:
    """The targets, grouped."""
    groups: dict[str, list[Target]] = {}
    for target in targets:
        groups.setdefault(target.image.id, []).append(target)
    return [(group[0].image, group) for group in groups.values()]


def github_jobs(targets: Sequence[Target], *, native: bool) -> list[dict[str, str]]:
    """Return a workflow's jobs: one for each target on its own kind of runner, or one for each image on amd64."""
    if native:
        found = [{"id": target.id, "runner": _RUNNERS[target.arch]} for target in targets]
    else:
        found = [{"id": name, "runner": _RUNNERS["amd64"]} for name in dict.fromkeys(t.image.id for t in targets)]
    if len(found) > _MOST_JOBS:
        raise BadInput(f"{len(found)} jobs are more than GitHub's limit of {_MOST_JOBS}.", "Split the matrix.")
    return found


def architectures_of(named: Collection[str]) -> tuple[str, ...]:
    """Each once, in the order that lists have."""
    return tuple(arch for arch in ARCHITECTURES if arch in named)


def assemble(file: MatrixFile, images: Sequence[Image]) -> Plan:
    """Return the plan of these images, and refuse a tag that two of them would share."""
    if not images:
        raise file.error(("ray",), "the matrix holds no image", "Add 'ray', 'apps' or 'operator', or exclude less.")
    _refuse_shared_tags(file, images)
    beside_the_first = (image for image in images if image.repository == images[0].repository)
    return Plan(
        tuple(images), next((image for image in beside_the_first if _spells(image, "latest")), images[0]), file.tags
    )


def _spells(image: Image, tag: str) -> bool:
    return tag in image.tags or tag + tags.AARCH64 in image.aarch64_tags


def _refuse_shared_tags(file: MatrixFile, images: Sequence[Image]) -> None:
    owners: dict[tuple[str, str], Image] = {}
    for image in images:
        for tag in image.tags + image.aarch64_tags:
            owner = owners.setdefault((image.repository, tag), image)
            if owner is not image:
                cause = f"{owner.id} and {image.id} would share the tag {image.repository}:{tag}"
                raise file.error(image.key, cause, "Rename a flavor, or give each its own repository.")
        if wrong := next((tag for tag in image.tags if tag.endswith(tags.AARCH64)), None):
            raise file.error(image.key[:2], f"the tag {wrong} would claim to be arm64 alone", "Choose another name.")
