"""Count the requests with which a new machine looks for the layers of a matrix's apps."""

import json
import secrets
from dataclasses import replace

from buildkit.images import layer_records
from buildkit.images.reuse import LayerFinder
from buildkit.registry import manifests
from buildkit.registry.manifests import Manifest
from buildkit.registry.registry import Registries
from buildkit.release.publish.upload import Uploader
from buildkit.state import published
from buildkit.state.project import Project
from buildkit.state.receipts import Receipt
from buildkit.state.store import Store
from buildkit.util import files, tasks
from tests.support import images, servers
from tests.support.packages import put


def _publish(store, repository, image):
    entries = []
    for arch in image.architectures:
        made = images.make(store, arch, {"ray": arch}, {"own": f"{image.id} {arch}"})
        layers = [
            replace(layer, annotations={"name": "wheels", "fingerprint": files.hash_value([owner, arch])})
            for layer, owner in zip(Manifest.read(store, made).layers, ("ray", image.id), strict=True)
        ]
        records = layer_records.attach(store, Receipt(image.id, "", made, tuple(layers))).attachments["layers"]
        Uploader(store).ensure(repository, [made, records])
        entries += [made, replace(records, annotations={**records.annotations, published.ATTACHMENT: "layers"})]
    for tag in ("0.1.0", "latest"):
        repository.push_manifest(manifests.make_list(entries, {}), manifests.INDEX, tag)


def requests_for_layers(folder, host, apps):
    """Publish that many apps to the registry at `host`, search for their layers, and return the number of requests.

    Each target wants a layer that all share, one that only its app has, and a new one, which is sought everywhere.
    """
    path = f"t{secrets.token_hex(4)}"
    entries = {f"a{number}": {"project": ".", "ray": "2.61.0", "python": "3.12"} for number in range(apps)}
    with servers.Proxy(host) as proxy:
        matrix = json.dumps({"registry": f"{proxy.host}/{path}", "apps": entries})
        put(folder, {"matrix.yaml": matrix, "pyproject.toml": '[project]\nname = "demo"\nversion = "0.2.0"\n'})
        project, store, direct = Project(folder / "matrix.yaml"), Store(folder / "published"), Registries()
        tasks.each(
            lambda image: _publish(store, direct.repository(image.repository.replace(proxy.host, host)), image),
            project.plan.images,
            limit=4,
        )

        def search(target):
            existing = {files.hash_value([owner, target.arch]) for owner in ("ray", target.image.id)}
            finder = LayerFinder(project, target.image, in_registry=True, download=False)
            assert finder.find([*existing, files.hash_value(target.id)]).keys() == existing

        for image in project.plan.images:
            tasks.each(search, image.targets)
        return len(proxy.seen)
