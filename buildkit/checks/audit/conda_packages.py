"""Check that an image has the conda packages of its lock, and that no wheel has written over them."""

from dataclasses import replace

from buildkit.errors import first_few
from buildkit.images.scanned import ScannedImage
from buildkit.lock import files
from buildkit.registry.filesystem import File
from buildkit.results import Verdict, cannot_tell, check, failed, passed, skipped
from buildkit.util import collisions


def _overwritten(scanned: ScannedImage) -> list[str]:
    """What `files` or a build step replaces was meant. A layer of wheels is known by the records in it."""
    of_conda = {file.layer.digest for file in scanned.conda_packages.values()}
    records = (file for path, file in scanned.fs.files(scanned.site or "") if path.endswith(".dist-info/RECORD"))
    of_wheels = {file.layer.digest for file in records} - of_conda
    found = []
    for path, earlier in sorted(scanned.fs.replaced.items()):
        file = scanned.fs.get(path)
        matters = collisions.matters(path) or "/site-packages/" not in path
        if matters and isinstance(file, File) and file.layer.digest in of_wheels:
            lost = (old.stamp for old in earlier if old.layer.digest in of_conda)
            if any(stamp.checksum != file.stamp.checksum and not stamp.is_stub for stamp in lost):
                package = scanned.package_of(file)
                found.append(f"{path} (by {package.name})" if package else path)
    return found


@check("conda-packages", "Build the image again from its lock.")
def conda_packages(scanned: ScannedImage) -> Verdict:
    lock = scanned.source.lock
    if lock is None:
        return cannot_tell("its lock is not at hand")
    if files.CONDA_PACKAGES not in lock.lists:
        return skipped("it has no conda packages but Python")
    expected = {package.stem for package in lock.conda_packages() if package.arch == scanned.arch}
    wrong = [f"{stem} is missing" for stem in sorted(expected - scanned.conda_packages.keys())]
    wrong += [f"{stem} is not in the lock" for stem in sorted(scanned.conda_packages.keys() - expected)]
    if wrong:
        return failed(first_few(wrong, 5))
    if overwritten := _overwritten(scanned):
        remedy = "Two packages hold the same files under different names. Keep either the wheel or the conda package."
        return replace(failed(f"a wheel has replaced files of conda's: {first_few(overwritten, 5)}"), remedy=remedy)
    return passed(f"{len(expected)} conda packages are as locked, and no wheel overwrites one")
