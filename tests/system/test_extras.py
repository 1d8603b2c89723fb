"""Each extra's check, against an image that has the extra and one in which it is broken."""

import pytest

from buildkit.checks.audit import ScannedImage, lookup
from buildkit.checks.smoke.ray import extra_checks
from buildkit.checks.smoke.ray.node_checks import ClusterMember
from buildkit.checks.smoke.ray.shell_checks import Shell
from buildkit.kuberay.pods import RAYLET_PROBE
from buildkit.matrix.model import Contents
from buildkit.registry.registry import Registries
from buildkit.runtime.lab import Lab
from buildkit.runtime.nodes import Cluster
from tests.support import images
from tests.support.builds import RAY, built
from tests.support.images import SITE
from tests.support.tools import cli, cli_json, failed

BROKEN = "raise ImportError('broken on purpose')"
BROKEN_FOR_DRIVERS = """
import sys
if sys.orig_argv[1:2] == ["-c"]:
    sys.modules.update(dict.fromkeys(["ray.job_submission", "fastapi", "ray.util.client.worker"]))
"""


def checked(engine, logs, reference):
    """check -> result, for the extras' checks alone, on one head."""
    (source,) = lookup.in_registry(reference, Contents(), Registries())
    with Lab(engine, logs) as lab:
        loaded, cluster = lab.load(ScannedImage(source)), Cluster(lab, patient=False)
        head = ClusterMember(loaded, cluster, cluster.start(loaded))
        assert head.node.wait_until_started() and head.node.probe(RAYLET_PROBE, 60)
        results = [check.run(head, "t", "native") for check in extra_checks.NATIVE]
        shell = Shell(loaded, head.node.container, lab.logs)
        results += [
            check.run(shell, "t", "native") for check in (extra_checks.extras_import, extra_checks.extras_untested)
        ]
    return {result.check: result for result in results}


def test_extras_that_are_broken_or_only_claimed_are_rejected(released, engine, native, tmp_path):
    members = {f"{SITE}/sitecustomize.py": BROKEN_FOR_DRIVERS, f"{SITE}/watchfiles/__init__.py": BROKEN}
    labels = {"io.ray-buildkit.extras": "all"}
    results = checked(engine, tmp_path, released.variant(native, members, Labels=labels))
    untested = results.pop("extras-untested")
    assert (untested.status, "all" in untested.detail) == ("warned", True)
    assert {name: result.status for name, result in results.items()} == dict.fromkeys(results, "failed")


@pytest.mark.long
def test_every_extra_is_used(engine, native, prefix, tmp_path):
    ray = "{versions: 2.61.0, python: 3.12, extras: [default, serve, data, train, tune, rllib, client]}"
    project = built(tmp_path, ray, top=f"architectures: {native}")
    reference = images.push(project.store, f"{prefix}/ray:all", project.receipts.all()[0].image)
    assert [result for result in checked(engine, tmp_path, reference).values() if result.status != "passed"] == []


@pytest.mark.long
def test_under_emulation_an_extra_is_used_and_one_that_is_only_claimed_is_rejected(engine, native, foreign, tmp_path):
    project = built(tmp_path, "{versions: 2.61.0, python: 3.12, extras: [default, data]}")
    with Lab(engine, tmp_path) as lab:
        halves = (project.receipts.get(f"{RAY}-{arch}").image for arch in (native, foreign))
        head, worker = (lab.load(images.scanned(project.store, half)) for half in halves)
        cluster = Cluster(lab, patient=True)
        assert cluster.start(head).wait_until_started()
        member = ClusterMember(worker, cluster, cluster.start(worker, restricted=True))
        assert member.node.wait_until_started() and member.node.probe(RAYLET_PROBE, 300)
        sound = extra_checks.extras_emulated.run(member, "t", "emulated")
        assert (sound.status, sound.detail) == ("passed", "Parquet was written and read back")

        worker.scanned.labels["io.ray-buildkit.extras"] = "default,rllib"
        claimed = extra_checks.extras_emulated.run(member, "t", "emulated")
        assert (claimed.status, "gymnasium" in claimed.detail) == ("failed", True)


@pytest.mark.long
@pytest.mark.parametrize(("version", "bad"), [("2.56.0", "protobuf==7.35.1"), ("2.56.1", "fastapi==0.140.0")])
def test_a_release_gets_versions_that_work_and_no_tag_with_one_that_does_not(tmp_path, prefix, native, version, bad):
    path = tmp_path / "matrix.yaml"
    matrix = f"architectures: {native}\nray:\n  versions: {version}\n  python: 3.12\n  extras: [default, serve]\n"
    path.write_text(matrix)
    cli("release", "-f", path, "--registry", f"{prefix}/sound")

    path.write_text(f"{matrix}  pip: {bad}\n")
    assert "is locked as you asked" in cli("lock", "-f", path).stderr
    (image,) = cli_json("release", "-f", path, "--registry", prefix, status=1)["images"]
    assert list(failed(image["targets"][0]["results"])) == ["extra-serve"]
    assert Registries().repository(f"{prefix}/ray").tags() == []
