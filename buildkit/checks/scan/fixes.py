"""Whether `patch` would fix a finding. The scanner decides, on an SBOM with the versions that `patch` would lock."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from buildkit.checks.scan import sbom
from buildkit.checks.scan.grype import Scanner, Vulnerability
from buildkit.checks.scan.sbom import Sbom
from buildkit.lock.moves import VENDORED
from buildkit.lock.project_locks import ProjectUpdate
from buildkit.util.arch import ARCHITECTURES

Moved = Mapping[str, tuple[str | None, str | None]]
"""One image's part of `Update.moved`."""
_OUR_PYTHON = "/opt/ray/"


@dataclass(frozen=True)
class PatchEffect:
    """What `patch` would do about one finding."""

    fixes_it: bool | None
    """None if that cannot be told."""
    why: str
    project: ProjectUpdate | None = None
    """The app's own lock, if that pins the package. This is then the effect of `patch --project`."""

    def __str__(self) -> str:
        command = "`patch --project`" if self.project else "`patch`"
        if self.fixes_it is None:
            return f"Cannot tell whether {command} would fix it: {self.why}."
        return f"{command} would {'fix' if self.fixes_it else 'not fix'} it: {self.why}."


def _lock_names(finding: Vulnerability) -> list[str]:
    if finding.inside:
        is_rays = finding.inside == "ray" and "/thirdparty_files/" in finding.path
        return [VENDORED + canonicalize_name(finding.package)] if is_rays else []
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


def _move(finding: Vulnerability, moved: Moved, arch: str) -> tuple[str | None, str | None] | None:
    """The move of this very copy. A lock may have no version of a system package that the image has."""
    if canonicalize_name(finding.inside or "") in moved:  # another Ray brings other copies
        return None
    for name in _lock_names(finding):
        if name in moved:
            old, new = (_version_on(arch, version) for version in moved[name])
            is_this_copy = new is not None if finding.kind == "deb" else old == finding.version.removeprefix("go")
            if is_this_copy:
                return old, new
    return None


def _unmoved(finding: Vulnerability, moved: Moved) -> PatchEffect:
    if finding.inside:
        if canonicalize_name(finding.inside) in moved:
            return PatchEffect(None, f"it moves {finding.inside}, which brings this copy along")
        if _lock_names(finding):
            return PatchEffect(False, f"it finds no newer {finding.package} that can replace Ray's own")
        return PatchEffect(False, f"this copy comes with {finding.inside}, which it does not move")
    if finding.kind == "go-module" and finding.package != "stdlib":
        return PatchEffect(False, "the program's own go.mod decides that version")
    may_be_the_bases = finding.kind != "go-module" and not finding.path.startswith(_OUR_PYTHON)
    if may_be_the_bases and finding.fixed_in and "base_digest" in moved:
        return PatchEffect(None, "it moves the base image, which may bring the fix")
    return PatchEffect(False, f"it does not move {finding.package}")


def patch_effects(
    scanner: Scanner,
    document: Sbom,
    findings: Sequence[Vulnerability],
    moved: Moved,
    arch: str,
    project: ProjectUpdate | None = None,
) -> dict[Vulnerability, PatchEffect]:
    """Return the effect on each of one target's findings. `project` is the app's own lock, if it has one."""
    moved = {**moved, **project.moved} if project else moved
    moves = {finding: move for finding in findings if (move := _move(finding, moved, arch))}
    versions = {finding.package_id: new for finding, (_, new) in moves.items() if new}
    remaining = scanner.findings(sbom.with_versions(document, versions)) if versions else []
    still_open = {(name, each.package_id) for each in remaining for name in (each.id, *each.aliases)}

    def effect(finding: Vulnerability) -> PatchEffect:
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

    def with_project(finding: Vulnerability) -> PatchEffect:
        name = canonicalize_name(finding.inside or finding.package)
        if finding.inside and finding in moves:
            return effect(finding)
        names: list[str] = [name] if finding.inside or finding.kind == "python" else []
        names += [f"conda:{name}", *(each for each in _lock_names(finding) if each.startswith("conda:"))]
        if project is None or finding.kind == "deb" or project.commands.keys().isdisjoint(names):
            return effect(finding)
        if not project.has_tool:
            return PatchEffect(False, f"it knows no tool that moves {project.lock_file}", project)
        return replace(effect(finding), project=project)

    return {finding: with_project(finding) for finding in findings}
