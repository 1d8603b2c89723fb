"""A receipt ties one target's inputs to the digest that was built, and that digest to its evidence.

Evidence is kept by digest. A receipt's file has a copy of it, so that the file alone can be handed to another job.

Some work is taken from a registry, on the word of a published list. `relies_on` names those lists, as
REPOSITORY@DIGEST, so that a later run that signs can tell which of this machine's records it may believe.
"""

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from buildkit.errors import BadInput, Failure
from buildkit.registry.manifests import Descriptor
from buildkit.results import Demands, Result, failures
from buildkit.util import files

FORMAT = 3
UNKNOWN_ORIGIN = "an earlier release of ray-buildkit"
"""What a record relies on if its format did not say."""
_REMEDY = "Delete it, and run `ray-buildkit release` again."

_noting = threading.Lock()

T = TypeVar("T")


@dataclass(frozen=True)
class Evidence:
    """All that is known of one digest: the result that stands for each check. `evidence.Suite` judges it."""

    digest: str
    level: str
    """The highest that was proved, or the one that failed."""
    suite: str
    """A hash of the checks that were asked for: ours, and the matrix's."""
    results: tuple[Result, ...]
    seconds: float = 0.0
    versions: Mapping[str, str] = field(default_factory=dict)
    """The version of the check behind each result."""
    inherited: Mapping[str, str] = field(default_factory=dict)
    """The checks, with their versions, that a published list says were settled."""
    relies_on: tuple[str, ...] = field(default=(), compare=False)
    inherited_demands: Demands = field(default_factory=dict)
    """What that list says the app asked of Ray in those checks."""

    @property
    def passed(self) -> bool:
        """Whether something was tested, and nothing failed."""
        return bool(self.results or self.inherited) and not failures(self.results)

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"results": [result.to_json() for result in self.results]}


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
    smoke: Evidence | None = None
    parts: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """Short hashes of what it was built from, which `parts.changes` reads. Older receipts have none."""
    relies_on: tuple[str, ...] = field(default=(), compare=False)
    origin: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The annotations that name the repository and the commit at which it was built."""
    built_at: float = field(default=0.0, compare=False)
    """In seconds since 1970. A receipt that was read from a registry has none."""

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.layers)

    @property
    def evidence(self) -> Evidence | None:
        """Its smoke results, if they are of its digest."""
        return self.smoke if self.smoke and self.smoke.digest == self.image.digest else None

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "target": self.target,
            "fingerprint": self.fingerprint,
            "image": self.image.to_json(),
            "layers": [layer.to_json() for layer in self.layers],
            "attachments": {kind: entry.to_json() for kind, entry in self.attachments.items()},
            "build_seconds": self.build_seconds,
            "smoke": self.smoke and self.smoke.to_json(),
            "parts": self.parts,
            "relies_on": self.relies_on,
            "origin": dict(self.origin),
            "built_at": self.built_at,
        }


def _union(*groups: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set().union(*groups)))


@cache
def _adapter(shape: type[T]) -> TypeAdapter[T]:
    return TypeAdapter(shape)


def _checked(shape: type[T], value: object, path: Path) -> T:
    try:
        checked: T = _adapter(shape).validate_python(value)  # type: ignore[arg-type]
    except ValidationError as error:
        raise BadInput(f"{path} is not a whole receipt ({files.first_problem(error)}).", _REMEDY) from None
    return checked


def _read_converted(path: Path) -> dict[str, Any]:
    """Read a receipt or evidence of any format. Results of format 1 name no check's version, so they settle nothing."""
    data = files.read_versioned(path, FORMAT, _REMEDY)
    if data["format"] < FORMAT:
        for record in (data, data.get("smoke")):
            if isinstance(record, dict):
                record["relies_on"] = [UNKNOWN_ORIGIN]
    return data


def read(path: Path) -> Receipt:
    """Refuses a file that is damaged, or of a newer format."""
    data = _read_converted(path)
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
        if not self.path(target).exists():
            return None
        receipt = read(self.path(target))
        return replace(receipt, smoke=self.evidence(receipt.image.digest) or receipt.smoke)

    def put(self, receipt: Receipt) -> None:
        noted = (self._sources_in(self._sources_path(blob.digest)) for blob in (receipt.image, *receipt.layers))
        receipt = replace(receipt, relies_on=_union(receipt.relies_on, *noted))
        if evidence := receipt.evidence:
            evidence = replace(evidence, relies_on=_union(evidence.relies_on, receipt.relies_on))
            receipt = replace(receipt, smoke=evidence)
            self._put_evidence(evidence)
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

    def _put_evidence(self, evidence: Evidence) -> None:
        files.write_json(self._evidence_path(evidence.digest), {"format": FORMAT, **evidence.to_json()})

    def evidence(self, digest: str) -> Evidence | None:
        """What is known here of a digest, also if its target has since been built as another."""
        path = self._evidence_path(digest)
        return _checked(Evidence, _read_converted(path), path) if path.exists() else None

    def tested_digests(self) -> list[str]:
        """Return the digests that have evidence here, the most recently tested first."""
        paths = sorted(self.folder.with_name("evidence").glob("*.json"), key=lambda path: -path.stat().st_mtime)
        return [f"sha256:{path.stem}" for path in paths]

    def forget_passes(self, keep: set[str]) -> None:
        """Remove the evidence of all digests but those to `keep`. A failure stays: that digest may come back."""
        for path in self.folder.with_name("evidence").glob("*.json"):
            if f"sha256:{path.stem}" not in keep and b'"status": "failed"' not in path.read_bytes():
                path.unlink()

    def _sources_path(self, digest: str) -> Path:
        return self.folder.with_name("sources") / digest.removeprefix("sha256:")

    @staticmethod
    def _sources_in(path: Path) -> list[str]:
        return path.read_text("utf-8", "replace").splitlines() if path.exists() else []

    def note_sources(self, digest: str, references: Iterable[str]) -> None:
        """Note that something about a layer or an image is about to be taken from these lists."""
        path = self._sources_path(digest)
        with _noting:
            if known := _union(self._sources_in(path), references):
                files.write_atomic(path, "\n".join(known))

    def forget_untrusted(self, trusts: Callable[[str], bool], forget_blob: Callable[[str], None]) -> list[str]:
        """Remove all that relies on a list that is not trusted, and return the targets that lose their receipts.

        `forget_blob` removes what the store knows of a digest. Failures stay, since nobody gains by forging one.
        """
        lost = []
        for receipt in self.survey()[0]:
            if not all(map(trusts, receipt.relies_on)):
                self.remove(receipt.target)
                lost.append(receipt.target)
        for evidence in filter(None, map(self.evidence, self.tested_digests())):
            if not all(map(trusts, evidence.relies_on)):
                failed = tuple(failures(evidence.results))
                self._put_evidence(replace(evidence, results=failed, inherited={}, relies_on=()))
        for path in sorted(self.folder.with_name("sources").glob("[!.]*")):
            if not all(map(trusts, self._sources_in(path))):
                forget_blob(f"sha256:{path.name}")
                path.unlink()
        return lost
