"""Find the shared libraries that Python's extension modules need and an image lacks.

A library counts as present if the image has a file of that name anywhere, because packages such as torch load
theirs by path before the loader looks for them. The import check at level standard has the last word.
"""

import posixpath
import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from buildkit.errors import first_few
from buildkit.images.scanned import ScannedImage
from buildkit.registry.filesystem import File
from buildkit.results import Verdict, check, could_not_run, passed, warned

GPU_DRIVER = re.compile(r"libcuda\.so|libnvidia-[\w-]+\.so|libnvcuvid\.so|libamdhip64\.so")
"""Matches the libraries that a node with a GPU gives to its containers."""
# The package tries these modules, and works without them.
_OPTIONAL = re.compile(
    r"numba/np/ufunc/(tbb|omp)pool\.|torch/_nccl_ep\.|torio/lib/|torchaudio/lib/.*(sox|ffmpeg)|torchcodec/|mpi4py/"
)
# "t64" marks the packages that Debian 13 and Ubuntu 24.04 renamed.
_DEBIAN_PACKAGES = {
    "libGL.so.1": "libgl1",
    "libEGL.so.1": "libegl1",
    "libGLU.so.1": "libglu1-mesa",
    "libGLESv2.so.2": "libgles2",
    "libOpenGL.so.0": "libopengl0",
    "libOpenCL.so.1": "ocl-icd-libopencl1",
    "libglib-2.0.so.0": "libglib2.0-0t64",
    "libgthread-2.0.so.0": "libglib2.0-0t64",
    "libgobject-2.0.so.0": "libglib2.0-0t64",
    "libgio-2.0.so.0": "libglib2.0-0t64",
    "libX11.so.6": "libx11-6",
    "libXext.so.6": "libxext6",
    "libXrender.so.1": "libxrender1",
    "libxcb.so.1": "libxcb1",
    "libxkbcommon.so.0": "libxkbcommon0",
    "libSM.so.6": "libsm6",
    "libICE.so.6": "libice6",
    "libfontconfig.so.1": "libfontconfig1",
    "libfreetype.so.6": "libfreetype6",
    "libcairo.so.2": "libcairo2",
    "libdbus-1.so.3": "libdbus-1-3",
    "libgomp.so.1": "libgomp1",
    "libgfortran.so.5": "libgfortran5",
    "libatomic.so.1": "libatomic1",
    "libtbb.so.12": "libtbb12",
    "libnuma.so.1": "libnuma1",
    "libibverbs.so.1": "libibverbs1",
    "libopenblas.so.0": "libopenblas0-pthread",
    "libexpat.so.1": "libexpat1",
    "libsndfile.so.1": "libsndfile1",
    "libasound.so.2": "libasound2t64",
    "libportaudio.so.2": "libportaudio2",
    "libmagic.so.1": "libmagic1t64",
    "libpq.so.5": "libpq5",
    "libmariadb.so.3": "libmariadb3",
    "libodbc.so.2": "libodbc2",
    "libgssapi_krb5.so.2": "libgssapi-krb5-2",
    "libcurl.so.4": "libcurl4t64",
    "libxml2.so.2": "libxml2",
    "libusb-1.0.so.0": "libusb-1.0-0",
}
_HEADLESS = ("opencv-python", "opencv-contrib-python")
"""Each of these has a twin, NAME-headless, that needs no libraries of a desktop."""


def _libraries_by_name(scanned: ScannedImage) -> dict[str, File]:
    """Links count too, since the name that a library is asked for by is usually a link."""
    folders = {posixpath.dirname(path) for path, file in scanned.fs.files() if file.program}
    found = ((name, scanned.fs.get(f"{folder}/{name}")) for folder in folders for name in scanned.fs.names(folder))
    return {name: file for name, file in found if isinstance(file, File) and file.program}


def _extension_modules(scanned: ScannedImage) -> dict[str, File]:
    """The keys are paths below site-packages."""
    files = ((path.removeprefix(f"{scanned.site}/"), file) for path, file in scanned.fs.files(scanned.site or ""))
    return {
        path: file
        for path, file in files
        if file.program and re.search(r"(^|/)(?!lib)\w+\.so$|\.(cpython-[\w-]+|abi3)\.so$", path)
    }


def missing_libraries(scanned: ScannedImage) -> dict[str, list[str]]:
    """Return, by top-level module, what its extension modules need directly or through other libraries."""
    present, missing = _libraries_by_name(scanned), dict[str, set[str]]()
    for path, module in _extension_modules(scanned).items():
        pending, seen = [] if _OPTIONAL.match(path) else [module], set[str]()
        while pending:
            program = pending.pop().program
            needed = {posixpath.basename(name) for name in (program.libraries if program else ())} - seen
            seen |= needed
            pending += [present[name] for name in needed if name in present]
        if absent := {name for name in seen if name not in present and not GPU_DRIVER.match(name)}:
            missing.setdefault(re.split(r"[/.]", path)[0], set()).update(absent)
    return {module: sorted(missing[module]) for module in sorted(missing)}


def describe(missing: dict[str, list[str]]) -> str:
    """Say which module needs which libraries."""
    return "; ".join(f"{module} needs {first_few(names, 12)}" for module, names in missing.items())


def remedy_for(scanned: ScannedImage, libraries: Iterable[str], modules: Collection[str]) -> str:
    """Say how the image gets these libraries, which these top-level modules need."""
    has_t64 = re.search(r"^Package: \S+t64$", scanned.fs.text("/var/lib/dpkg/status"), re.M)
    wanted = sorted(set(libraries))
    packages = {_DEBIAN_PACKAGES[name] for name in wanted if name in _DEBIAN_PACKAGES}
    names = sorted(package if has_t64 else package.removesuffix("t64") for package in packages)
    sentences = [f"Add this to the matrix:  apt: [{', '.join(names)}] "] if names else []
    if any(name.startswith("libpython") for name in wanted):
        sentences.append("For libpython, add this to the matrix:  libpython: true ")
    if unknown := [name for name in wanted if name not in _DEBIAN_PACKAGES and not name.startswith("libpython")]:
        sentences.append(f"`apt-file search {unknown[0]}` names the package of a library. Add it under 'apt'.")
    if "cv2" in modules:
        twins = (name for name in _HEADLESS if name in scanned.packages)
        sentences += [f"Or depend on {name}-headless in place of {name}." for name in twins]
    return " ".join(sentences).strip()


@check("shared-libraries", "Add the Debian package of each library under 'apt'.")
def shared_libraries(scanned: ScannedImage) -> Verdict:
    """It only warns, because the application may never import the module."""
    if scanned.site is None:
        return could_not_run("Ray is not installed")
    if not (missing := missing_libraries(scanned)):
        return passed(f"the image has the libraries of {len(_extension_modules(scanned))} extension modules")
    remedy = remedy_for(scanned, (name for names in missing.values() for name in names), missing)
    return replace(warned(f"the image lacks shared libraries: {describe(missing)}"), remedy=remedy)
