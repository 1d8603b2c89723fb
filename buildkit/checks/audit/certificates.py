"""Check that the image still trusts its `ca_certificates` after all of its layers and settings."""

from buildkit.images.scanned import ScannedImage
from buildkit.recipes.ray import certificates
from buildkit.recipes.ray.certificates import BUNDLE, PYTHONS_BUNDLE, VARIABLES
from buildkit.registry import filesystem
from buildkit.results import Verdict, cannot_tell, check, failed, passed


@check("ca-certificates", "Let no entry of 'files', no 'run' step and no template replace the bundle or its variables.")
def ca_certificates(scanned: ScannedImage) -> Verdict:
    image = scanned.source.planned.ray if scanned.source.planned else None
    if not image:
        return cannot_tell("it is not an image of the matrix, so its certificates are not at hand")
    bundle = scanned.fs.get(BUNDLE)
    if not isinstance(bundle, filesystem.File):
        return failed(f"the image has no {BUNDLE}")
    held = b"".join(filesystem.read(scanned.content, bundle).split())
    for name in image.contents.ca_certificates:
        if any("".join(each.split()).encode() not in held for each in certificates.read(image.root / name)):
            return failed(f"{BUNDLE} lacks a certificate of {name}")
    if scanned.fs.get(PYTHONS_BUNDLE) != bundle:
        return failed(f"Python's {PYTHONS_BUNDLE} does not lead to {BUNDLE}")
    if astray := [name for name in VARIABLES if scanned.env.get(name) != BUNDLE]:
        return failed(f"{astray[0]} does not name {BUNDLE}")
    return passed(f"the system and Python trust {', '.join(image.contents.ca_certificates)}")
