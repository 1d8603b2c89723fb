"""Matrix files as people save them, and as they get them wrong."""

import codecs
import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from buildkit import matrix
from buildkit.errors import BadInput
from buildkit.matrix.planner import make_plan
from tests.support.tools import ROOT, plan_of

CLEAN = """\
version: 1
architectures: [amd64, arm64]
ray:
  versions: ["2.61.0", "2.40.0"]
  python: ["3.10", "3.11"]
  extras: [default]
  flavors:
    cpu: {pip: [six]}
    big: {pip: [six]}
"""
FORMS = {
    "unquoted": CLEAN.replace('"', "").replace("2.40.0", "2.40"),
    "single value": CLEAN.replace("[default]", "default").replace("[six]", "six"),
    "prefixes": CLEAN.replace("3.11", "py311").replace("2.61.0", "v2.61.0"),
    "architecture names": CLEAN.replace("[amd64, arm64]", "[ARM64, x86_64, linux/arm64, aarch64]"),
    "anchor": CLEAN.replace("cpu: {pip: [six]}", "cpu: &both {pip: [six]}").replace("big: {pip: [six]}", "big: *both"),
    "merge key": "x-shared: &shared {pip: [six]}\n" + CLEAN.replace("{pip: [six]}\n    big", "{<<: *shared}\n    big"),
    "overridden merge": "x-a: &a {pip: [torch]}\n" + CLEAN.replace("big: {", "big: {<<: [*a], "),
    "empty keys": CLEAN + "  pip:\n  exclude: ~\n  env:\noperator:\nregistry:\n",
    "document markers": f"---\n{CLEAN}...\n---\n",
    "crlf": CLEAN.replace("\n", "\r\n"),
    "byte-order mark": codecs.BOM_UTF8 + CLEAN.encode(),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_plan(form, tmp_path):
    path = tmp_path / "mes projets é" / "matrix.yaml"
    path.parent.mkdir()
    path.write_bytes(FORMS[form] if isinstance(FORMS[form], bytes) else FORMS[form].encode())
    assert make_plan(matrix.load(path)) == plan_of(CLEAN)


RAY = "ray:\n  versions: 2.61.0\n  python: 3.12\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (RAY + "  extra: [serve]\n", r":4: ray.extra: unknown key. Did you mean 'extras'"),
        (RAY + "  exrtas:\n", r":4: .*Did you mean 'extras'"),
        (RAY + "  flavors:\n    cpu:\n      bsae: x\n", r":6: .*Did you mean 'base'"),
        (RAY + "pip: [six]\n", r":4: .*indent it under 'ray'"),
        (RAY + "  python: 3.11\n", r":4: the key 'python' is repeated from line 3"),
        (RAY + "\textras: serve\n", r":4: .*tab.*\n.*spaces"),
        (RAY + "  extras:\xa0serve\n  java: true\n", r":4: .*non-breaking space"),
        (RAY + "  exclude:\n    - {arch: arm64}\n    - {python: 3.11}\n", r":6: this exclude matches nothing"),
        (RAY + "  exclude: [{}]\n", r":4: this exclude is empty"),
        (RAY + "  default_python: 3.11\n", r":4: default_python 3.11 is not in"),
        (RAY + "  default_gpu: cuda\n", r":4: default_gpu 'cuda' is not a flavor"),
        (RAY + "  flavors: [cu1, gpu]\n  default_gpu: cu1\n", r":4: .*would share the tag .*2.61.0-py312-gpu"),
        (RAY + "  flavors: [aarch64]\n", r":4: .*would claim to be arm64"),
        (RAY + "operator: {version: v1, source: ., repository: ray}\n", r":4: .*would share the tag .*latest"),
        (RAY + "  path: bin\n", r":4: .*not absolute"),
        (RAY + "  extra_indexes: {ray: {urls: x}}\n", r":4: .*Did you mean 'url'"),
        (RAY + "apps: {ray: {srve: a}}\n", r":4: .*Did you mean 'serve'"),
        (RAY + "  checks: {name: x}\n", r":4: .*does nothing"),
        (RAY + "architectures: [riscv64]\n", r":4: .*unknown architecture 'riscv64'"),
        (RAY + "registry: me:secret@host\n", r":4: registry: 'host' is not a registry"),
        (RAY + "version: 2\n", r":4: .*matrix version 1, not 2.\nUpgrade"),
        (RAY + "---\n" + RAY, r":5: a second YAML document"),
        (RAY.replace("2.61.0", "[2.61.0, v2.61]"), r":2: 2.61.0 is listed twice"),
        (RAY.replace("2.61.0", "nightly"), r":2: nightly is not in the package index"),
        (RAY.replace("3.12", "3.1"), r":3: .*'3.1' is not a Python version"),
        ("ray:\n  python: 3.12\n", r":1: ray.versions: this key is required"),
        ("ray: [a\n", r":2: this is not valid YAML"),
        ("", r":1: the matrix holds no image"),
        ("a: " + "[" * 5000, r":1: nesting is deeper than the limit"),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "expands past the limit",
        ),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(100)), "nesting is deeper"),
        ("a: &a [*a]", r":1: \*a has no anchor"),
        (
            f"ray: {{versions: {[f'2.{n}.0' for n in range(3000)]}, python: [3.10, 3.11, 3.12, 3.13]}}",
            "24000 targets are more",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_mistakes_are_named_with_their_line(text, said):
    with pytest.raises(BadInput, match=said):
        plan_of(text)


def test_an_oversized_file_is_refused(tmp_path):
    (tmp_path / "m.yaml").write_text("#" * (1 << 21))
    with pytest.raises(BadInput, match="larger than the limit of 1 MiB"):
        matrix.load(tmp_path / "m.yaml")


def test_another_source_does_not_take_the_examples_name():
    operator = matrix.load(
        ROOT / "matrix.yaml", {"operator.source": "/kuberay", "operator.version": "v1.7.0"}
    ).matrix.operator
    assert (operator.repository, operator.source, operator.version) == ("operator", "/kuberay", "v1.7.0")


@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.text("[]{}:,-&*!|>'\"#%@`?<\\ \t\n\0axé3.", max_size=6))
def test_any_edit_gives_a_plan_or_a_located_error(start, length, typed):
    try:
        assert plan_of(CLEAN[:start] + typed + CLEAN[start + length :]).images
    except BadInput as error:
        assert str(error).startswith("matrix.yaml:")


@pytest.mark.parametrize("form", ["unquoted", "single value", "empty keys", "merge key"])
def test_the_schema_accepts_what_the_reader_does(form):
    jsonschema.validate(YAML(typ="safe").load(FORMS[form]), matrix.json_schema())


def test_the_schema_is_committed_and_rejects_a_misspelt_key():
    schema = json.loads((ROOT / "docs/matrix.schema.json").read_text())
    assert schema == json.loads(json.dumps(matrix.json_schema())), "run `make generate`"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"ray": {"versions": "2.61.0", "python": "3.12", "extra": []}}, schema)
