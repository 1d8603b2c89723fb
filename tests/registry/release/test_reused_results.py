"""When the checks of Ray itself stand for a new build of an app. tests/system/test_app_edit.py runs the real ones."""

import os
import shutil

import pytest

from buildkit.checks.audit import lookup
from buildkit.checks.smoke.app.app_suite import task
from buildkit.checks.smoke.app.imports import imports
from buildkit.checks.smoke.suite import checks_of_ray
from buildkit.registry.registry import Repository
from buildkit.release.outcomes import with_results
from buildkit.release.reused_results import results_that_stand, with_known_imports
from buildkit.results import failed, failures, passed, warned
from tests.support.images import app_builds as build
from tests.support.tools import cli

CODE = {"home/ray/app/main.py": "first"}
EDITED = {"home/ray/app/main.py": "second"}


@pytest.mark.parametrize("state", ["kept", "lost", "lost, with only a commit's tag published"])
def test_they_stand_after_an_edit_and_say_so(app, state):
    _, (earlier, _) = build(app, CODE, "standard")
    if state != "kept":
        cli("publish", "app-*", *(() if state == "lost" else ("--tag", "sha-1a2b3c4")))
        shutil.rmtree(app.state)
    results = results_that_stand(*build(app, EDITED), "standard")
    names = {result.check for result in results}
    assert {"restricted", "node-start"} <= names <= checks_of_ray(earlier.target.image)
    assert not {"app-serves", "task"} & names
    assert len(results) == 2 * len(names)
    assert all(result.settles and result.detail.startswith("not run again") for result in results)
    assert earlier.receipt.image.digest[:19] in results[0].detail
    assert {result.reason for result in results} == {None if state == "kept" else "settled before"}


@pytest.mark.parametrize("verdict", [passed, warned])
def test_packages_are_not_imported_again_only_after_a_plain_pass(app, verdict):
    _, earlier = build(app, CODE, "standard")
    for each in earlier:
        result = imports.result(verdict("imported"), each.target.id, "emulated")
        app.save(with_results(each.target.image, each.receipt, [result], 0))
    builds, edited = build(app, EDITED)
    standing = results_that_stand(builds, edited, "standard")
    for old, new in zip(earlier, edited, strict=True):
        source = lookup.of_build(builds, new)
        known = with_known_imports(builds, source, standing).packages_imported_on
        assert known == (old.receipt.image.digest if verdict is passed else None)
        assert with_known_imports(builds, source, []) == source


def test_an_earlier_image_that_shadows_a_module_is_passed_by_for_one_that_does_not(app):
    build(app, {"home/ray/app/json.py": ""}, "standard")
    _, (sound, _) = build(app, CODE, "standard")
    build(app, {"home/ray/app/sitecustomize.py": ""}, "standard")
    results = results_that_stand(*build(app, EDITED), "standard")
    assert sound.receipt.image.digest[:19] in results[0].detail


def test_only_the_last_layer_of_a_published_image_is_downloaded(app, monkeypatch):
    _, earlier = build(app, CODE, "standard")
    cli("publish", "app-*")
    shutil.rmtree(app.state)
    downloaded, download = set(), Repository.blob
    monkeypatch.setattr(Repository, "blob", lambda self, blob: downloaded.add(blob.digest) or download(self, blob))
    assert results_that_stand(*build(app, EDITED), "standard")
    assert [[layer.digest in downloaded for layer in each.receipt.layers] for each in earlier] == [[False, True]] * 2


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"code": {"home/ray/app/ray/__init__.py": ""}}),
        ({}, {"code": {"home/ray/app/json.py": ""}}),
        ({"code": {"home/ray/app/sitecustomize.py": ""}}, {}),
        ({}, {"click": "8.3.0"}),
        ({}, {"env": ["RAY_ADDRESS=elsewhere"]}),
        ({"level": "quick"}, {}),
        ({"task": "failed"}, {}),
        ({}, {"level": "standard", "task": "failed"}),
    ],
    ids=str,
)
def test_they_run_again_whenever_more_could_have_changed(app, before, after):
    build(app, **{"code": CODE, "level": "standard"} | before)
    assert results_that_stand(*build(app, **{"code": EDITED} | after), "standard") == []


def test_a_failure_on_the_same_lower_layers_ends_the_reuse_until_another_image_has_passed(app):
    def age():
        for path in (app.state / "evidence").iterdir():
            os.utime(path, (path.stat().st_mtime - 60,) * 2)

    build(app, CODE, "standard")
    age()
    build(app, {"home/ray/app/pyarrow/notes.md": ""}, "standard", task="failed")
    age()
    assert results_that_stand(*build(app, EDITED), "standard") == []
    _, (sound, _) = build(app, EDITED, "standard")
    results = results_that_stand(*build(app, {"home/ray/app/main.py": "third"}), "standard")
    assert results[0].reused_from == sound.receipt.image.digest


def test_a_failure_that_a_run_did_not_get_to_is_shown_as_an_earlier_one(app):
    _, (failing, _) = build(app, CODE, "standard", task="failed")
    image, receipt = failing.target.image, failing.receipt
    for _ in range(2):
        receipt = with_results(image, receipt, [task.skip(receipt.target, "native", "the machine was starved")])
    (old,) = failures(receipt.evidence.results)
    assert (old.from_earlier_run, old.detail.count("in an earlier run")) == (True, 1)
    new = task.result(failed("again"), receipt.target, "native")
    assert failures(with_results(image, receipt, [new]).evidence.results) == [new]


def test_a_higher_level_than_was_proved_runs_them_all(app):
    build(app, CODE, "standard")
    assert results_that_stand(*build(app, EDITED), "full") == []
