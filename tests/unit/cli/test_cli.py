"""The command line itself: init, help, errors, and what it writes about a run."""

import json
import re
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from buildkit import api
from buildkit.cli import output
from buildkit.docker.builds import explain
from buildkit.release import record
from buildkit.release.publish.changes import Change
from buildkit.results import Result
from buildkit.runtime.emulator import blamed
from buildkit.state.store import Store
from tests.support import images
from tests.support.tools import COMMAND, ROOT, cli, cli_json, locked_project, run


def test_init_writes_a_working_start_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Makefile").write_text("mine")
    assert "Kept Makefile" in cli("init", "--registry", "registry.example/team").stdout
    assert (tmp_path / "Makefile").read_text() == "mine"
    assert cli_json("plan")["images"][0]["repository"] == "registry.example/team/ray"
    assert not any(file["written"] for file in cli_json("init")["files"])


def test_the_cli_reference_is_current():
    assert run(sys.executable, ROOT / "scripts/cli_reference.py").stdout == (ROOT / "docs/cli.md").read_text(), (
        "run `make generate`"
    )


def test_version_and_completion():
    assert re.fullmatch(r"ray-buildkit, version \S+\n", run(*COMMAND, "--version").stdout)
    assert "_RAY_BUILDKIT_COMPLETE" in cli("completion", "bash").stdout
    words = {"_RAY_BUILDKIT_COMPLETE": "bash_complete", "COMP_WORDS": "ray-buildkit build op", "COMP_CWORD": "2"}
    assert run(*COMMAND, env=words, cwd=ROOT).stdout == "plain,operator-v0.1.0\n"


def test_help_groups_the_commands():
    shown = cli("--help").stdout
    places = [shown.index(words) for words in ("Everyday", "  release ", "Steps", "  build ", "Inspection", "  diff ")]
    assert places == sorted(places)


def test_the_plan_has_its_columns():
    heading = cli("plan", "-f", ROOT / "matrix.yaml").stdout.splitlines()[0]
    assert heading.split() == ["Image", "Targets", "Repository", "Tags"]


@pytest.mark.parametrize("command", ["--help", "plan"])
def test_a_quick_command_imports_nothing_slow(command):
    said = run(sys.executable, "-X", "importtime", "-m", "buildkit", command, cwd=ROOT).stderr
    imported = {line.rpartition("|")[2].strip() for line in said.splitlines()}
    assert "buildkit.api" in imported
    assert not imported & {"python_on_whales", "rich", "buildkit.release", "buildkit.checks"}


def test_every_name_of_the_api_is_there():
    assert [name for name in api.__all__ if not hasattr(api, name)] == []


@pytest.mark.parametrize(
    ("words", "flag"),
    [
        (["prune", "--registry", "registry.invalid"], "--registry"),
        (["lock", "--registry", "registry.invalid"], "--registry"),
        (["check", "-f", "matrix.yaml", "cluster.yaml"], "-f"),
        (["smoke", "--image", "registry.invalid/ray:1", "--registry", "registry.invalid"], "--registry"),
        (["audit", "registry.invalid/ray:1", "--registry", "registry.invalid"], "--registry"),
        (["e2e", "--manifest", ".", "--arch", "amd64"], "--arch"),
        (["publish", "--stage", "--overwrite"], "--overwrite"),
    ],
)
def test_a_flag_that_can_have_no_effect_is_refused(words, flag, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert flag in cli_json(*words, status=2)["error"]["cause"]


def test_a_variable_for_other_commands_is_not_refused(tmp_path):
    cli("lock", "--check", "-f", locked_project(tmp_path), env={"RAY_BUILDKIT_REGISTRY": "registry.invalid"})


def test_a_github_matrix_is_plain_json_with_json():
    words = ("plan", "-f", ROOT / "matrix.yaml", "--github-matrix", "qemu")
    assert cli_json(*words) == json.loads(cli(*words).stdout.removeprefix("matrix="))


def test_an_error_is_one_json_document_too(tmp_path):
    assert "ray-buildkit init" in cli_json("plan", "-f", tmp_path / "absent.yaml", status=2)["error"]["remedy"]


def test_only_debug_shows_a_traceback(monkeypatch):
    monkeypatch.setattr("buildkit.matrix.planner.make_plan", lambda file: 1 / 0)
    said = cli("plan", "-f", ROOT / "matrix.yaml", status=1).stderr
    assert "ZeroDivisionError" in said
    assert "Traceback" not in said
    assert "Traceback" in cli("--debug", "plan", "-f", ROOT / "matrix.yaml", status=1).stderr


def test_a_failed_build_shows_its_step_cause_and_log(tmp_path):
    log = tmp_path / "build.log"
    lines = ["#3 [tools 1/2] RUN fine", "#4 [ray 2/2] RUN install", *(f"#4 1.0 line {n}" for n in range(40))]
    log.write_text("\n".join([*lines, "#4 2.0 invalid peer certificate: UnknownIssuer", "#4 ERROR: exit code: 1"]))
    said = str(explain("ray-arm64", log))
    assert all(part in said for part in ("[ray 2/2] RUN install", "line 39", "Set SSL_CERT_FILE", str(log)))
    assert "line 3\n" not in said


@pytest.mark.parametrize(
    ("detail", "emulators"), [("qemu-aarch64: QEMU internal SIGSEGV", True), ("qemu: uncaught target signal 4", False)]
)
def test_a_crash_of_qemu_is_told_from_a_crash_under_it(detail, emulators):
    result = blamed(Result("t", "task", "failed", "emulated", 1, detail))
    assert (result.status, "the emulator crashed" in result.detail) == ("failed", emulators)


def test_junit_keeps_failures_and_skips_apart():
    results = [
        Result("t", status, status, "native", 1, "<\x1b>") for status in ("passed", "failed", "skipped", "warned")
    ]
    suite = ElementTree.fromstring(output.junit_document(results))[0]
    assert suite.attrib == {"name": "t", "tests": "4", "failures": "1", "skipped": "1"}
    assert [case[0].tag for case in suite] == ["system-out", "failure", "skipped", "system-out"]


def test_the_record_report_and_helm_values(tmp_path):
    good = images.operator_outcome(Store(tmp_path), "registry.example")
    good.changes = [Change("v1.0.0", "new", None, b"{}")]
    bad = replace(images.operator_outcome(Store(tmp_path), "registry.example", "v2"), problem="<script>|")
    record.write(tmp_path, record.make([good, bad]), [good, bad])

    page = (tmp_path / "report.html").read_text()
    assert "1 of 2 images succeeded" in page
    assert not re.search(r"<script|<link|src=", page)
    assert [path.name for path in tmp_path.glob("values-*")] == ["values-operator-v1.0.0.yaml"]
    assert f'tag: "v1.0.0@{good.digest}"' in (tmp_path / "values-operator-v1.0.0.yaml").read_text()
    assert "**Failed:** &#60;script&#62;&#124;" in record.markdown(json.loads((tmp_path / "release.json").read_text()))
