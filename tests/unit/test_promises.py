"""A program that follows the manual of a release keeps working. Nothing here holds an internal name."""

import dataclasses
import inspect
import json
import re
import shutil

import pytest

from buildkit import api
from tests.support.promises import MANUAL, missing_keys
from tests.support.tools import ROOT, cli, cli_json, locked_project

# These had no effect, and only misled. CHANGELOG.md tells users to leave them out.
WITHDRAWN = {
    "lock": {"--registry"},
    "outdated": {"--registry"},
    "prune": {"--registry"},
    "check": {"--registry", "-f", "--file"},
}


@pytest.mark.parametrize("command", MANUAL["commands"])
def test_each_command_has_its_flags(command):
    shown = re.findall(r"^  (?:(-\w), )?(--[\w-]+)", cli(*command.split(), "--help").stdout, re.MULTILINE)
    assert set(MANUAL["commands"][command]) - {flag for flags in shown for flag in flags} == WITHDRAWN.get(
        command, set()
    )


def schema_keys(schema, node, above=()):
    if "$ref" in node:
        yield from schema_keys(schema, schema["$defs"][node["$ref"].rpartition("/")[2]], above)
    for key, inner in node.get("properties", {}).items():
        yield ".".join(above), key
        yield from schema_keys(schema, inner, (*above, key))
    alternatives = [each for word in ("anyOf", "oneOf", "allOf") for each in node.get(word, ())]
    entries = [node.get("items"), node.get("additionalProperties"), *node.get("patternProperties", {}).values()]
    for inner in (*alternatives, *entries):
        if isinstance(inner, dict):
            yield from schema_keys(schema, inner, above)


def test_the_matrix_has_its_keys():
    schema = json.loads(cli("schema").stdout)
    promised = {(place, key) for place, keys in MANUAL["matrix_keys"].items() for key in keys}
    assert promised - set(schema_keys(schema, schema)) == set()


@pytest.fixture
def matrix(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return locked_project(tmp_path)


def test_json_documents_have_their_keys(matrix, tmp_path):
    assert missing_keys("plan", cli_json("plan")) == set()
    assert missing_keys("error", cli_json("plan", "absent", status=2)) == set()
    (tmp_path / "cluster.yaml").write_text(
        "apiVersion: ray.io/v1\nkind: RayCluster\nmetadata: {name: a}\n"
        "spec: {headGroupSpec: {template: {spec: {containers: []}}}}\n"
    )
    assert missing_keys("check", cli_json("check", "--offline", "cluster.yaml", status=1)) == set()
    (tmp_path / "notes.txt").write_text("notes")
    matrix.write_text(matrix.read_text() + "  files: {notes.txt: /etc/notes.txt}\n")
    assert missing_keys("plan --files", cli_json("plan", "--files")) == set()


def test_outdated_and_run_print_their_keys(matrix, monkeypatch):
    """The real commands need the package indexes and an engine."""
    monkeypatch.setattr(api, "outdated", lambda *_, **__: api.Update())
    monkeypatch.setattr(api, "run", lambda *_, **__: api.Ran("a-target", "sha256:0", 0))
    assert missing_keys("outdated", cli_json("outdated")) | missing_keys("run", cli_json("run")) == set()


@pytest.mark.parametrize("template", MANUAL["template_blocks"])
def test_a_template_has_its_blocks_and_values(template, matrix, tmp_path):
    if template.startswith("operator"):
        shutil.copytree(ROOT / "dockerfiles/operator-v0.1.0", tmp_path / "dockerfiles/operator-v0.1.0")
        shutil.copytree(ROOT / "examples/operator", tmp_path / "src")
        matrix.write_text("operator: {version: v0.1.0, source: src}\n")
    blocks, values = MANUAL["template_blocks"][template], MANUAL["template_values"][template]
    uses = " ".join("{{ " + value + " | string | length | string | quoted }}" for value in values)
    lines = ['{% extends "ray-buildkit/' + template + '" %}']
    for block in blocks:
        lines += ["{% block " + block + " %}", "{{ super() }}", f"# our {block} {uses}", "{% endblock %}"]
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates" / template).write_text("\n".join(lines))
    cli("render")
    (image,) = cli_json("plan")["images"]
    dockerfile = (tmp_path / "dockerfiles" / image["id"] / "Dockerfile").read_text()
    assert set(re.findall(r"# our (\w+)", dockerfile)) == set(blocks)


@pytest.mark.parametrize("name", MANUAL["api_calls"])
def test_each_call_of_the_api_takes_its_arguments(name):
    words, signature = MANUAL["api_calls"][name], inspect.signature(getattr(api, name))
    in_order = [word for word in words if not word.endswith("=")]
    signature.bind(*in_order, **{word[:-1]: None for word in words if word.endswith("=")})
    assert list(signature.parameters)[: len(in_order)] == in_order


@pytest.mark.parametrize("name", MANUAL["api_attributes"])
def test_each_class_of_the_api_has_its_attributes(name):
    lists = {"Built": api.Built([], set(), {}, []), "Released": api.Released([], {}, ROOT)}  # no class shows theirs
    found = lists.get(name, getattr(api, name))
    fields = [field.name for field in dataclasses.fields(found)] if dataclasses.is_dataclass(found) else []
    assert set(MANUAL["api_attributes"][name]) - {*dir(found), *fields} == set()


@pytest.mark.parametrize("name", MANUAL["api_errors"])
def test_each_error_has_a_cause_and_a_remedy(name):
    error = getattr(api, name)("the cause", "the remedy")
    assert isinstance(error, api.BuildkitError)
    assert (error.cause, error.remedy) == ("the cause", "the remedy")
