"""The manual: its links lead somewhere, its commands exist, and those of the guides do what the guides say."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from buildkit.cli import main
from buildkit.matrix.read import loads
from tests.support.git import commit
from tests.support.tools import ROOT, cli_json, crane_list, edit, plan_of, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language="sh"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(page):
    return [line for block in blocks(page) for line in block.replace("\\\n", "").splitlines()]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_every_command_and_option_that_is_shown_exists():
    inline = [call for page in PAGES for call in re.findall(r"`(ray-buildkit [a-z][^`]*)`", page.read_text())]
    shown = [part.strip() for page in PAGES for line in commands(page) for part in line.split("&&")]
    calls = [shlex.split(call, comments=True) for call in inline + shown if call.startswith("ray-buildkit ")]
    assert len(calls) > 60
    for _, name, *words in calls:
        words = words[: words.index("--")] if "--" in words else words  # the rest is another program's
        known = {option for parameter in main.commands[name].params for option in parameter.opts}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known, (name, words)


def test_every_matrix_that_is_shown_is_valid():
    """Many show only the keys that they are about, so the two that `ray` requires are added."""
    shown = [(page, YAML(typ="safe").load(block)) for page in PAGES for block in blocks(page, "yaml")]
    matrices = [(page, each) for page, each in shown if isinstance(each, dict) and {"ray", "apps", "scan"} & set(each)]
    assert len(matrices) > 10
    for page, matrix in matrices:
        if "ray" in matrix:
            matrix["ray"] = {"versions": "2.61.0", "python": "3.12"} | matrix["ray"]
        loads(json.dumps(matrix, default=str), page)


def test_the_gpu_guides_matrices_have_the_tags_that_it_names():
    plain, with_indexes = (plan_of(matrix).images[1].tags for matrix in blocks(ROOT / "docs/gpus.md", "yaml"))
    assert "2.61.0-py312-gpu" in plain and {"2.61.0-py312-cu128", "2.61.0-gpu"} <= set(with_indexes)


@pytest.fixture
def follow(tmp_path, prefix, native, monkeypatch):
    """Run a guide's commands in order, against the test's registry, and yield each once it has run."""
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("RAY_BUILDKIT_REGISTRY", prefix)

    def lines(guide, *out_of_reach):
        for line in commands(ROOT / "docs" / guide):
            if not any(words in line for words in out_of_reach):
                ours = line.replace("registry.example", prefix).replace("--arch arm64", f"--arch {native}")
                said = run("bash", "-ec", ours).stdout
                yield line.partition("#")[0].strip(), said

    return lines


@pytest.mark.long
@pytest.mark.services
@pytest.mark.engine
def test_a_first_release_of_an_old_ray_then_ci_a_patch_and_a_roll_back(follow, prefix, native):
    for line, _ in follow("first-release.md", "docker login"):
        if line == "ray-buildkit init":
            edit(Path("matrix.yaml"), "2.61.0", "2.44.1")
            edit(Path("matrix.yaml"), "[amd64, arm64]", f"[{native}]")

    def held(revision="", repository=f"{prefix}/ray"):
        return crane_list(f"{repository}:2.44.1{revision}{'' if native == 'amd64' else '-aarch64'}")

    first = held()
    assert held(repository=f"{prefix}/team/ray") == first
    for line, _ in follow("ci.md"):
        if "--stage" in line:
            shutil.copytree(".ray-buildkit/receipts", "receipts")
    assert f"IMAGE={prefix}/ray:2.44.1" in Path("images.env").read_text()
    assert len(list(follow("releasing.md"))) == 4 and held() == first
    commit(Path.cwd())

    for line, said in follow("patching.md"):
        if "--upgrade-package" in line:
            assert "nothing moved" in said
        elif "outdated" in line:
            assert "aiohttp" in said and "urllib3" in said
        elif line == "ray-buildkit release" and "-r1" in said:
            assert held("-r0") == first != held("-r1") == held()
            assert cli_json("patch")["patched"] == {}
            commit(Path.cwd())
    assert held() == held("-r2") == first != held("-r1")


@pytest.mark.long
@pytest.mark.services
@pytest.mark.engine
def test_an_application_is_released_and_its_file_passes_check(follow, prefix, native):
    shutil.copytree(
        ROOT / "examples/app",
        ".",
        ignore=shutil.ignore_patterns("matrix.*", ".ray-buildkit", "dockerfiles"),
        dirs_exist_ok=True,
    )
    for line, _ in follow("apps.md", "kubectl"):
        if line == "ray-buildkit init":
            # The example has no extras and no groups.
            shown = re.sub(r" +project_\w+:.*\n", "", blocks(ROOT / "docs/apps.md", "yaml")[0])
            Path("matrix.yaml").write_text(f"architectures: {native}\n{shown}    ray: 2.61.0\n")
    assert list(crane_list(f"{prefix}/greeter:0.1.0{'' if native == 'amd64' else '-aarch64'}")) == [native]
