"""Evidence by check and digest."""

from dataclasses import replace

import pytest

from buildkit.checks.smoke.suite import checks_of
from buildkit.registry.manifests import Manifest
from buildkit.registry.registry import Registries
from buildkit.results import Result
from buildkit.state.receipts import Receipt, Receipts
from tests.support import images
from tests.support.images import ray_layer
from tests.support.tools import cli, cli_json, failed, plan_of

RAY = "ray: {versions: 2.61.0, python: 3.12, MORE}"
TARGET = plan_of(RAY.replace("MORE", "")).select()[0]
SUITE = checks_of(TARGET.image)


def skip(name, reason):
    return Result(TARGET.id, name, "skipped", "native", 0.0, "why", reason=reason)


def test_a_failure_stands_until_that_check_passes():
    smoke = images.evidence(TARGET, "d", task="failed")
    smoke = images.evidence(TARGET, "d", "quick", smoke)
    assert SUITE.objection(smoke, "quick") == "failed task, which stands until `smoke --level standard` passes it"
    for reason in ("does not apply", "could not run", "cannot tell"):
        assert SUITE.objection(SUITE.add(smoke, "d", [skip("task", reason)]), "standard") == "failed task"
    assert SUITE.objection(images.evidence(TARGET, "d", "standard", smoke), "standard") is None


def test_a_lower_level_takes_nothing_from_a_higher_one():
    smoke = images.evidence(TARGET, "d", "quick", images.evidence(TARGET, "d", "full"))
    assert (smoke.level, SUITE.objection(smoke, "full")) == ("full", None)
    assert SUITE.objection(images.evidence(TARGET, "d", "quick"), "standard") == "was tested only at level quick"


@pytest.mark.parametrize(
    ("reason", "proves"), [("does not apply", True), ("could not run", False), ("cannot tell", False)]
)
def test_only_a_check_that_does_not_apply_leaves_nothing_to_prove(reason, proves):
    others = [result for result in images.evidence(TARGET, "d").results if result.check != "task"]
    objection = SUITE.objection(SUITE.add(None, "d", [*others, skip("task", reason)]), "standard")
    assert objection == (None if proves else f"has no verdict on task ({reason}: why)")


@pytest.mark.parametrize(
    ("more", "stale"),
    [
        ("size_budget_mb: 200", ["size-budget"]),
        ("allow_foreign: /a", ["elf-machine"]),
        ("checks: {name: mine, command: 'true'}", ["own-mine"]),
        ("env: {A: b}", []),
    ],
)
def test_a_changed_check_makes_that_check_stale_and_no_other(more, stale):
    changed = checks_of(plan_of(RAY.replace("MORE", more)).images[0])
    assert [check.name for check in changed.unsettled(images.evidence(TARGET, "d"), "standard")] == stale


def test_a_failure_outlives_other_builds_of_the_target_and_a_published_pass(store, tmp_path):
    receipts, first = Receipts(tmp_path / "receipts"), images.passed_receipt(store, TARGET)
    digest = first.image.digest
    receipts.put(replace(first, smoke=images.evidence(TARGET, digest, task="failed")))
    receipts.put(images.passed_receipt(store, TARGET))
    receipts.forget_passes(set())
    published = replace(first.smoke, results=(), inherited=first.smoke.versions)
    assert SUITE.objection(SUITE.inherit(None, published), "standard") is None
    assert SUITE.objection(SUITE.inherit(receipts.evidence(digest), published), "standard") == "failed task"


def auditable(project, target, python="3.12.13"):
    """An untested receipt for a small image that passes the audit."""
    image = images.make(project.store, target.arch, ray_layer(target.arch, python), User="1000", Cmd=["/bin/bash"])
    return Receipt(
        target.id, project.receipts.get(target.id).fingerprint, image, Manifest.read(project.store, image).layers
    )


def test_a_failure_at_standard_holds_the_tags_at_quick(project, prefix):
    for target in project.plan.select():
        receipt = auditable(project, target)
        project.save(replace(receipt, smoke=images.evidence(target, receipt.image.digest, task="failed")))
    assert list(failed(cli_json("smoke", "--level", "quick", "--force", status=1)["results"])) == ["task"]
    assert "smoke --level standard" in cli("publish", "--level", "quick", status=1).stderr
    assert Registries().repository(f"{prefix}/ray").tags() == []


@pytest.mark.parametrize(("python", "status"), [("3.12.13", 0), ("3.12.15", 1)])
def test_architectures_from_two_machines_are_compared_before_their_tags_move(project, tmp_path, python, status):
    for target in project.plan.select():
        receipt = auditable(project, target, python if target.arch == "arm64" else "3.12.13")
        alone = [result for result in images.evidence(target, "d").results if not result.check.startswith("halves-")]
        project.save(replace(receipt, smoke=checks_of(target.image).add(None, receipt.image.digest, alone)))
    cli("publish", "--stage")
    given = project.receipts.folder.rename(tmp_path / "given")
    cli("prune", "--all")
    assert ("failed halves-python" in cli("publish", "--receipts", given, status=status).stderr) == bool(status)
