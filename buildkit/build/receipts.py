"""A receipt ties one target's inputs to the digest that was built, and that digest to its smoke results."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from buildkit.errors import BadInput
from buildkit.oci.manifests import Descriptor
from buildkit.results import Result, covers, failures
from buildkit.util import files

FORMAT = 1


@dataclass(frozen=True)
class Smoke:
    digest: str
    level: str
    suite: str
    """A hash of the checks that ran: ours, and the matrix's."""
    results: tuple[Result, ...]
    seconds: float = 0.0

    @property
    def passed(self) -> bool:
        return not failures(self.results)


@dataclass(frozen=True)
class Receipt:
    target: str
    fingerprint: str
    image: Descriptor
    layers: tuple[Descriptor, ...]
    attachments: Mapping[str, Descriptor] = field(default_factory=dict)
    """Statements about the image, by kind: provenance, sbom."""
    build_seconds: float = 0.0
    smoke: Smoke | None = None

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.layers)

    def objection(self, level: str, suite: str) -> str | None:
        """Why this does not prove a pass at `level`; None if it does."""
        smoke = self.smoke
        if smoke is None or smoke.digest != self.image.digest:
            return "is untested"
        if not smoke.passed:
            return "failed " + ", ".join(dict.fromkeys(result.check for result in failures(smoke.results)))
        if smoke.suite != suite:
            return "was tested with other checks"
        return None if covers(smoke.level, level) else f"was tested only at level {smoke.level}"

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "target": self.target,
            "fingerprint": self.fingerprint,
            "image": self.image.to_json(),
            "layers": [layer.to_json() for layer in self.layers],
            "attachments": {kind: entry.to_json() for kind, entry in self.attachments.items()},
            "build_seconds": self.build_seconds,
            "smoke": self.smoke and vars(self.smoke) | {"results": [r.to_json() for r in self.smoke.results]},
        }


def read(path: Path) -> Receipt:
    remedy = "Delete it, and run `ray-buildkit release` again."
    data = files.read_versioned(path, FORMAT, remedy)
    try:
        smoke = data["smoke"]
        return Receipt(
            data["target"],
            data["fingerprint"],
            Descriptor.from_json(data["image"]),
            tuple(map(Descriptor.from_json, data["layers"])),
            {kind: Descriptor.from_json(entry) for kind, entry in data["attachments"].items()},
            data["build_seconds"],
            smoke and Smoke(**smoke | {"results": tuple(Result(**result) for result in smoke["results"])}),
        )
    except (KeyError, TypeError, AttributeError) as error:
        raise BadInput(f"{path} is not a whole receipt ({error}).", remedy) from error


@dataclass(frozen=True)
class Receipts:
    """A folder of receipts, one file a target."""

    folder: Path

    def get(self, target: str) -> Receipt | None:
        path = self.folder / f"{target}.json"
        return read(path) if path.exists() else None

    def put(self, receipt: Receipt) -> None:
        files.write_json(self.folder / f"{receipt.target}.json", receipt.to_json())

    def remove(self, target: str) -> None:
        (self.folder / f"{target}.json").unlink(missing_ok=True)

    def all(self) -> list[Receipt]:
        return [read(path) for path in sorted(self.folder.glob("*.json"))]
