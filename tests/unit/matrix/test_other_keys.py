"""An unknown key names the key that does its job."""

from pathlib import Path

import pytest

from buildkit.errors import BadInput
from buildkit.matrix import model, other_keys
from buildkit.matrix.read import loads

PLACES = {
    model.Matrix: "KEY",
    model.Contents: "apps: {shop: {KEY}}",
    model.Flavor: "apps: {shop: {KEY}}",
    model.App: "apps: {shop: {KEY}}",
    model.Ray: "ray: {<<: {versions: 2.61.0, python: '3.12'}, KEY}",
    model.Job: "apps: {shop: {jobs: {nightly: {KEY}}}}",
    model.OwnCheck: "apps: {shop: {checks: [{<<: {name: own, command: 'true'}, KEY}]}}",
    model.Step: "apps: {shop: {run: [{<<: {name: own, command: 'true'}, KEY}]}}",
    model.Request: "apps: {shop: {test: {requests: [{KEY}]}}}",
}
ARCHIVE = "apps: {shop: {models: {/opt/model: {url: 'https://files.example/a.zip', KEY}}}}"
ON_THE_HUB = "apps: {shop: {models: {/opt/model: {<<: {huggingface: a/b}, KEY}}}}"


def refusal(text):
    with pytest.raises(BadInput) as refused:
        loads(text, Path("matrix.yaml"))
    return str(refused.value)


@pytest.mark.parametrize("ours", other_keys.KEYS, ids=lambda ours: ours.example.partition(":")[0])
def test_each_example_is_given_and_is_accepted_in_place_of_the_unknown_key(ours):
    place = PLACES.get(ours.section) or (ARCHIVE if ours.example.startswith("unpack") else ON_THE_HUB)
    theirs = ours.theirs.split()
    assert ours.section.model_fields.keys().isdisjoint(theirs)
    assert f"write:  {ours.example}" in refusal(place.replace("KEY", f"{theirs[0]}: x"))
    loads(place.replace("KEY", ours.example), Path("matrix.yaml"))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("apps: {shop: {args: [--fast]}}", "command: [python"),
        ("apps: {shop: {args: {size: 1}}}", "serve: serve.yaml"),
        ("apps: {shop: {jobs: {a: {entrypoint: b, args: c}}}}", "entrypoint: python"),
        ("apps: {shop: {run: [make stubs]}}", "run: [{name: stubs, command:"),
        ("apps: {shop: {run: make stubs}}", "run: [{name: stubs, command:"),
        ("apps: {shop: {checks: [{name: a, command: ' '}]}}", "this check does nothing"),
        ("apps: {shop: {run: [{name: a, command: b, inputs: ['*.proto']}]}}", "Name the folder, or each file."),
        ("apps: {shop: {ENV: {A: b}}}", "Did you mean 'env'?"),
        ("apps: {shop: {System-Packages: [git]}}", "apt: [libgl1]"),
        ("apps: {shop: {EXPOSE: 8000}}", "in the manifest"),
        ("apps: {shop: {registry: a.example}}", "at the top level"),
        ("ray: {versions: 2.61.0, python: '3.12', base: ubuntu}", "at the top level"),
        ("predict: predict.py:Predictor", "under an entry of 'apps'.\n  For a Serve application"),
        ("serve: main:app", "under an entry of 'apps'"),
        ("apps: {shop: {requirments: a.txt}}", "Did you mean 'requirements'?"),
    ],
)
def test_a_key_from_another_tool_or_place_is_answered(text, said):
    assert said in refusal(text)
