"""Images made layer by layer, with no engine."""

import gzip
import io
import json
import secrets
import struct
import tarfile
from dataclasses import dataclass, replace

from buildkit.checks.audit import ImageSource, ScannedImage
from buildkit.checks.smoke.suite import checks_of
from buildkit.matrix.model import Contents
from buildkit.registry import filesystem, manifests
from buildkit.registry.manifests import Manifest
from buildkit.registry.registry import Registries
from buildkit.registry.transport import Retries
from buildkit.release.publish import Outcome, Publisher, lists
from buildkit.release.publish.upload import Uploader
from buildkit.results import Result
from buildkit.state.current import Builds
from buildkit.state.fingerprint import inputs_of
from buildkit.state.receipts import Receipt
from buildkit.util.progress import Progress
from tests.support.tools import plan_of

HASTY = Retries(attempts=3, first_wait=0)


@dataclass
class Link:
    target: str
    hard: bool = False


@dataclass
class Moded:
    content: object
    mode: int
    uid: int = 0


def elf(arch, kind=2):
    """The header of a static program, which is all that an audit reads of one."""
    machine = {"amd64": 62, "arm64": 183, "cuda": 190}[arch]
    return (
        b"\x7fELF\x02\x01\x01"
        + bytes(9)
        + struct.pack("<HHIQQQIHHHHHH", kind, machine, 1, 0, 0, 0, 0, 64, 56, 0, 64, 0, 0)
    )


def tar(members):
    """path -> bytes or text, a Link, or None for a folder."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, content in members.items():
            info = tarfile.TarInfo(path)
            member = content if isinstance(content, Moded) else Moded(content, 0o755)
            content, info.mode, info.uid = member.content, member.mode, member.uid
            data = content.encode() if isinstance(content, str) else content
            if isinstance(data, bytes):
                info.size = len(data)
            elif isinstance(data, Link):
                info.type, info.linkname = tarfile.LNKTYPE if data.hard else tarfile.SYMTYPE, data.target
            else:
                info.type = tarfile.DIRTYPE
            archive.addfile(info, io.BytesIO(data) if isinstance(data, bytes) else None)
    return buffer.getvalue()


def make(store, arch, *layers, parent=None, history=(), **settings):
    """A new image, or `parent` with more layers and other settings. It has no history unless one is given."""
    config = {"architecture": arch, "os": "linux", "config": {}, "rootfs": {"type": "layers", "diff_ids": []}}
    blobs = []
    if parent:
        manifest = Manifest.read(store, parent)
        config, blobs = manifest.read_config(store), list(manifest.layers)
        config.pop("history", None)
    if history:
        config["history"] = list(history)
    config["config"] |= settings
    for members in layers:
        data = tar(members)
        config["rootfs"]["diff_ids"].append(manifests.digest_of(data))
        blobs.append(store.add(f"{manifests.LAYER}+gzip", gzip.compress(data, 1, mtime=0)))
    made = manifests.make_manifest(store.add(manifests.CONFIG, json.dumps(config).encode()), blobs)
    return replace(store.add(manifests.MANIFEST, made), platform={"architecture": arch, "os": "linux"})


def scanned(store, image):
    return ScannedImage(ImageSource("image", image.arch, store, image, Contents()))


def read(store, image, path):
    return filesystem.read(store, scanned(store, image).which(path))


def push(store, reference, *images):
    repository = Registries().repository(reference)
    Uploader(store).ensure(repository, images)
    repository.push_manifest(manifests.make_list(images, {}), manifests.INDEX, reference.rpartition(":")[2])
    return reference


def evidence(target, digest, level="standard", before=None, **statuses):
    """As if each check of the level had run, and had passed unless `statuses` says otherwise."""
    suite = checks_of(target.image)
    results = [
        Result(target.id, check.name, statuses.get(check.name, "passed"), "native", 1.0, "so it was")
        for check in suite.at(level)
    ]
    return suite.add(before, digest, results)


def passed_receipt(store, target, fingerprint=None, layers=1):
    """A receipt for a small image with content of its own, as if it had passed."""
    image = make(store, target.arch, *({"id": secrets.token_hex(8)} for _ in range(layers)))
    layers = Manifest.read(store, image).layers
    return Receipt(target.id, fingerprint or secrets.token_hex(32), image, layers, smoke=evidence(target, image.digest))


def with_image(receipt, image):
    smoke = receipt.smoke and replace(receipt.smoke, digest=image.digest)
    return replace(receipt, image=replace(image, platform=receipt.image.platform), smoke=smoke)


def operator_outcome(store, registry, version="v1.0.0", repository="operator"):
    image = plan_of(
        f"registry: {registry}\noperator: {{version: {version}, source: ., repository: {repository}}}"
    ).images[0]
    return Outcome(image, {target.arch: passed_receipt(store, target) for target in image.targets})


def publish(store, *outcomes, dry_run=False, retries=HASTY, **options):
    """One run, with connections and state of its own."""
    fresh = [Outcome(outcome.image, outcome.receipts, may_be_shared=True) for outcome in outcomes]
    Publisher(Registries(retries), Uploader(store), Progress(), **options).publish(fresh, dry_run=dry_run)
    return fresh


def held(repository, tags):
    found = Registries().repository(repository)
    return {tag: root and root.digest for tag in tags for root in [found.resolve(tag)]}


def fill(project, layers=1):
    """Give each target of a rendered project a small image that has passed."""
    for target in project.plan.select():
        fingerprint = inputs_of(project, target.image).fingerprint(target.arch)
        origin = lists.origin_of(project.root, project.outputs_now().holds)
        project.save(replace(passed_receipt(project.store, target, fingerprint, layers), origin=origin))
    return project


SITE = "opt/ray/lib/python3.12/site-packages"


def ray_layer(arch, python="3.12.13", ray="2.61.0", click="8.2.1"):
    return {
        "usr/bin/bash": elf(arch),
        "bin": Link("usr/bin"),
        f"opt/ray/conda-meta/python-{python}-h0_cpython.json": "{}",
        f"{SITE}/ray/scripts/scripts.py": "",
        f"{SITE}/ray/scripts/__pycache__/scripts.cpython-312.pyc": "",
        f"{SITE}/ray/_version.py": 'commit = "57eb4449"',
        f"{SITE}/ray/__pycache__/_version.cpython-312.pyc": "",
        f"{SITE}/ray-{ray}.dist-info/METADATA": "",
        f"{SITE}/click-{click}.dist-info/METADATA": "",
    }


def app_builds(project, code, level=None, click="8.2.1", env=(), **statuses):
    """Make the app's builds, with evidence if a level is given."""
    builds, targets = Builds(project), project.plan.select(["app-*"])
    for target in targets:
        below, last = (
            ray_layer(target.arch, click=click),
            code | {f"{SITE}/ray-buildkit-project.pth": "/home/ray/app\n"},
        )
        image = make(project.store, target.arch, below, last, WorkingDir="/home/ray/app", Env=["HOME=/home/ray", *env])
        tested = level and evidence(target, image.digest, level, **statuses)
        layers = Manifest.read(project.store, image).layers
        project.save(Receipt(target.id, builds.fingerprint(target), image, layers, smoke=tested))
    return builds, [builds.require(target) for target in targets]
