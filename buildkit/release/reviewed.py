"""An outcome, with what a release finds out beside publishing it."""

from dataclasses import dataclass, field

from buildkit.diff import Diff
from buildkit.publish import Outcome
from buildkit.results import Result


@dataclass
class Reviewed(Outcome):
    """What became of one image, what the scanner said of it, and how it differs from what its tag held."""

    scan: list[Result] = field(default_factory=list)
    diff: Diff | None = None

    @classmethod
    def of(cls, outcome: Outcome) -> "Reviewed":
        return cls(**vars(outcome))
