"""A check runs again when the matrix changes what it is given, and only then."""

import json

import pytest

from buildkit.checks.smoke.suite import checks_of, checks_of_ray
from buildkit.state import render
from buildkit.state.project import Project
from tests.support import applications
from tests.support.tools import locked_project, plan_of

ENTRY = """\
serve: serve.yaml
checks: [{name: mine, command: 'true'}]
jobs: {nightly: {entrypoint: batch --all, test: batch --few}}
test: {env: {A: one, B: {from_env: TOKEN}}, skip_imports: [flash], requests: [{path: /, status: 200}]}
"""
CONFIG = "applications: [{import_path: 'shop:build', args: {size: 1}}]"
OF_THE_APP = {"imports", "job-entrypoints", "own-mine", "app-serves", "job-test-nightly"}


def versions(folder, entry=ENTRY, config=CONFIG):
    image = applications.planned(folder, entry, {"serve.yaml": config})
    return {check.name: check.version for check in checks_of(image).checks}


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("status: 200", "status: 201", {"app-serves"}),
        ("size: 1", "size: 2", {"app-serves"}),
        ("shop:build", "shop:other", {"app-serves", "imports"}),
        ("[flash]", "[]", {"imports", "job-entrypoints"}),
        ("'true'}", "'true', timeout: 20}", {"own-mine"}),
        ("--all", "--most", {"job-entrypoints"}),
        ("--few", "--fewer", {"job-test-nightly"}),
        ("A: one", "A: two", OF_THE_APP),
        ("B: {", "C: {", OF_THE_APP),
        ("applications:", "# A comment.\napplications:", set()),
    ],
)
def test_a_setting_changes_the_version_of_the_checks_that_read_it(tmp_path, old, new, changed):
    before, after = versions(tmp_path), versions(tmp_path, ENTRY.replace(old, new), CONFIG.replace(old, new))
    assert {name for name in before if before[name] != after[name]} == changed


def test_an_entrypoint_is_judged_again_when_its_job_loses_its_test(tmp_path):
    without = ENTRY.replace(", test: batch --few", "")
    assert versions(tmp_path)["job-entrypoints"] != versions(tmp_path, without)["job-entrypoints"]


def test_a_value_from_the_environment_is_in_no_version(tmp_path, monkeypatch):
    monkeypatch.delenv("TOKEN", raising=False)
    before = versions(tmp_path)
    monkeypatch.setenv("TOKEN", "a secret value")
    assert versions(tmp_path) == before


def test_a_pass_of_the_earlier_serve_check_does_not_count(tmp_path):
    assert versions(tmp_path, "serve: 'shop:app'")["app-serves"] != "1"


def test_the_checks_of_ray_leave_the_audit_the_task_and_the_apps_own(tmp_path):
    image = applications.planned(tmp_path, ENTRY, {"serve.yaml": CONFIG})
    running = {check.name for check in checks_of(image).checks if check.level != "quick"}
    assert running - checks_of_ray(image) == {*OF_THE_APP, "task"}
    assert not checks_of_ray(image) & {check.name for check in checks_of(image).at("quick")}


@pytest.mark.parametrize(("more", "has_check"), [("", False), (", pip: [a]", True), (", requirements: r.txt", True)])
def test_a_ray_image_has_the_import_check_if_it_adds_packages(more, has_check):
    (image,) = plan_of(f"ray: {{versions: 2.61.0, python: 3.12{more}}}").images
    assert ("imports" in {check.name for check in checks_of(image).checks}) == has_check


def test_command_sets_cmd_and_nothing_of_test_enters_the_image(tmp_path):
    def dockerfile(name, more):
        project = Project(locked_project(tmp_path / name, more))
        return render.rendered(project, project.plan.images[0])["Dockerfile"]

    words = ["serve", "run", 'a "b" $HOME']
    command = dockerfile("command", f"  command: {json.dumps(words)}\n").splitlines()[-1]
    assert json.loads(command.removeprefix("CMD ")) == words
    assert dockerfile("test", "  test: {env: {A: b}, skip_imports: [c]}\n") == dockerfile("plain", "")
