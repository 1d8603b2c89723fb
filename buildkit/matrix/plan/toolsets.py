"""The Python packages that one step or one check needs, and that no published layer holds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from buildkit.matrix.model import Contents, OwnCheck, Step
from buildkit.matrix.plan.images import RayImage


@dataclass(frozen=True)
class Toolset:
    """The `pip` of a step, or the `pip` and `groups` of a check."""

    name: str
    """Its lists and its stages are named after this."""
    owner: str
    """For messages, such as "the step 'stubs'"."""
    pip: tuple[str, ...]
    groups: tuple[str, ...] = ()

    @property
    def wheels(self) -> str:
        """The lock's list of those that have a wheel."""
        return f"requirements-{self.name}.txt"

    @property
    def sources(self) -> str:
        """The lock's list of those that are built from source."""
        return f"requirements-source-{self.name}.txt"

    @property
    def lists(self) -> tuple[str, str]:
        return self.wheels, self.sources


def of_step(step: Step) -> Toolset:
    """Return the tools of a step, which may be none."""
    return Toolset(f"tools-run-{step.name}", f"the step '{step.name}'", step.pip)


def of_check(check: OwnCheck) -> Toolset:
    """Return the tools of a check, which may be none."""
    return Toolset(f"tools-check-{check.name}", f"the check '{check.name}'", check.pip, check.groups)


def of(contents: Contents) -> list[Toolset]:
    """Return those of an image's steps and checks that ask for something."""
    every = (*map(of_step, contents.run), *map(of_check, contents.checks))
    return [each for each in every if each.pip or each.groups]


def with_tools(image: RayImage, toolsets: Sequence[Toolset]) -> RayImage:
    """Return the image as it would be if it held these tools. What that has more than the image is what they need."""
    pip = tuple(dict.fromkeys([*image.contents.pip, *(line for each in toolsets for line in each.pip)]))
    groups, project = {canonicalize_name(name) for each in toolsets for name in each.groups}, image.selection
    return replace(
        image,
        contents=image.contents.model_copy(update={"pip": pip, "run": (), "checks": ()}),
        selection=project and replace(project, groups=tuple(sorted({*project.groups, *groups}))),
    )
