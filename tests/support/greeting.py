"""An image that is neither Ray's nor the operator."""

from dataclasses import dataclass, field

from buildkit.matrix.plan.images import Image


@dataclass(frozen=True)
class Greeting(Image):
    text: str
    kind: str = field(default="greeting", kw_only=True)
