"""`scan` and `release --scan`, with the real syft and grype, and a database that is written here."""

import shutil
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from xml.etree import ElementTree

import pytest

from buildkit import api, lock
from buildkit.checks.diff.packages import go_build_info, go_modules
from buildkit.checks.scan import verdicts
from buildkit.checks.scan.fixes import PatchEffect
from buildkit.checks.scan.grype import Vulnerability
from buildkit.errors import BadInput, NotReady
from buildkit.lock.project_locks import ProjectUpdate
from buildkit.matrix.read import loads
from buildkit.release.publish import sbom as sboms
from buildkit.state.project import Project
from tests.support import advisories
from tests.support.advisories import Advisory
from tests.support.builds import RAY
from tests.support.images import SITE
from tests.support.installed import conda, debian, rebuild, wheel
from tests.support.tools import cli, cli_json, locked_project, plan_of, program

TODAY = datetime.now(UTC).date()
URLLIB3 = "GHSA-aaaa-bbbb-cccc"
ADVISORIES = [
    Advisory(URLLIB3, "python", "urllib3", "2.6.0", "critical", aliases=("CVE-2026-1",)),
    Advisory("GHSA-idna", "python", "idna", "3.7", "low"),
    Advisory("GHSA-aiohttp", "python", "aiohttp", "3.13"),
    Advisory("GHSA-past", "python", "click", "8.0", "critical"),
    Advisory("GHSA-sys", "go-module", "golang.org/x/sys", "9.0.0"),
    Advisory("CVE-2026-2", "deb", "openssl", "3.5.2-1"),
    Advisory("CVE-2026-3", "deb", "util-linux", "2.41-6"),
    Advisory("CVE-2026-4", "deb", "perl", None),
    Advisory("CVE-2026-5", "deb", "tar", "1.36-1"),
    Advisory("CVE-2026-6", "cpe", "python:python", "3.12.14"),
    Advisory("CVE-2026-7", "cpe", "sqlite:sqlite", "3.50"),
    Advisory("CVE-2026-8", "cpe", "golang:go", "9.1.0"),
]
SYSTEM = debian(
    ("libssl3", "3.5.1-1+b1", "openssl (3.5.1-1)"),
    ("bsdutils", "1:2.41-4", "util-linux (2.41-4)"),
    ("perl", "5.40-1"),
    ("tar", "1.35-1"),
)
PYTHON = conda("python", "3.12.13") | conda("sqlite", "3.49") | wheel("click", "8.2.1") | wheel("idna", "3.6")
PYTHON |= wheel("urllib3", "2.0.0") | wheel("aiohttp", "3.9") | wheel("aiohttp", "3.9", f"{SITE}/ray/thirdparty_files")


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return advisories.write(tmp_path_factory.mktemp("grype"), ADVISORIES)


@pytest.fixture
def grype(fresh, monkeypatch):
    program("syft")
    for name, value in fresh.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def moved(monkeypatch):
    """What `outdated` is to answer, which would ask the indexes."""
    answer = {}
    monkeypatch.setattr(lock, "outdated", lambda project, images: lock.Update({RAY: answer}))
    return answer


@pytest.fixture(scope="module")
def described(tmp_path_factory, registry):
    """The state of a project whose images have known vulnerabilities, and SBOMs."""
    program("syft")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_BUILDKIT_BASE_MIRROR", registry.host)
        project = rebuild(Project(locked_project(tmp_path_factory.mktemp("described"))), SYSTEM, PYTHON)
    for receipt in project.receipts.all():
        project.save(sboms.with_sbom(project.store, project.store, receipt))
    return project.state


@pytest.fixture
def vulnerable(project, described, grype, moved):
    shutil.copytree(described, project.state, dirs_exist_ok=True)
    return project


def with_rules(rules):
    path = Path("matrix.yaml")
    path.write_text(path.read_text().partition("scan:")[0] + f"scan: {rules}\n")


def scanned(*arguments, status, arch="amd64"):
    return {
        result["check"]: result for result in cli_json("scan", "--arch", arch, *arguments, status=status)["results"]
    }


def statuses(results):
    return {name: result["status"] for name, result in results.items()}


def tags(project):
    return project.registries.repository(project.plan.default.repository).tags()


