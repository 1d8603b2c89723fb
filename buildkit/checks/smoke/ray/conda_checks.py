"""Check that an image's variables are those which activating its conda packages would set."""

from collections.abc import Iterator, Mapping

from buildkit.checks.smoke.ray.shell_checks import SHELLS, Shell
from buildkit.errors import first_few
from buildkit.images.scanned import ScannedImage
from buildkit.lock import conda_activation
from buildkit.lock.conda_activation import HOME, PREFIX, SCRIPTS, SEARCH_PATHS, SETTINGS
from buildkit.results import Verdict, check, failed, passed, skipped


def _set_by_user(scanned: ScannedImage) -> set[str]:
    image = scanned.source.planned
    environment = image.conda_environment if image else None
    return {*scanned.source.expected.env, *(environment.variables.get(scanned.arch, ()) if environment else ())}


def _lacking(wanted: Mapping[str, str], found: Mapping[str, str], chosen: set[str]) -> Iterator[str]:
    for name, value in sorted(wanted.items()):
        if name in SEARCH_PATHS:
            before, after = conda_activation.added_to(name, value)
            is_set = set(found.get(name, "").split(":")) >= {*before, *after}
        else:
            is_set = found.get(name) == value
        if not is_set and name not in chosen:
            yield f"{name}={value}"


@check("conda-activation", "Give each of these variables that value under 'env' in the matrix.")
def activation(shell: Shell) -> Verdict:
    scanned = shell.loaded.scanned
    names = sorted(scanned.fs.names(f"{PREFIX}/{SETTINGS}"))
    if not (names or scanned.fs.names(f"{PREFIX}/{SCRIPTS}")):
        return skipped("none of its conda packages needs activation")
    settings = [shell.require(["cat", f"{PREFIX}/{SETTINGS}/{name}"], f"reading {name}") for name in names]
    quiet = ["/bin/bash", "-c", 'exec "$@" 2>/dev/null', "bash"]
    said = shell.require([*quiet, *conda_activation.command(PREFIX, HOME, settings)], "conda's activation")
    if (wanted := conda_activation.variables_in(said)) is None:
        return failed("an activation script ends its shell")
    for how in ("with no shell", "under bash -lc"):
        lines = shell.require([*SHELLS[how], "env", "-0"], f"env, {how},").split("\0")
        if lacking := list(_lacking(wanted, dict(line.partition("=")[::2] for line in lines), _set_by_user(scanned))):
            return failed(f"{how}, the image lacks what its conda packages set: {first_few(lacking, 12)}")
    return passed(f"the image sets what activation does: {first_few(sorted(wanted), 8)}")
