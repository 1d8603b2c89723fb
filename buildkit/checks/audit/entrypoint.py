"""Whether a runtime can start the image's command."""

from pathlib import PurePosixPath

from buildkit.images.scanned import ScannedImage
from buildkit.registry import elf, filesystem
from buildkit.registry.filesystem import File
from buildkit.results import Rejected, Verdict, cannot_tell, check, failed, passed, skipped

_READ, _RUN = 4, 1
_MOST_INTERPRETERS = 4  # as in Linux


def _runnable(scanned: ScannedImage, name: str) -> File:
    """The file that `name` starts."""
    file, user = scanned.which(name), scanned.setting("User") or "root"
    if file is None:
        raise Rejected(f"{name} is not in the image")
    if scanned.ids is None:
        raise Rejected(f"the user {user} is not in /etc/passwd")
    if file.access and not file.access.allows(_RUN if file.program else _READ | _RUN, *scanned.ids):
        raise Rejected(f"{name} has mode {file.access.mode & 0o777:03o}, so the user {user} cannot execute it")
    for folder in map(str, PurePosixPath(file.name).parents[:-1]):
        if (access := scanned.fs.folders.get(folder)) and scanned.ids[0] and not access.allows(_RUN, *scanned.ids):
            raise Rejected(f"{name} is in {folder}, which the user {user} cannot enter")
    return file


def _program(scanned: ScannedImage, name: str) -> tuple[str, File]:
    """The program that runs in the end, through the first lines of scripts."""
    for _ in range(_MOST_INTERPRETERS + 1):
        file = _runnable(scanned, name)
        if file.program:
            return name, file
        words = file.data[2:].partition(b"\n")[0].decode(errors="replace").replace("\t", " ").split(" ")
        if not (words := [word for word in words if word]):
            raise Rejected(f"{name} is neither a Linux program nor a script")
        if words[-1].endswith("\r"):
            raise Rejected(f"{name} has Windows line endings, so its interpreter is not found")
        name, *arguments = words
        if PurePosixPath(name).name == "env" and len(arguments) == 1:
            _runnable(scanned, name)
            name = arguments[0]
    raise Rejected(f"{name} is a script that leads to no program")


@check(
    "entrypoint",
    "Let the image's user execute it. Link it statically (CGO_ENABLED=0), or use a base with its loader and glibc.",
    version=2,
)
def entrypoint(scanned: ScannedImage) -> Verdict:
    if not scanned.command:
        return skipped("the image has no entrypoint or command")
    name, file = _program(scanned, scanned.command[0])
    assert file.program
    if not file.program.dynamic:
        return passed(f"{name} is static")
    linkage = elf.linkage(filesystem.read(scanned.source.content, file))
    if linkage is None or linkage.loader is None:
        return cannot_tell(f"{name} is too large or too odd to read")
    if scanned.fs.get(linkage.loader) is None:
        return failed(f"{name} needs the loader {linkage.loader}, which the image lacks")
    libcs = (elf.linkage(f.data) for path, f in scanned.fs.files() if f.program and "/libc" in path and f.data)
    offered = {version for libc in libcs if libc for version in libc.defines}
    if missing := sorted(version for version in linkage.needs - offered if version.startswith("GLIBC_2.")):
        return failed(f"{name} needs {', '.join(missing)}, which the image's glibc lacks")
    return passed(f"{name} has its loader and its glibc")
