"""A receipt ties one target's inputs to the digest that was built, and that digest to its evidence."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from buildkit.errors import BadInput, Failure
from buildkit.registry.manifests import Descriptor
from buildkit.results import Result, failures
from buildkit.util import files

FORMAT = 2
_REMEDY = "Delete it, and run `ray-buildkit release` again."

T = TypeVar("T")


@dataclass(frozen=True)
class Smoke:
    """All that is known of one digest: the result that stands for each check. `evidence.Suite` judges it."""

    digest: str
    level: str
    """The highest that was proved, or the one that failed."""
    suite: str
    """A hash of the checks that were asked for: ours, and the matrix's."""
    results: tuple[Result, ...]
    seconds: float = 0.0
    versions: Mapping[str, str] | None = None
    """The version of the check behind each result. None in format 1."""
    inherited: Mapping[str, str] = field(default_factory=dict)
    """The checks, with their versions, that a published list says were settled."""

    @property
    def passed(self) -> bool:
        """Whether something was tested, and nothing failed."""
        return bool(self.results or self.inherited) and not failures(self.results)

    def to_json(self) -> dict[str, Any]:
        document = vars(self) | {"results": [result.to_json() for result in self.results]}
        if self.versions is None:
            del document["versions"], document["inherited"]
        return document


@dataclass(frozen=True)
class Receipt:
    """What was built for a target, and from what."""

    target: str
    fingerprint: str
    image: Descriptor
    layers: tuple[Descriptor, ...]
    attachments: Mapping[str, Descriptor] = field(default_factory=dict)
    """Statements about the image, by kind: provenance, sbom."""
    build_seconds: float = 0.0
    smoke: Smoke | None = None
    parts: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """Short hashes of what it was built from, which `parts.changes` reads. Older receipts have none."""

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.layers)

    @property
    def evidence(self) -> Smoke | None:
        """Its smoke results, if they are of its digest."""
        return self.smoke if self.smoke and self.smoke.digest == self.image.digest else None

    def to_json(self) -> dict[str, Any]:
        """What was read as format 1 stays so, until a run adds to it."""
        return {
            "format": 1 if self.smoke and self.smoke.versions is None else FORMAT,
            "target": self.target,
            "fingerprint": self.fingerprint,
            "image": self.image.to_json(),
            "layers": [layer.to_json() for layer in self.layers],
            "attachments": {kind: entry.to_json() for kind, entry in self.attachments.items()},
            "build_seconds": self.build_seconds,
            "smoke": self.smoke and self.smoke.to_json(),
            **({"parts": self.parts} if self.parts else {}),
        }


@cache
def _adapter(shape: type[T]) -> TypeAdapter[T]:
    return TypeAdapter(shape)


def _checked(shape: type[T], value: object, path: Path) -> T:
    try:
        checked: T = _adapter(shape).validate_python(value)  # type: ignore[arg-type]
    except ValidationError as error:
        raise BadInput(f"{path} is not a whole receipt ({files.first_problem(error)}).", _REMEDY) from None
    return checked


def read(path: Path) -> Receipt:
    """Refuses a file that is damaged, or of a newer format."""
    data = files.read_versioned(path, FORMAT, _REMEDY)
    try:
        described = {
            "image": Descriptor.from_json(data["image"]),
            "layers": tuple(map(Descriptor.from_json, data["layers"])),
            "attachments": {kind: Descriptor.from_json(entry) for kind, entry in data["attachments"].items()},
        }
    except (KeyError, TypeError, AttributeError, Failure) as error:
        raise BadInput(f"{path} is not a whole receipt ({error!r:.200}).", _REMEDY) from error
    return _checked(Receipt, data | described, path)


@dataclass(frozen=True)
class Receipts:
    """A folder of receipts, one file a target. Beside it, evidence outlives the receipt that named its digest."""

    folder: Path

    def path(self, target: str) -> Path:
        return self.folder / f"{target}.json"

    def get(self, target: str) -> Receipt | None:
        return read(self.path(target)) if self.path(target).exists() else None

    def put(self, receipt: Receipt) -> None:
        if smoke := receipt.evidence:
            files.write_json(self._evidence_path(smoke.digest), {"format": FORMAT, **smoke.to_json()})
        files.write_json(self.path(receipt.target), receipt.to_json())

    def remove(self, target: str) -> None:
        self.path(target).unlink(missing_ok=True)

    def all(self) -> list[Receipt]:
        return [read(path) for path in sorted(self.folder.glob("*.json"))]

    def survey(self) -> tuple[list[Receipt], dict[str, BadInput]]:
        """The receipts that can be read, and by target what is wrong with the others."""
        whole, damaged = [], {}
        for path in sorted(self.folder.glob("*.json")):
            try:
                whole.append(read(path))
            except BadInput as error:
                damaged[path.stem] = error
        return whole, damaged

    def _evidence_path(self, digest: str) -> Path:
        return self.folder.with_name("evidence") / f"{digest.removeprefix('sha256:')}.json"

    def evidence(self, target: str, digest: str) -> Smoke | None:
        """What is known here of a digest, also if the target has since been built as another."""
        receipt, path = self.get(target), self._evidence_path(digest)
        if receipt and receipt.evidence and receipt.image.digest == digest:
            return receipt.evidence
        return _checked(Smoke, files.read_versioned(path, FORMAT, _REMEDY), path) if path.exists() else None

    def tested_digests(self) -> list[str]:
        """Return the digests that have evidence here, the most recently tested first."""
        paths = sorted(self.folder.with_name("evidence").glob("*.json"), key=lambda path: -path.stat().st_mtime)
        return [f"sha256:{path.stem}" for path in paths]

    def forget_passes(self, keep: set[str]) -> None:
        """Remove the evidence of all digests but those to `keep`. A failure stays: that digest may come back."""
        for path in self.folder.with_name("evidence").glob("*.json"):
            if f"sha256:{path.stem}" not in keep and b'"status": "failed"' not in path.read_bytes():
                path.unlink()
