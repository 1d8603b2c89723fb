"""Static checks: of one architecture, and of an image's architectures against each other."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from buildkit.checks.audit import claims
from buildkit.checks.audit.entrypoint import entrypoint
from buildkit.checks.audit.foreign import elf_machine
from buildkit.checks.audit.libraries import shared_libraries
from buildkit.checks.audit.lower_layers import lower_layers
from buildkit.checks.audit.secrets import secrets
from buildkit.checks.audit.wheel_files import wheel_files
from buildkit.errors import first_few
from buildkit.images.scanned import ScannedImage
from buildkit.lock import files
from buildkit.matrix.plan import tags
from buildkit.results import Verdict, cannot_tell, check, could_not_run, failed, passed, skipped, warned
from buildkit.util import versions
from buildkit.util.arch import MACHINE

_LAYER_TYPE = re.compile(
    r"application/vnd\.(oci\.image\.layer(\.nondistributable)?\.v1|docker\.image\.rootfs(\.foreign)?\.diff)"
    r"\.tar([.+](gzip|zstd))?"
)
_LEAST_BYTECODE = 0.9
_LARGEST_SIZE_RATIO = 1.5

Pair = tuple[ScannedImage, ScannedImage]


def _some(items: Sequence[str]) -> str:
    return first_few(items, 5)


@check("platform", "Build with --platform, and give ARG TARGETARCH no default value. List each platform once.")
def platform(scanned: ScannedImage) -> Verdict:
    stated, tag = f"{scanned.config.get('os')}/{scanned.config.get('architecture')}", scanned.source.tag or ""
    if stated != f"linux/{scanned.arch}":
        return failed(f"it is offered as linux/{scanned.arch}, but its config says {stated}")
    if scanned.source.ambiguity:
        return failed(scanned.source.ambiguity)
    if tag.endswith(tags.AARCH64) and scanned.arch != "arm64":
        return failed(f"the tag {tag} holds an image for {stated}")
    return passed(stated)


@check("layers", "Build and push the image again, with a tool that writes OCI or Docker v2 images.")
def layers(scanned: ScannedImage) -> Verdict:
    listed, stated = scanned.manifest.layers, (scanned.config.get("rootfs") or {}).get("diff_ids") or []
    if unknown := [layer.media_type for layer in listed if not _LAYER_TYPE.fullmatch(layer.media_type)]:
        return failed(f"a runtime cannot unpack a layer of the type {unknown[0]!r}")
    if not listed or len(stated) != len(listed):
        return failed(f"its manifest has {len(listed)} layers, and its config {len(stated)}")
    for layer, diff_id, found in zip(listed, stated, scanned.fs.diff_ids, strict=True):
        if diff_id != found:
            return failed(f"the layer {layer.digest} unpacks to {found}, but the config says {diff_id}")
    return failed(_some(scanned.fs.faults)) if scanned.fs.faults else passed(f"{len(listed)} layers match the config")


@check("user", "End the Dockerfile with a numeric USER that is not 0: runAsNonRoot accepts nothing else.")
def user(scanned: ScannedImage) -> Verdict:
    name = scanned.setting("User") or "root"
    uid = name.partition(":")[0]
    if uid.isdecimal() and int(uid):
        return passed(name)
    problem = "it runs as root" if uid == "root" or uid.isdecimal() else f"the user {name} is not numeric"
    return failed(problem) if scanned.ours else warned(problem)


@check("size-budget", "Remove packages, or raise size_budget_mb.")
def size_budget(scanned: ScannedImage) -> Verdict:
    size, budget = round(scanned.size / 1e6, 1), scanned.source.expected.size_budget_mb
    if budget is None:
        return skipped(f"{size} MB compressed; no budget is set")
    return (passed if scanned.size <= budget * 1e6 else failed)(f"{size} MB compressed, budget {budget:g}", mb=size)


def _not_replaced(scanned: ScannedImage) -> list[str]:
    """The vendored packages of which Ray does not hold the locked version, and that one alone."""
    lock, stale = scanned.source.lock, []
    for entry in lock.entries([files.VENDORED]) if lock else ():
        names = scanned.fs.names(f"{scanned.site}/{entry.origin['into']}")
        infos = (name.removesuffix(".dist-info").partition("-") for name in names if name.endswith(".dist-info"))
        held = [version for name, _, version in infos if canonicalize_name(name) == entry.name]
        if entry.applies_to(MACHINE[scanned.arch]) and held != [entry.version]:
            stale.append(entry.name)
    return stale


@check("ray-version", "Make the version in the matrix or the tag the one that the image holds.", version=2)
def ray_version(scanned: ScannedImage) -> Verdict:
    stated, found, python = claims.ray_version(scanned), scanned.ray_version, scanned.python_version
    if found is None:
        return failed("Ray is not installed")
    if stated and not versions.is_nightly(stated) and versions.release_of(stated) != found:
        return failed(f"it is offered as {stated}, but it holds Ray {found}")
    if stated and (commit := versions.commit_of(stated)) and not (scanned.ray_commit or "").startswith(commit):
        return failed(f"it is offered as commit {commit}, but it holds {scanned.ray_commit}")
    if (label := scanned.labels.get("io.ray.ray-version", found)) != found:
        return failed(f"its label io.ray.ray-version says {label}, but it holds Ray {found}")
    if (minor := claims.python_version(scanned)) and f"/python{minor}/" not in f"{scanned.site}":
        return failed(f"it is offered for Python {minor}, but Ray is in {scanned.site}")
    if stale := _not_replaced(scanned):
        return replace(
            failed(f"its lock replaces Ray's own {stale[0]}, but the image does not"), remedy="Build it again."
        )
    if other := claims.unclaimed_version(scanned):
        return warned(f"it holds Ray {found}; its tag is right only if {other} is not meant as Ray's version")
    return passed(f"Ray {found} on Python {python or 'of an unknown version'}")


@check("bytecode", "Keep __pycache__, or run compileall. Without it every start compiles Ray again.")
def bytecode(scanned: ScannedImage) -> Verdict:
    if scanned.site is None:
        return could_not_run("Ray is not installed")
    paths = [path for path, _ in scanned.fs.files(f"{scanned.site}/ray") if "/tests/" not in path]
    sources = {path.removesuffix(".py") for path in paths if path.endswith(".py")}
    compiled = {
        posixpath.join(folder.removesuffix("/__pycache__"), name.partition(".")[0])
        for folder, name in (posixpath.split(path) for path in paths if path.endswith(".pyc"))
    }
    count = len(sources & compiled)
    enough = sources and count >= _LEAST_BYTECODE * len(sources)
    return (passed if enough else failed)(f"{count} of Ray's {len(sources)} modules are compiled")


@check("halves-python", "Use one Python patch version on both: Ray nodes refuse to join across them.")
def halves_python(pair: Pair) -> Verdict:
    one, other = pair
    if not (one.python_version and other.python_version):
        return cannot_tell("Python's patch version cannot be told from the files")
    if one.python_version != other.python_version:
        return failed(f"Python {one.python_version} on {one.arch}, {other.python_version} on {other.arch}")
    return passed(f"Python {one.python_version} on both")


def _is_locked_apart(pair: Pair, name: str) -> bool:
    """Whether both say that their lock gave them just these versions. Ray's own must never differ."""
    amd64, arm64 = sorted(pair, key=lambda scanned: scanned.arch)
    stated = f"{name}={amd64.packages[name]}/{arm64.packages[name]}"
    labels = (scanned.labels.get("io.ray-buildkit.differences", "") for scanned in pair)
    return name != "ray" and all(stated in label.split(",") for label in labels)


