"""Whether `patch` would fix a finding. The scanner decides, on an SBOM with the versions that `patch` would lock."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from buildkit.scan import sbom
from buildkit.scan.findings import Finding
from buildkit.scan.grype import Scanner
from buildkit.scan.sbom import Sbom
from buildkit.util.arch import ARCHITECTURES

Moved = Mapping[str, tuple[str | None, str | None]]
"""One image's part of `Update.moved`."""
_OUR_PYTHON = "/opt/ray/"


@dataclass(frozen=True)
class PatchEffect:
    """What `patch` would do about one finding."""

    mends: bool | None
    """None if that cannot be told."""
    why: str

    def __str__(self) -> str:
        if self.mends is None:
            return f"Cannot tell whether `patch` would fix it: {self.why}."
        return f"`patch` would {'fix' if self.mends else 'not fix'} it: {self.why}."


def _lock_names(finding: Finding) -> list[str]:
    if finding.inside:
        return []
    if finding.kind == "deb":
        return [f"apt:{finding.package}"]
    if finding.kind == "go-module":
        return ["go"] if finding.package == "stdlib" else []
    name = canonicalize_name(finding.package)
    own = [name] if finding.kind == "python" or name == "python" else []
    return [*own, f"conda:{finding.package.lower()}"]


def _version_on(arch: str, stated: str | None) -> str | None:
    """Without conda's build, or a git commit."""
    if stated is None:
        return None
    each = stated.split(" / ")
    return each[ARCHITECTURES.index(arch) if len(each) > 1 else 0].partition(" ")[0]


def _move(finding: Finding, moved: Moved, arch: str) -> tuple[str | None, str | None] | None:
    """The move of this very copy. A lock may have no version of a system package that the image has."""
    for name in _lock_names(finding):
        if name in moved:
            old, new = (_version_on(arch, version) for version in moved[name])
            is_this_copy = new is not None if finding.kind == "deb" else old == finding.version.removeprefix("go")
            if is_this_copy:
                return old, new
    return None


def _unmoved(finding: Finding, moved: Moved) -> PatchEffect:
    if finding.inside:
        if canonicalize_name(finding.inside) in moved:
            return PatchEffect(None, f"it moves {finding.inside}, which brings this copy along")
        return PatchEffect(False, f"this copy comes with {finding.inside}, which it does not move")
    if finding.kind == "go-module" and finding.package != "stdlib":
        return PatchEffect(False, "the program's own go.mod decides that version")
    may_be_the_bases = finding.kind != "go-module" and not finding.path.startswith(_OUR_PYTHON)
    if may_be_the_bases and finding.fixed_in and "base_digest" in moved:
        return PatchEffect(None, "it moves the base image, which may bring the fix")
    return PatchEffect(False, f"it does not move {finding.package}")


def patch_effects(
    scanner: Scanner, document: Sbom, findings: Sequence[Finding], moved: Moved, arch: str
) -> dict[Finding, PatchEffect]:
    """For each of one target's findings."""
    moves = {finding: move for finding in findings if (move := _move(finding, moved, arch))}
    versions = {finding.package_id: new for finding, (_, new) in moves.items() if new}
    remaining = scanner.findings(sbom.with_versions(document, versions)) if versions else []
    still_open = {(name, each.package_id) for each in remaining for name in (each.id, *each.aliases)}

    def effect(finding: Finding) -> PatchEffect:
        if finding not in moves:
            return _unmoved(finding, moved)
        new = moves[finding][1]
        if new is None:
            return PatchEffect(True, f"it removes {finding.package}")
        if finding.source_version.rpartition(":")[2] not in finding.version:
            return PatchEffect(None, f"it moves {finding.package} to {new}, whose source is numbered differently")
        if (finding.id, finding.package_id) in still_open:
            return PatchEffect(False, f"it moves {finding.package} to {new}, which has it too")
        return PatchEffect(True, f"it moves {finding.package} to {new}")

    return {finding: effect(finding) for finding in findings}
