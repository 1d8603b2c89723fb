"""Projects as earlier releases left them, with a registry that holds what they published."""

import json
import shutil

from buildkit.registry import manifests
from buildkit.release.publish.upload import Uploader
from buildkit.state.project import Project
from tests.support.tools import ROOT, edit

DATA = ROOT / "tests/data"
RELEASES = ("5d904ef", "9e0063e", "65945cb")


def _push_stand_ins(project, published):
    """The lists and the locks of the first two releases are real, and their images are small stand-ins."""
    for image in project.plan.images:
        repository = project.registries.repository(image.repository)
        Uploader(project.store).ensure(repository, [project.receipts.get(target.id).image for target in image.targets])
        for tags, suffix in ((image.tags, ""), (image.aarch64_tags, "-aarch64")):
            for tag in tags:
                repository.push_manifest((published / f"{image.id}{suffix}.json").read_bytes(), manifests.INDEX, tag)


def _push_without_large_blobs(project, published, registry):
    """All that the fixture has is real. A blob that it leaves out becomes an empty file of the right size."""

    def stored(digest):
        return published / "blobs" / digest.removeprefix("sha256:")

    def put_blob(name, blob):
        path = registry.blob_file(blob["digest"])
        link = registry.folder / "docker/registry/v2/repositories" / name / "_layers/sha256" / path.parent.name / "link"
        for each in (path, link):
            each.parent.mkdir(parents=True, exist_ok=True)
        link.write_text(blob["digest"])
        with path.open("wb") as file:
            file.write(stored(blob["digest"]).read_bytes() if stored(blob["digest"]).exists() else b"")
            file.truncate(blob["size"])

    def push(name, digest, selector):
        data = stored(digest).read_bytes()
        document = json.loads(data)
        for child in document.get("manifests", ()):
            push(name, child["digest"], child["digest"])
        for blob in (document["config"], *document["layers"]) if "config" in document else ():
            put_blob(name, blob)
        project.registries.repository(f"{registry.host}/{name}").push_manifest(data, document["mediaType"], selector)

    for name, tags in json.loads((published / "tags.json").read_text()).items():
        for tag, digest in tags.items():
            push(f"team/{name}", digest, tag)


def released_by(release, folder, registry, monkeypatch):
    """Make `folder` the current one, and return its project. The registry must serve this test alone."""
    data = DATA / ("format-1-released" if release == "5d904ef" else f"released-{release}")
    shutil.copytree(
        data if release == "5d904ef" else data / "project", folder, ignore=shutil.ignore_patterns("state", "published")
    )
    shutil.copytree(data / "state", folder / ".ray-buildkit")
    if release == "65945cb":  # its record of outputs holds whole paths
        edit(folder / ".ray-buildkit/outputs.json", "/project", str(folder))
    monkeypatch.chdir(folder)
    monkeypatch.setenv("RAY_BUILDKIT_REGISTRY", f"{registry.host}/team")
    project = Project(folder / "matrix.yaml", {"registry": f"{registry.host}/team"})
    if release == "65945cb":
        _push_without_large_blobs(project, data / "published", registry)
    else:
        _push_stand_ins(project, data / "published")
    return project


def digests_under(project, ending=""):
    """What each image's most exact plain tag holds, with an ending such as -r0."""
    found = {}
    for image in project.plan.images:
        tag = next(tag for tag in image.tags if not image.is_fixed(tag))
        root = project.registries.repository(image.repository).resolve(tag + ending)
        found[image.id] = root and root.digest
    return found
