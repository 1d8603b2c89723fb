"""The manual: its links lead somewhere, its commands exist, and its matrices are valid."""

import json
import re
import shlex

import pytest
from ruamel.yaml import YAML

from buildkit.cli import main
from buildkit.matrix.read import loads
from tests.support.manual import blocks, commands
from tests.support.tools import ROOT, plan_of

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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
