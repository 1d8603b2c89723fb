"""After an edit of an app's code, a fresh runner runs the app's own checks and lets those of Ray stand."""

import shutil

import pytest

from tests.support.tools import ROOT, cli_json, failed

pytestmark = pytest.mark.long


def test_an_edit_runs_the_apps_checks_alone_unless_it_shadows_a_module(tmp_path, prefix, native, monkeypatch):
    shutil.copytree(
        ROOT / "examples/app", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*", "dockerfiles")
    )
    monkeypatch.chdir(tmp_path)
    with (tmp_path / "matrix.yaml").open("a") as matrix:
        matrix.write(f"architectures: [{native}]\n")

    def release(status=0):
        (image,) = cli_json("release", "--overwrite", "--registry", prefix, status=status)["images"]
        return {result["check"]: result for result in image["targets"][0]["results"]}

    assert release()["task"]["status"] == "passed"
    shutil.rmtree(tmp_path / ".ray-buildkit")
    with (tmp_path / "src/greeter/api.py").open("a") as code:
        code.write("EDITED = True\n")
    results = release()
    assert results["node-start"]["detail"].startswith("not run again")
    assert (results["task"]["status"], "reused_from" in results["task"]) == ("passed", False)
    assert (results["app-serves"]["status"], results["app-serves"]["mode"]) == ("passed", "native")

    (tmp_path / "json.py").write_text("raise ImportError('this is not the standard module')\n")
    results = release(status=1)
    assert failed(results.values())
    assert not any(result["detail"].startswith("not run again") for result in results.values())
