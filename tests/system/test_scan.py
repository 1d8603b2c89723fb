"""`release --scan` of a real image, with the real syft and grype."""

from pathlib import Path

import pytest

from buildkit.state.project import Project
from tests.support import advisories
from tests.support.advisories import Advisory
from tests.support.tools import cli, cli_json

URLLIB3 = "GHSA-aaaa-bbbb-cccc"


@pytest.mark.long
def test_an_advisory_holds_a_real_images_tags_back_until_it_is_patched(tmp_path, prefix, native, monkeypatch):
    planted = [
        Advisory(URLLIB3, "python", "urllib3", "2.5.0", "critical"),
        Advisory("CVE-2026-4", "deb", "wget", None, "low"),
        Advisory("CVE-2026-6", "cpe", "python:python", None, "low"),
        Advisory("GHSA-psutil", "python", "psutil", None, "low"),
    ]
    for name, value in advisories.write(tmp_path / "grype", planted).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    ray = "ray: {versions: 2.44.1, python: '3.12'}"
    Path("matrix.yaml").write_text(f"registry: {prefix}\narchitectures: {native}\n{ray}\n")

    (image,) = cli_json("release", "--scan", "--level", "quick", status=1)["images"]
    results = {result["check"]: result for result in image["scan"]}
    assert "`patch` would fix it" in results[f"{URLLIB3} in urllib3"]["detail"]
    assert {"CVE-2026-4 in wget", "CVE-2026-6 in python", "GHSA-psutil in psutil inside ray"} <= results.keys()
    project = Project(Path("matrix.yaml"))
    assert project.registries.repository(project.plan.default.repository).tags() == []

    cli("publish", "--level", "quick")  # as it was before the advisory came out
    (moved,) = cli_json("patch")["patched"].values()
    (image,) = cli_json("release", "--scan", "--level", "quick")["images"]
    assert any(change["action"] == "moving" and change["written"] for change in image["changes"])
    (platform,) = image["diff"]["platforms"]
    shown = {entry["name"]: entry for entry in platform["packages"] if entry["kind"] == "python"}
    locked = {name: move for name, move in moved.items() if ":" not in name and name not in ("python", "base_digest")}
    assert "urllib3" in locked
    assert {name: {"from": shown[name]["before"], "to": shown[name]["after"]} for name in locked} == locked