@check("halves-packages", "Resolve both architectures together, as `ray-buildkit lock` does.")
def halves_packages(pair: Pair) -> Verdict:
    one, other = (scanned.packages for scanned in pair)
    apart = [name for name in sorted(one.keys() & other) if one[name] != other[name]]
    if differing := [f"{name} {one[name]} against {other[name]}" for name in apart if not _is_locked_apart(pair, name)]:
        return failed(f"{pair[0].arch} and {pair[1].arch} differ: {_some(differing)}")
    if lone := sorted(one.keys() ^ other.keys()):
        return warned(f"on one architecture only: {_some(lone)}")
    as_locked = f"; as locked, {_some(apart)} differ" if apart else ""
    return passed(f"{len(one) - len(apart)} packages agree, Ray among them{as_locked}")


@check("halves-size", "Compare the layers: one architecture may lack something, or carry something twice.")
def halves_size(pair: Pair) -> Verdict:
    small, large = sorted(scanned.size for scanned in pair)
    sizes = ", ".join(f"{scanned.size / 1e6:.0f} MB on {scanned.arch}" for scanned in pair)
    return (warned if large > small * _LARGEST_SIZE_RATIO else passed)(sizes)


EVERY_IMAGE = (platform, layers, elf_machine, entrypoint, user, size_budget)
RAY_IMAGE = (ray_version, bytecode, lower_layers, wheel_files, shared_libraries, secrets)
EVERY_PAIR = (halves_size,)
RAY_PAIR = (halves_python, halves_packages)