def test_each_finding_says_whether_patch_would_fix_it(vulnerable, moved, tmp_path):
    moved |= {
        "urllib3": ("2.0.0", "2.5.0 / 2.6.0"),
        "aiohttp": ("3.9", "3.13"),
        "idna": ("3.6", None),
        "python": ("3.12.13", "3.12.14"),
        "conda:sqlite": ("3.49 h0_0", "3.49 h0_1"),
        "apt:libssl3": ("3.5.1-1+b1", "3.5.2-1"),
        "apt:bsdutils": (None, "1:2.41-5"),
        "base_digest": ("sha256:1", "sha256:2"),
    }
    results = scanned("--junit", tmp_path / "scan.xml", status=1, arch="arm64")
    assert {name: (result["status"], result["metrics"].get("patch_mends")) for name, result in results.items()} == {
        f"{URLLIB3} in urllib3": ("failed", True),
        "GHSA-aiohttp in aiohttp": ("failed", True),
        "GHSA-aiohttp in aiohttp inside ray": ("failed", False),
        "GHSA-idna in idna": ("warned", True),
        "CVE-2026-2 in libssl3": ("failed", True),
        "CVE-2026-3 in bsdutils": ("failed", False),
        "CVE-2026-4 in perl": ("failed", False),
        "CVE-2026-5 in tar": ("failed", None),
        "CVE-2026-6 in python": ("failed", True),
        "CVE-2026-7 in sqlite": ("failed", False),
        "scan": ("failed", None),
    }
    worst = next(iter(results.values()))
    assert worst["detail"] == (
        "critical (CVE-2026-1): urllib3 2.0.0 is fixed in 2.6.0. `patch` would fix it: it moves urllib3 to 2.6.0."
    )
    assert "ray-buildkit patch" in worst["remedy"]
    assert ElementTree.parse(tmp_path / "scan.xml").getroot()[0].get("failures") == "10"
    assert "to 2.5.0, which has it too" in scanned(status=1)[worst["check"]]["detail"]


@pytest.mark.parametrize(("version", "said"), [("3.13", "would fix it"), ("3.12", "would not fix it")])
def test_patch_fixes_a_package_that_ray_vendors_even_under_a_projects_lock(vulnerable, monkeypatch, version, said):
    own = ProjectUpdate("uv.lock", {"ray": "uv lock --upgrade-package ray"}, {})
    update = lock.Update({RAY: {"vendored:aiohttp": ("3.9", version)}}, project={RAY: own})
    monkeypatch.setattr(lock, "outdated", lambda project, images: update)
    results = scanned(status=1)
    assert f"`patch` {said}: it moves aiohttp to {version}" in results["GHSA-aiohttp in aiohttp inside ray"]["detail"]
    assert "`patch` would not fix it" in results["GHSA-aiohttp in aiohttp"]["detail"]


def test_go_is_fixed_and_a_module_is_not_in_an_image_without_an_sbom(project, grype, moved):
    path = Path(shutil.which(program("actionlint")))
    rebuild(project, {"manager": path.read_bytes()})
    moved["go"] = (next(v for name, v in modules_of(path) if name == "stdlib"), "9.1.0")
    before = project.receipts.all()
    results = scanned(status=1)
    assert "`patch` would fix it" in results["CVE-2026-8 in stdlib"]["detail"]
    assert "go.mod" in results["GHSA-sys in golang.org/x/sys"]["detail"]
    assert project.receipts.all() == before, "a scan leaves neither evidence nor an attachment"


def modules_of(path):
    with path.open("rb") as stream:
        return go_modules(go_build_info(stream))


def test_findings_stand_when_outdated_cannot_run(vulnerable, monkeypatch):
    def offline(project, images):
        raise NotReady("no Docker engine answers.")

    monkeypatch.setattr(lock, "outdated", offline)
    done = cli("scan", "--arch", "amd64", status=1)
    assert done.stdout.count("Cannot tell whether `patch` would fix it") == 10
    assert "no Docker engine answers" in done.stderr


def test_a_clean_image_passes_without_asking_the_indexes_and_an_empty_one_does_not(project, grype, monkeypatch):
    monkeypatch.setattr(lock, "outdated", None)
    assert scanned(status=3)["scan"]["reason"] == "could not run"
    rebuild(project, wheel("urllib3", "2.6.0"))
    assert [(result.check, result.status) for result in api.scan(project, arch="amd64")] == [("scan", "passed")]


def test_findings_that_do_not_fail_resolve_nothing(vulnerable, monkeypatch):
    monkeypatch.setattr(lock, "outdated", None)
    with_rules("{fail_on: critical, exceptions: [{id: CVE-2026-1, reason: unused, until: 2999-01-01}]}")
    result = scanned(status=0)["GHSA-idna in idna"]
    assert (result["status"], result["detail"]) == ("warned", "low: idna 3.6 is fixed in 3.7. It is below critical.")


