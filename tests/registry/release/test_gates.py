"""The gates between a smoke test and the tags, and the API, which does all that its commands do."""

import json
from dataclasses import replace

import pytest

from buildkit import api
from buildkit.checks import e2e
from buildkit.release.gates import apply_verdict
from buildkit.results import Result
from tests.support import images
from tests.support.tools import cli


def result(status, reason=None, check="task"):
    return Result("t", check, status, "native", 0.0, "so it was", reason=reason)


@pytest.mark.parametrize(
    ("results", "problem", "not_ready"),
    [
        ([result("passed"), result("warned"), result("skipped", "does not apply")], None, False),
        ([result("skipped", "could not run", "node"), result("failed")], "e2e failed task: so it was", False),
        ([result("passed"), result("skipped", "could not run")], "e2e could not run task: so it was", True),
        ([result("skipped", "cannot tell")], "e2e cannot tell task: so it was", False),
    ],
)
def test_only_results_that_settle_their_checks_let_tags_move(results, problem, not_ready):
    outcome = api.Outcome(None)
    apply_verdict(outcome, "e2e", results)
    assert (outcome.problem, outcome.not_ready) == (problem and f"{problem}. None of its tags moved.", not_ready)


@pytest.mark.parametrize("step", [api.publish, api.release])
def test_a_failed_e2e_holds_the_tags_back(project, prefix, tmp_path, monkeypatch, step):
    (tmp_path / "crds.yaml").write_text("kind: CustomResourceDefinition\n")
    monkeypatch.setattr(e2e, "run", lambda *arguments, **keywords: [result("failed")])
    (outcome,) = step(project, policy=api.Policy(e2e=api.E2eOptions("operator.invalid/x:1", tmp_path)))
    assert outcome.problem.startswith("e2e failed task")
    assert images.held(f"{prefix}/ray", ["2.61.0"]) == {"2.61.0": None}


@pytest.mark.parametrize("step", [api.publish, api.release])
def test_the_api_writes_the_record_the_deploy_files_and_the_summary(project, tmp_path, step):
    (outcome,) = step(project, policy=api.Policy(summary=tmp_path / "summary.md"))
    folder = project.state / "release"
    assert json.loads((folder / "release.json").read_text())["images"][0]["digest"] == outcome.digest
    for path in (folder / f"raycluster-{outcome.image.id}.yaml", folder / "report.html", tmp_path / "summary.md"):
        assert outcome.digest in path.read_text()


def test_the_api_takes_other_machines_receipts(project, tmp_path):
    api.publish(project, policy=api.Policy(stage=True))
    given = project.receipts.folder.rename(tmp_path / "given")
    assert "is not built" in api.publish(project)[0].problem
    assert api.publish(project, receipts=given)[0].problem is None
    assert {each.status for each in api.verify(project, receipts=given)} == {"passed"}


def test_the_api_refuses_a_gate_in_a_run_that_writes_no_tags(project):
    with pytest.raises(api.BadInput, match="staging writes none"):
        api.release(project, policy=api.Policy(stage=True, scan=True))


def test_a_check_that_warns_is_shown_once_and_holds_no_tag_back(project, tmp_path):
    for target in project.plan.select():
        receipt = project.receipts.get(target.id)
        evidence = images.evidence(target, receipt.image.digest, **{"shared-libraries": "warned"})
        project.save(replace(receipt, smoke=evidence))
    said = cli("publish", "--summary", tmp_path / "summary.md")
    assert said.stderr.count("Warning: ray-2.61.0-py312-cpu: shared-libraries: so it was.") == 1
    assert "Tags written: 16" in said.stdout
    assert (tmp_path / "summary.md").read_text().count("so it was") == 1
