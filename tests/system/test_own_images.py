"""Making the images one's own: another base, a local wheel, system packages, files, variables and template blocks."""

import json
import os
import sys

import pytest

from buildkit.state.project import Project
from buildkit.util.arch import MACHINE
from tests.support.builds import need_sandbox
from tests.support.tools import ROOT, cli_json, crane_list, run

AWKWARD = """a "quoted", 'single' $(id) ${HOME} {{ 7*7 }} \\ ` # <<EOF é\\"""


def customised(folder, registry, arch, flavor):
    """A nightly from a local wheel, with one of everything."""
    wheel = ["--no-deps", "--only-binary=:all:", "--python-version=3.12", f"--platform=manylinux2014_{MACHINE[arch]}"]
    run(sys.executable, "-m", "pip", "download", "--quiet", *wheel, "--dest", folder / "wheels", "ray==2.61.0")
    (folder / "my app").mkdir()
    (folder / "my app/run.py").write_text("print('mine')")
    (folder / "extra.txt").write_text("tomli  # a comment\r\n")
    (folder / "templates").mkdir()
    (folder / "templates/ray.Dockerfile.j2").write_text(
        '{% extends "ray-buildkit/ray.Dockerfile.j2" %}\n'
        "{% block user %}\nENV FLAVOR={{ image.flavor }}\n{% endblock %}\n"
    )
    command = "python ~/app/run.py && test -O ~/app/run.py && test -k ~"
    command += ' && test "$FLAVOR" = own && dpkg -s tree && tree --version'
    ray = {
        "versions": "nightly.261205.57eb44",
        "wheels": {"nightly.261205.57eb44": "wheels"},
        "python": "3.12",
        "extras": ["default", "serve"],
        "resolve_as_of": "2026-12-12",
        "env": {"AWKWARD": AWKWARD.replace("$", "$$")},
        "flavors": {
            "own": {
                "requirements": "extra.txt",
                "apt": "tree",
                "files": {"my app": "/home/ray/app"},
                "labels": {"awkward": AWKWARD},
                "checks": [{"name": "mine", "imports": "tomli", "command": command}],
                **flavor,
            }
        },
    }
    (folder / "matrix.yaml").write_text(json.dumps({"registry": registry, "architectures": arch, "ray": ray}, indent=1))
    return folder / "matrix.yaml"


def released_config(path, prefix, native):
    (target,) = cli_json("release", "-f", path)["images"][0]["targets"]
    assert {result["check"]: result["status"] for result in target["results"]}["own-mine"] == "passed"
    assert [layer["name"] for layer in target["layers"]][-7:] == [
        "system",
        "apt",
        "python",
        "dependencies",
        "ray",
        "extra-1",
        "files",
    ]
    suffix = "-aarch64" if native == "arm64" else ""
    assert crane_list(f"{prefix}/ray:nightly-own{suffix}") == {native: target["digest"]}
    return json.loads(run("crane", "config", f"{prefix}/ray@{target['digest']}").stdout)["config"]


@pytest.mark.long
def test_a_customised_nightly_on_a_second_base(tmp_path, prefix, native):
    need_sandbox()
    run(ROOT / "scripts/base-image", os.environ["RAY_BUILDKIT_BASE_MIRROR"], "bookworm")
    path = customised(tmp_path, prefix, native, {"base": "debian:bookworm-slim"})
    config = released_config(path, prefix, native)
    assert config["Labels"]["awkward"] == AWKWARD
    assert f"AWKWARD={AWKWARD}" in config["Env"]
    project = Project(path)
    assert "manylinux_2_36" in (project.folder(project.plan.images[0]) / "Dockerfile").read_text()
