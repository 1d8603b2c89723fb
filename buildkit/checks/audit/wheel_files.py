"""Judge the files that a package has written over those of a package in a lower layer."""

import re
from dataclasses import replace

from buildkit.errors import first_few
from buildkit.images.scanned import ScannedImage
from buildkit.registry.filesystem import File
from buildkit.results import Verdict, cannot_tell, check, failed, passed, skipped
from buildkit.util import collisions

_MODULE = re.compile(r"(.+?)(/__init__\.py|\.py|(\.cpython-[\w-]+|\.abi3)?\.so)")
_CANNOT_WIN = (
    "Keep one of them. A direct dependency cannot win here: what Ray itself needs lies below all other packages, and "
    "what is built from source can lie above them."
)


def _collisions(scanned: ScannedImage) -> dict[tuple[str, str], list[str]]:
    """The paths that matter, by the package that has lost them and the package that has won."""
    found: dict[tuple[str, str], list[str]] = {}
    for path, earlier in scanned.fs.replaced.items():
        file = scanned.fs.get(path)
        if isinstance(file, File) and collisions.matters(path) and (winner := scanned.package_of(file)):
            for lost in earlier:
                loser = scanned.package_of(lost)
                if loser and loser != winner and lost.stamp.checksum != file.stamp.checksum and not lost.stamp.is_stub:
                    found.setdefault((loser.name, winner.name), []).append(path)
    return found


def _hidden_modules(scanned: ScannedImage, loser: str, winner: str) -> list[str]:
    """The loser's files that Python could import in place of the winner's, as cv2.cpython-312.so for cv2.abi3.so."""
    modules: dict[str, dict[str, str]] = {loser: {}, winner: {}}
    for path, file in scanned.fs.files(scanned.site or ""):
        if (package := scanned.package_of(file)) and package.name in modules and (module := _MODULE.fullmatch(path)):
            modules[package.name][module[1]] = path
    return sorted(path for module, path in modules[loser].items() if module in modules[winner])


@check("wheel-files", collisions.REMEDY)
def wheel_files(scanned: ScannedImage) -> Verdict:
    """Within one layer, the build has applied the same rules."""
    if not scanned.ours:
        return skipped("another tool has installed its packages")
    if not (found := _collisions(scanned)):
        return passed("no package overwrites the code of another")
    said = {pair: collisions.describe(*pair, paths) for pair, paths in sorted(found.items())}
    if scanned.source.lock is None:
        return cannot_tell(f"{first_few(list(said.values()), 3)}, and only the image's lock says which should win")
    direct = scanned.source.lock.direct()
    for (loser, winner), text in said.items():
        if loser in direct and winner not in direct:
            return replace(failed(f"{text}, and the direct dependency {loser} has lost"), remedy=_CANNOT_WIN)
        if (loser in direct) == (winner in direct):
            return failed(
                f"{text}, and {'both are' if winner in direct else 'neither is among the'} direct dependencies"
            )
        if hiding := _hidden_modules(scanned, loser, winner):
            cause = f"{text}, and {hiding[0]} of {loser} could be imported in place of a module of {winner}"
            return replace(failed(cause), remedy="Keep one of them.")
    return passed("; ".join(f"the direct dependency {winner} wins over {loser}" for loser, winner in said))
