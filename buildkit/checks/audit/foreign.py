"""Find programs and libraries for another CPU, and tell those that a wheel only carries for other targets."""

import posixpath
import re
from fnmatch import fnmatchcase

from buildkit.errors import first_few
from buildkit.images.scanned import ScannedImage
from buildkit.registry.filesystem import File
from buildkit.results import Verdict, check, failed, passed, warned
from buildkit.util.arch import ELF_MACHINE, MACHINE

# Helpers for other CPUs that these packages ship and never load on this one.
VENDORED = ("*/debugpy/*", "*/pydevd_attach_to_process/*", "*/testdata/*", "*/test_data/*")
_CPU_NAMES = {
    "EM_X86_64": "x86[_-]64|amd64|x64",
    "EM_AARCH64": "aarch64|arm64|armv8|sbsa",
    "EM_386": "x86|i[3-6]86",
    "EM_ARM": "arm",
    "EM_PPC64": "ppc64|powerpc64",
    "EM_S390": "s390",
    "EM_RISCV": "riscv",
}
_EXTENSION_MODULE = re.compile(r"(.+)\.(cpython-[\w-]+|abi3)\.so")


def _provides(path: str) -> str:
    """What a file is asked for by: an extension module by its place, and a library by its name."""
    module = _EXTENSION_MODULE.fullmatch(path)
    return module[1] if module else posixpath.basename(path)


class _Native:
    """What the files for the image's own CPU offer and need."""

    def __init__(self, scanned: ScannedImage, files: dict[str, File]) -> None:
        self._scanned = scanned
        self._packages = {scanned.package_of(file) for file in files.values()}
        self._provided = set(map(_provides, files))
        needed = (name for file in files.values() if file.program for name in file.program.libraries)
        self._needed = set(map(posixpath.basename, needed))

    def can_do_without(self, path: str, file: File, machine: str) -> bool:
        """Whether a wheel for this CPU carries the file knowingly, and nothing here would load it."""
        package = self._scanned.package_of(file)
        if package is None or package not in self._packages:
            return False
        wheel = self._scanned.fs.text(f"{package.folder}/WHEEL")
        if not re.search(rf"^Tag: \S+(-any|_{MACHINE[self._scanned.arch]})\s*$", wheel, re.M):
            return False
        inner = path.removeprefix(posixpath.dirname(package.folder))
        if machine not in _CPU_NAMES or not re.search(rf"(?<![a-z])({_CPU_NAMES[machine]})", inner, re.I):
            return False
        is_asked_for = _EXTENSION_MODULE.fullmatch(path) or _provides(path) in self._needed
        return not is_asked_for or _provides(path) in self._provided


@check("elf-machine", "Build those files for this platform. If they are never loaded, list them under allow_foreign.")
def elf_machine(scanned: ScannedImage) -> Verdict:
    files = {path: file for path, file in scanned.fs.files() if file.program}
    machines = {path: file.program.machine for path, file in files.items() if file.program}
    own = {path: file for path, file in files.items() if machines[path] == ELF_MACHINE[scanned.arch]}
    allowed = scanned.source.expected.allow_foreign
    others = sorted(path for path in files.keys() - own if not any(fnmatchcase(path, glob) for glob in allowed))
    if not others:
        return passed(f"{len(files)} ELF files")
    native = _Native(scanned, own)
    foreign = [path for path in others if not native.can_do_without(path, files[path], machines[path])]
    wrong = [path for path in foreign if not any(fnmatchcase(path, glob) for glob in VENDORED)]
    shown = first_few([f"{path} ({machines[path]})" for path in wrong or foreign or others], 5)
    if wrong:
        return failed(f"not for {scanned.arch}: {shown}")
    if foreign:
        return warned(f"vendored helpers for other CPUs: {shown}")
    return passed(f"{len(files)} ELF files; wheels for {scanned.arch} carry these for other targets: {shown}")