def test_a_package_of_the_projects_own_lock_is_fixed_by_its_tool(vulnerable, monkeypatch):
    commands = {name: f"uv lock --upgrade-package {name}" for name in ("urllib3", "aiohttp")}
    own = ProjectUpdate("uv.lock", commands, {"urllib3": ("2.0.0", "2.6.0")})
    monkeypatch.setattr(lock, "outdated", lambda project, images: lock.Update(project={RAY: own}))
    results = scanned(status=1)
    movable, held = results[f"{URLLIB3} in urllib3"], results["GHSA-aiohttp in aiohttp"]
    assert "`patch --project` would fix it: it moves urllib3 to 2.6.0." in movable["detail"]
    assert (commands["urllib3"] in movable["remedy"], movable["metrics"]["patch_mends"]) == (True, 0)
    assert "Allow a newer aiohttp in the project's requirements" in held["remedy"]
    assert "--project" not in results["GHSA-aiohttp in aiohttp inside ray"]["detail"]


def test_what_an_advisory_says_stays_plain_text(vulnerable, tmp_path, monkeypatch):
    odd = Advisory("GHSA-\x1b[2J\x07 @team", "python", "urllib3", "2.6.0", aliases=("CVE-\x08\n@org/all",))
    for name, value in advisories.write(tmp_path / "grype", [odd]).items():
        monkeypatch.setenv(name, value)
    results = scanned("--junit", tmp_path / "scan.xml", status=1)
    assert "(CVE-\\x08\\n%40org/all)" in results["GHSA-\\x1b[2J\\x07 %40team in urllib3"]["detail"]
    assert ElementTree.parse(tmp_path / "scan.xml").getroot()[0].get("failures") == "2"
    done = cli("publish", "--scan", "--summary", tmp_path / "summary.md", status=1, color=True)
    for shown in (done.output, (tmp_path / "summary.md").read_text()):
        assert "%40team" in shown
        assert not [part for part in ("\x1b[2J", "\x07", "\x08", "@team", "@org") if part in shown]


def test_grypes_own_settings_hide_no_finding(vulnerable, monkeypatch):
    Path(".grype.yaml").write_text(f"ignore: [{{vulnerability: {URLLIB3}}}]\n")
    monkeypatch.setenv("GRYPE_ONLY_FIXED", "true")
    found = statuses(scanned("--fail-on", "Critical", status=1))
    assert (found[f"{URLLIB3} in urllib3"], found["CVE-2026-4 in perl"]) == ("failed", "warned")


def test_an_advisory_holds_the_tags_back_until_it_has_an_exception_that_has_not_ended(vulnerable, tmp_path):
    with_rules("{fail_on: critical}")
    refused = cli("release", "--scan", status=1)
    assert f"the scan failed {URLLIB3} in urllib3" in refused.stderr
    assert "scan.exceptions" in refused.stderr

    exception = "{{fail_on: critical, exceptions: [{{id: CVE-2026-1, reason: '<b>no</b> proxy', until: {}}}]}}"
    with_rules(exception.format(yesterday := TODAY - timedelta(days=1)))
    assert f"Its exception ended on {yesterday}" in cli("publish", "--scan", status=1).stderr
    assert tags(vulnerable) == []

    with_rules(exception.format(tomorrow := TODAY + timedelta(days=1)))
    (image,) = cli_json("release", "--scan", "--summary", tmp_path / "summary.md")["images"]
    assert "2.61.0-py312" in tags(vulnerable)
    assert f"Excused until {tomorrow}: <b>no</b> proxy" in image["scan"][0]["detail"]
    for page in (tmp_path / "summary.md", vulnerable.state / "release/report.html"):
        assert f"Excused until {tomorrow}" in page.read_text()
        assert "<b>no" not in page.read_text()

    shutil.rmtree(vulnerable.state)
    with_rules("{fail_on: critical}")
    assert scanned(status=1)[f"{URLLIB3} in urllib3"]["status"] == "failed", "a fresh checkout scans what is published"


