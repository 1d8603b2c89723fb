"""The records that installers leave in a layer, as `diff` and syft read them."""

import json

from buildkit.registry.manifests import Manifest
from buildkit.state.fingerprint import inputs_of
from buildkit.state.receipts import Receipt
from tests.support import images
from tests.support.images import SITE


def wheel(name, version, folder=SITE):
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    return {f"{folder}/{name}-{version}.dist-info/METADATA": metadata}


def conda(name, version, build="h0_0"):
    record = {"name": name, "version": version, "build": build, "subdir": "linux-64", "files": []}
    return {f"opt/ray/conda-meta/{name}-{version}-{build}.json": json.dumps(record)}


def debian(*packages):
    """Each package is its name, its version, and maybe its source."""
    paragraphs = [
        f"Package: {name}\nStatus: install ok installed\nArchitecture: all\nVersion: {version}\n"
        + "".join(f"Source: {each}\n" for each in source)
        for name, version, *source in packages
    ]
    release = 'ID=debian\nVERSION_ID="13"\nVERSION_CODENAME=trixie\n'
    return {"var/lib/dpkg/status": "\n".join(paragraphs), "etc/os-release": release}


def rebuild(project, *layers):
    """Give each target an image of these layers, as if it had been built and had passed."""
    for target in project.plan.select():
        image = images.make(project.store, target.arch, *layers)
        fingerprint = inputs_of(project, target.image).fingerprint(target.arch)
        stack = Manifest.read(project.store, image).layers
        project.save(Receipt(target.id, fingerprint, image, stack, smoke=images.evidence(target, image.digest)))
    return project
