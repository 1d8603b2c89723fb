"""What Ray reported in the smoke test reaches the deploy files, also on a machine that has only the registry."""

import shutil
from dataclasses import replace

from buildkit import api
from buildkit.checks.smoke.suite import checks_of
from buildkit.results import Demand
from buildkit.state.project import Project
from tests.support import images
from tests.support.tools import cli


def targets(project):
    return next(image for image in project.plan.images if image.application).targets


def report(project, cpus):
    """As if each architecture's Serve check had seen a replica with that many CPUs."""
    for target in targets(project):
        receipt = project.receipts.get(target.id)
        demands = (Demand(({"CPU": cpus, "GPU": 1.0},), 6, application="greeter"),)
        results = [replace(each, demands=demands) for each in receipt.smoke.results if each.check == "app-serves"]
        project.save(replace(receipt, smoke=checks_of(target.image).add(receipt.smoke, receipt.image.digest, results)))


def written(project):
    return {path.name: path.read_text() for path in (project.state / "release").glob("*app-greeter*.yaml")}


def test_a_fresh_machine_writes_the_same_files(app, prefix):
    images.fill(app)
    for cpus in (3.0, 5.0):  # The second report comes when the list is published, and can no longer change.
        report(app, cpus)
        cli("publish", "app-greeter")
        here = written(app)
        assert f"cpu: '{cpus:.0f}'" in here["rayservice-app-greeter.yaml"]

        shutil.move(app.state, app.state.with_name("aside"))
        fresh = Project(app.file.path, {"registry": prefix})
        (outcome,) = api.release(fresh, ["app-greeter"])
        assert (outcome.problem, written(fresh)) == (None, here)
        shutil.rmtree(app.state)
        shutil.move(app.state.with_name("aside"), app.state)


def test_a_report_on_another_setting_of_the_check_is_not_used(app):
    report(images.fill(app), 3.0)
    target = targets(app)[0]
    suite, evidence = checks_of(target.image), app.receipts.get(target.id).evidence
    assert [demand.most for demand in suite.demands([evidence, evidence])["app-serves"]] == [6]
    assert suite.demands([replace(evidence, versions={**evidence.versions, "app-serves": "other"})]) == {}
