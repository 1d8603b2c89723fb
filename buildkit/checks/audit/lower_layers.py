"""Check that a layer has done to the layers below it what was meant, and nothing else."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace

from buildkit.checks.audit.run_steps import layers_of_steps
from buildkit.errors import first_few
from buildkit.images.scanned import ScannedImage
from buildkit.registry.filesystem import Alteration, File
from buildkit.results import Verdict, check, failed, passed

# Our layers are made apart from the image. What a RUN does to a folder, it does knowingly.
_OUR_STEP = re.compile(r"COPY (--\S+ )*/out/ /( |$)")
_USERS_FOLDERS = ("/home/ray", "/opt/ray")
_RAY_UID = 1000
_STALE_REMEDY = (
    "Check that the new file is valid Python. If a template writes it, delete its bytecode in __pycache__ there too."
)


def _is_meant(scanned: ScannedImage, change: Alteration) -> bool:
    """The user gets the home, Python's folder, and a working folder that the base has left empty."""
    if change.new_owner != _RAY_UID:
        return False
    return change.path in _USERS_FOLDERS or (change.was_empty and change.path == scanned.setting("WorkingDir"))


def _alterations(scanned: ScannedImage) -> Iterator[str]:
    steps = [step.get("created_by", "") for step in scanned.config.get("history") or () if not step.get("empty_layer")]
    # A base may lack steps, so they are counted from the top.
    count = len(scanned.manifest.layers)
    ours = {count - depth for depth, step in enumerate(reversed(steps), 1) if _OUR_STEP.match(step)}
    ours -= {scanned.manifest.layers.index(layer) for layer in layers_of_steps(scanned)}
    for change in scanned.fs.alterations if scanned.ours else ():
        if change.layer in ours and not _is_meant(scanned, change):
            yield f"{change.path} {change.what}"


def _stale_bytecode(scanned: ScannedImage) -> Iterator[str]:
    """Python takes bytecode for current if the source has the size and the time of the one that was compiled."""
    for path, earlier in scanned.fs.replaced.items():
        source = scanned.fs.get(path)
        if not (path.endswith(".py") and isinstance(source, File)):
            continue
        folder, name = posixpath.split(path)
        names = (each for each in scanned.fs.names(f"{folder}/__pycache__") if each.startswith(name.removesuffix("py")))
        compiled = (scanned.fs.get(f"{folder}/__pycache__/{each}") for each in names)
        with_bytecode = {file.layer for file in compiled if isinstance(file, File)}
        new = source.stamp
        for old in (file.stamp for file in earlier if file.layer in with_bytecode):
            if (old.size, old.time) == (new.size, new.time) and old.checksum != new.checksum:
                yield path


@check("lower-layers", "Under 'files', 'models' and 'workdir', give a real path with no link in it, or a new folder.")
def lower_layers(scanned: ScannedImage) -> Verdict:
    if altered := list(_alterations(scanned)):
        return failed(f"a layer has changed what lies below it: {first_few(altered, 5)}")
    if stale := sorted(_stale_bytecode(scanned)):
        return replace(failed(f"Python would run the old bytecode of {first_few(stale, 5)}"), remedy=_STALE_REMEDY)
    return passed("lower links and folders are kept, and no replaced module has stale bytecode")