@pytest.mark.parametrize(
    ("lack", "said"),
    [
        ("scanner", "grype is not installed"),
        ("database", "no usable database"),
        ("whole database", "no usable database"),
        ("fresh database", "more than 5 days ago"),
    ],
)
def test_a_scan_that_cannot_run_is_no_pass_and_holds_the_tags_back(vulnerable, tmp_path, monkeypatch, lack, said):
    monkeypatch.setenv("GRYPE_DB_CACHE_DIR", str(tmp_path / "grype/cache"))
    if lack == "scanner":
        monkeypatch.setenv("PATH", str(tmp_path))
    elif lack != "database":
        advisories.write(tmp_path / "grype", [], days_old=6 if lack == "fresh database" else 0)
    if lack == "whole database":
        with (tmp_path / "grype/cache/6/vulnerability.db").open("ab") as database:
            database.write(b"more")
    (result,) = scanned(status=3).values()
    assert (result["reason"], said in result["detail"]) == ("could not run", True)
    assert "grype db update" in result["remedy"]
    (image,) = cli_json("release", "--scan", status=3)["images"]
    assert said in image["problem"]
    assert tags(vulnerable) == []
    if lack == "fresh database":
        with_rules("{max_database_age_days: 7}")
        assert statuses(scanned(status=0)) == {"scan": "passed"}


def test_what_is_not_built_cannot_be_scanned_and_bad_options_are_refused(project, grype):
    shutil.rmtree(project.state)
    assert "ray-buildkit build" in scanned(status=3)["scan"]["remedy"]
    assert "Did you mean 'high'?" in cli("scan", "--fail-on", "hihg", status=2).stderr
    assert "--stage writes none" in cli("release", "--scan", "--stage", status=2).stderr


MATRIX = "operator: {version: v1, source: .}\n"
ACCEPTED = "exceptions: [{id: cve-2026-1, reason: unused, until: 2027-01-31%s}]"


@pytest.mark.parametrize(
    ("rules", "severity", "fixed_in", "status"),
    [
        ("", "high", ("2",), "failed"),
        ("", "medium", ("2",), "warned"),
        ("fail_on: Medium", "medium", ("2",), "failed"),
        ("fail_on: negligible", "unknown", (), "warned"),
        ("", "high", (), "failed"),
        ("fail_unfixed: false", "high", (), "warned"),
        ("fail_unfixed: false", "high", ("2",), "failed"),
        (ACCEPTED % "", "high", (), "warned"),
        (ACCEPTED.replace("01-31", "01-30") % "", "high", (), "failed"),
        (ACCEPTED.replace("2026-1", "2026-11") % "", "high", (), "failed"),
        (ACCEPTED % ", package: py_yaml", "high", (), "warned"),
        (ACCEPTED % ", package: other", "high", (), "failed"),
        (ACCEPTED % ", images: 'operator-*-amd64'", "high", (), "warned"),
        (ACCEPTED % ", images: ['ray-*', '*-arm64']", "high", (), "failed"),
        (ACCEPTED % "}, {id: GHSA-x, reason: earlier, until: 2020-01-01", "high", (), "warned"),
    ],
)
def test_the_threshold_and_the_exceptions_on_their_last_day(rules, severity, fixed_in, status):
    finding = Vulnerability("GHSA-x", ("CVE-2026-1",), severity, fixed_in, "Py-YAML", "1", "python", "id", "/path")
    rules = loads(f"{MATRIX}scan: {{{rules}}}", Path("matrix.yaml")).matrix.scan
    target = plan_of(MATRIX).select()[0]
    (result,) = verdicts.judge({finding: PatchEffect(None, "offline")}, target, rules, date(2027, 1, 31))
    assert result.status == status


@pytest.mark.parametrize(
    ("rules", "said"),
    [
        ("fail_on: severe", "scan.fail_on: 'severe' is not a severity. Choose from: negligible"),
        ("exceptions: [{id: CVE-2026-1, reason: x}]", "scan.exceptions.until: this key is required"),
        ("exceptions: [{id: CVE-2026-1, until: 2027-01-31}]", "scan.exceptions.reason: this key is required"),
        ("exceptions: [{id: CVE-2026-1, reason: ' ', until: 2027-01-31}]", "Say why"),
        ("exceptions: [{id: CVE-2026-1, reason: x, until: 0}]", "Write it like 2027-01-31"),
        ("exceptions: [{id: '*', reason: x, until: 2027-01-31}]", "is not an advisory's id"),
        ("exceptions: [{id: CVE-2026-1, reason: x, untill: 2027-01-31}]", "Did you mean 'until'?"),
    ],
)
def test_bad_rules_are_refused_with_their_line(rules, said):
    with pytest.raises(BadInput) as refusal:
        loads(f"{MATRIX}scan: {{{rules}}}", Path("matrix.yaml"))
    assert str(refusal.value).startswith("matrix.yaml:2: ")
    assert said in str(refusal.value)
