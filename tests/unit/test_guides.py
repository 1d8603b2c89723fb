"""The manual: its links lead somewhere, its commands exist, and its matrices are valid."""

import json
import re
import shlex

import pytest
from ruamel.yaml import YAML

from buildkit import api
from buildkit.cli import main
from buildkit.matrix.read import loads
from tests.support.manual import blocks, commands
from tests.support.tools import ROOT, plan_of

PAGES = [*(ROOT / f"{name}.md" for name in ("README", "CHANGELOG", "CONTRIBUTING")), *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"]({page.relative_to(ROOT)})" not in readme] == []


def test_each_page_that_a_message_or_a_comment_names_exists():
    folders = ("buildkit", "benchmarks", "examples", "scripts")
    sources = [ROOT / "Makefile", ROOT / "matrix.yaml", *(path for top in folders for path in ROOT.glob(f"{top}/**/*"))]
    named = {
        (name, anchor, source)
        for source in sources
        if source.is_file()
        and not any(part.startswith((".", "__pycache__")) for part in source.relative_to(ROOT).parts)
        for name, anchor in re.findall(
            r"\b(docs/[\w.-]+\.(?:md|json))(?:#([\w-]+))?", source.read_text(errors="replace")
        )
    }
    assert len(named) > 5
    for name, anchor, source in named:
        assert (ROOT / name).exists() and (not anchor or anchor in anchors(ROOT / name)), f"{source} names {name}"


def test_every_name_of_the_api_is_documented():
    shown = re.findall(r"`(\w+)[`(]", (ROOT / "docs/api.md").read_text())
    assert set(api.__all__) - set(shown) == set()


def test_every_command_and_option_that_is_shown_exists():
    inline = [call for page in PAGES for call in re.findall(r"`(ray-buildkit [a-z][^`]*)`", page.read_text())]
    shown = [part.strip() for page in PAGES for line in commands(page) for part in line.split("&&")]
    shown += [
        line for page in PAGES for block in blocks(page, "console") for line in re.findall(r"^\$ (.*)", block, re.M)
    ]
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
