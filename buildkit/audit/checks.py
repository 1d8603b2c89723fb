"""Static checks: of one half, and of an image's halves against each other."""

import posixpath
from collections.abc import Sequence
from fnmatch import fnmatchcase

from buildkit.audit import elf, filesystem
from buildkit.audit.scanned import ScannedImage
from buildkit.plan import tags
from buildkit.results import Verdict, check, failed, passed, skipped, warned
from buildkit.util import versions
from buildkit.util.arch import ELF_MACHINE

# Helpers for other CPUs that these packages ship and never load on this one.
VENDORED = ("*/debugpy/*", "*/pydevd_attach_to_process/*", "*/testdata/*", "*/test_data/*")
_LEAST_BYTECODE = 0.9
_LARGEST_SIZE_RATIO = 1.5

Pair = tuple[ScannedImage, ScannedImage]


def _some(items: Sequence[str]) -> str:
    return ", ".join(items[:5]) + (f" and {len(items) - 5} more" if len(items) > 5 else "")


@check("platform", "Build with --platform, and give ARG TARGETARCH no default value.")
def platform(scanned: ScannedImage) -> Verdict:
    stated, tag = f"{scanned.config.get('os')}/{scanned.config.get('architecture')}", scanned.source.tag or ""
    if stated != f"linux/{scanned.arch}":
        return failed(f"it is offered as linux/{scanned.arch}, but its config says {stated}")
    if tag.endswith(tags.AARCH64) and scanned.arch != "arm64":
        return failed(f"the tag {tag} holds an image for {stated}")
    return passed(stated)


@check("elf-machine", "Build those files for this platform. If they are never loaded, list them under allow_foreign.")
def elf_machine(scanned: ScannedImage) -> Verdict:
    programs = {path: file.program.machine for path, file in scanned.fs.files() if file.program}
    allowed = scanned.source.expected.allow_foreign
    foreign = sorted(
        path
        for path, machine in programs.items()
        if machine != ELF_MACHINE[scanned.arch] and not any(fnmatchcase(path, glob) for glob in allowed)
    )
    wrong = [path for path in foreign if not any(fnmatchcase(path, glob) for glob in VENDORED)]
    shown = _some([f"{path} ({programs[path]})" for path in wrong or foreign])
    if wrong:
        return failed(f"not for {scanned.arch}: {shown}")
    return warned(f"vendored helpers for other CPUs: {shown}") if foreign else passed(f"{len(programs)} ELF files")


@check("entrypoint", "Link it statically (CGO_ENABLED=0), or use a base with its loader and a glibc as new.")
def entrypoint(scanned: ScannedImage) -> Verdict:
    if not scanned.command:
        return skipped("the image has no entrypoint or command")
    name = scanned.command[0]
    file = scanned.which(name)
    if file and file.data[2:].split() and not file.program:
        name = file.data[2:].split()[0].decode(errors="replace")
        file = scanned.which(name)
    if file is None:
        return failed(f"{name} is not in the image")
    if file.program is None:
        return failed(f"{name} is neither a Linux program nor a script")
    if not file.program.dynamic:
        return passed(f"{name} is static")
    linkage = elf.linkage(filesystem.read(scanned.source.content, file))
    if linkage is None or linkage.loader is None:
        return skipped(f"{name} is too large or too odd to read")
    if scanned.fs.get(linkage.loader) is None:
        return failed(f"{name} needs the loader {linkage.loader}, which the image lacks")
    libcs = (elf.linkage(f.data) for path, f in scanned.fs.files() if f.program and "/libc" in path and f.data)
    offered = {version for libc in libcs if libc for version in libc.defines}
    if missing := sorted(version for version in linkage.needs - offered if version.startswith("GLIBC_2.")):
        return failed(f"{name} needs {_some(missing)}, which the image's glibc lacks")
    return passed(f"{name} has its loader and its glibc")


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


@check("ray-version", "Make the version in the matrix the one that the wheel has.")
def ray_version(scanned: ScannedImage) -> Verdict:
    stated, found = scanned.source.version, scanned.ray_version
    if found is None:
        return failed("Ray is not installed")
    if stated and not versions.is_nightly(stated) and versions.release_of(stated) != found:
        return failed(f"its tags would say {stated}, but it holds Ray {found}")
    if stated and (commit := versions.commit_of(stated)) and not (scanned.ray_commit or "").startswith(commit):
        return failed(f"its tags would say commit {commit}, but it holds {scanned.ray_commit}")
    return passed(f"Ray {found} on Python {scanned.python_version or 'of an unknown version'}")


@check("bytecode", "Keep __pycache__, or run compileall. Without it every start compiles Ray again.")
def bytecode(scanned: ScannedImage) -> Verdict:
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
        return skipped("Python's patch version cannot be told from the files")
    if one.python_version != other.python_version:
        return failed(f"Python {one.python_version} on {one.arch}, {other.python_version} on {other.arch}")
    return passed(f"Python {one.python_version} on both")


@check("halves-packages", "Resolve both architectures together, as `ray-buildkit lock` does.")
def halves_packages(pair: Pair) -> Verdict:
    one, other = (scanned.packages for scanned in pair)
    if differing := [f"{n} {one[n]} against {other[n]}" for n in sorted(one.keys() & other) if one[n] != other[n]]:
        return failed(f"this half and {pair[1].arch} differ: {_some(differing)}")
    if lone := sorted(one.keys() ^ other.keys()):
        return warned(f"on one architecture only: {_some(lone)}")
    return passed(f"{len(one)} packages agree, Ray among them")


@check("halves-size", "Compare the layers: one half may lack something, or carry something twice.")
def halves_size(pair: Pair) -> Verdict:
    small, large = sorted(scanned.size for scanned in pair)
    sizes = ", ".join(f"{scanned.size / 1e6:.0f} MB on {scanned.arch}" for scanned in pair)
    return (warned if large > small * _LARGEST_SIZE_RATIO else passed)(sizes)


EVERY_IMAGE = (platform, elf_machine, entrypoint, user, size_budget)
RAY_IMAGE = (ray_version, bytecode)
EVERY_PAIR = (halves_size,)
RAY_PAIR = (halves_python, halves_packages)
