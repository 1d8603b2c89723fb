"""Check that what the steps of `run` have written takes effect in the finished image."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from buildkit.errors import first_few
from buildkit.images.scanned import ScannedImage
from buildkit.recipes.ray.run_steps import MARKS
from buildkit.registry import filesystem
from buildkit.registry.filesystem import File
from buildkit.registry.manifests import Descriptor
from buildkit.results import Verdict, check, failed, passed

_HIDDEN = (
    "Keep one of the two. Remove the project's copy from git, or list it under `ignore`. A step writes the modules of "
    "an installed app beside their sources, and not into site-packages."
)
_UNLOCKED = "Name the package, or its wheel's file, under the image's 'pip'."
_NOT_IMPORTED = (
    "A project under 'compile' is installed before the steps run. Let its build backend generate the module, or write "
    "it into a package of its own."
)


def layers_of_steps(scanned: ScannedImage) -> list[Descriptor]:
    """Return the layers that steps have made."""
    return [file.layer for _, file in scanned.fs.files(MARKS)]


def _written(scanned: ScannedImage) -> dict[str, File]:
    """Return each file as the last step that wrote it has left it. Bytecode follows its source."""
    layers = sorted(layers_of_steps(scanned), key=scanned.manifest.layers.index)
    found = {path: node for layer in layers for path, node in filesystem.scan(scanned.content, layer)}
    return {
        path: node
        for path, node in found.items()
        if isinstance(node, File) and not (path.endswith(".pyc") or path.startswith(f"{MARKS}/"))
    }


def changed_packages(scanned: ScannedImage) -> list[str]:
    """Return the installed packages in which a step has replaced a file."""
    earlier = (old for path in _written(scanned) for old in scanned.fs.replaced.get(path, ()))
    return sorted({package.name for old in earlier if (package := scanned.package_of(old))})


def _is_hidden(scanned: ScannedImage, path: str, file: File) -> bool:
    found = scanned.fs.get(path)
    return not isinstance(found, File) or not (found.stamp.checksum == file.stamp.checksum or file.stamp.is_stub)


def _lacked_by_installed_copy(scanned: ScannedImage, paths: list[str]) -> Iterator[str]:
    """Yield the generated modules of a package that Python imports from site-packages, which does not have them."""
    for path in (each for each in paths if each.endswith(".py")):
        packages = [folder for folder in PurePosixPath(path).parents if scanned.fs.get(f"{folder}/__init__.py")]
        if not packages or str(packages[-1].parent) == scanned.site:
            continue
        top = packages[-1]
        ours, installed = (scanned.fs.get(f"{folder}/{top.name}/__init__.py") for folder in (top.parent, scanned.site))
        is_copy = isinstance(ours, File) and isinstance(installed, File) and ours.stamp == installed.stamp
        if is_copy and not scanned.fs.get(f"{scanned.site}/{posixpath.relpath(path, top.parent)}"):
            yield path


@check("run-steps", "Build the image again with --force.")
def run_steps(scanned: ScannedImage) -> Verdict:
    steps = [step.name for step in scanned.source.expected.run]
    if missing := [name for name in steps if name not in scanned.fs.names(MARKS)]:
        return failed(f"it has no layer of the step {missing[0]}")
    written = _written(scanned)
    if hidden := [path for path, file in written.items() if _is_hidden(scanned, path, file)]:
        return replace(failed(f"a higher layer hides what a step wrote: {first_few(hidden, 5)}"), remedy=_HIDDEN)
    records = (path for path in written if path.endswith(".dist-info/METADATA") and path not in scanned.fs.replaced)
    if added := [PurePosixPath(path).parent.stem for path in records if path.startswith(f"{scanned.site}/")]:
        return replace(failed(f"a step has installed {first_few(added, 5)}, which no lock pins"), remedy=_UNLOCKED)
    if lacking := list(_lacked_by_installed_copy(scanned, list(written))):
        return replace(failed(f"the installed package lacks {first_few(lacking, 5)}"), remedy=_NOT_IMPORTED)
    changed = changed_packages(scanned)
    patched = f"; they changed files of {first_few(changed, 5)}" if changed else ""
    return passed(f"the image has the {len(written)} files that its steps wrote{patched}")
