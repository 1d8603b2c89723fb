"""Check that the image still trusts its `ca_certificates` after all of its layers and settings."""

import re
from dataclasses import replace

from buildkit.images.scanned import ScannedImage
from buildkit.recipes.ray import certificates
from buildkit.recipes.ray.certificates import BUNDLE, PYTHONS_BUNDLE, VARIABLES
from buildkit.registry import filesystem
from buildkit.results import Verdict, cannot_tell, check, failed, passed

_LOCAL = "/usr/local/share/ca-certificates"


def _certificates(content: bytes) -> set[bytes]:
    return set(re.findall(rb"BEGINCERTIFICATE-----([^-]+)", b"".join(content.split())))


def _in_file(scanned: ScannedImage, file: filesystem.File) -> set[bytes]:
    return _certificates(filesystem.read(scanned.content, file))


def _dropped(scanned: ScannedImage, held: set[bytes]) -> list[str]:
    """Return the files of other CAs that a lower bundle had. Ours is made without the blocks of a template."""
    lost = {each for old in scanned.fs.replaced.get(BUNDLE, ()) for each in _in_file(scanned, old)} - held
    return sorted(path for path, file in scanned.fs.files(_LOCAL) if lost & _in_file(scanned, file))


@check("ca-certificates", "Let no entry of 'files', no 'run' step and no template replace the bundle or its variables.")
def ca_certificates(scanned: ScannedImage) -> Verdict:
    image = scanned.source.planned.ray if scanned.source.planned else None
    if not image:
        return cannot_tell("it is not an image of the matrix, so its certificates are not at hand")
    bundle = scanned.fs.get(BUNDLE)
    if not isinstance(bundle, filesystem.File):
        return failed(f"the image has no {BUNDLE}")
    held = _in_file(scanned, bundle)
    for name in image.contents.ca_certificates:
        if not _certificates("".join(certificates.read(image.root / name)).encode()) <= held:
            return failed(f"{BUNDLE} lacks a certificate of {name}")
    if dropped := _dropped(scanned, held):
        remedy = "List that certificate under 'ca_certificates' too."
        return replace(failed(f"{BUNDLE} no longer has {dropped[0]}, which a lower layer trusted"), remedy=remedy)
    if scanned.fs.get(PYTHONS_BUNDLE) != bundle:
        return failed(f"Python's {PYTHONS_BUNDLE} does not lead to {BUNDLE}")
    if astray := [name for name in VARIABLES if scanned.env.get(name) != BUNDLE]:
        return failed(f"{astray[0]} does not name {BUNDLE}")
    return passed(f"the system and Python trust {', '.join(image.contents.ca_certificates)}")
