"""Make images that are ready to be published, break their publishing, and look at what the registry then holds."""

import json
import os
from dataclasses import replace

from buildkit.registry import manifests
from buildkit.registry.registry import Registries
from buildkit.registry.transport import Retries
from buildkit.release.publish import Outcome
from buildkit.release.verifying import verify
from buildkit.state.project import Project
from tests.support import images
from tests.support.images import HASTY
from tests.support.tools import cli, locked_project

TWICE = Retries(attempts=2, first_wait=0)


def inject(kind, proxy, request):
    asks_for_token = request.path.startswith("/token")
    if kind == "reset":
        if not asks_for_token:
            proxy.forward(request)  # the worst case: the registry acts, and the answer is lost
        request.reset()
    elif kind == "expired token":
        expired = proxy.token
        proxy.demand_new_token()
        if asks_for_token:  # a 401 from here would mean a wrong login, which is final
            request.answer(200, json.dumps({"token": expired}).encode())
        else:
            proxy.challenge(request)
    else:
        request.answer(int(kind), headers={"Retry-After": "0"})
    return True


def assert_whole(direct, image, tested, tags):
    repository = Registries(HASTY).repository(direct)
    statuses = {result.target.rpartition(":")[2]: result.status for result in verify(repository, image, tested)}
    assert {statuses[tag] for tag in tags} <= {"passed"}


def digests(outcome):
    return {arch: receipt.image.digest for arch, receipt in outcome.receipts.items()}


def with_provenance(store, outcome):
    """The same images, as another build gives them."""
    receipt = outcome.receipts["amd64"]
    about = {manifests.REFERENCE_TYPE: "attestation-manifest", manifests.REFERENCE_DIGEST: receipt.image.digest}
    entry = replace(images.make(store, "unknown", {"at": os.urandom(4)}), annotations=about)
    return replace(outcome, receipts=outcome.receipts | {"amd64": replace(receipt, attachments={"provenance": entry})})


def at_revision(folder, number, registry="localhost:5000"):
    path = locked_project(folder / f"checkout-{len(list(folder.glob('checkout-*')))}", registry=registry)
    cli("lock", "--revision", number, "-f", path)
    return path


def outcome(store, folder, number, registry):
    (image,) = Project(at_revision(folder, number, registry)).plan.images
    return Outcome(image, {target.arch: images.passed_receipt(store, target) for target in image.targets})
