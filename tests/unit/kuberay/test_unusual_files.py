"""`check`, a release and `pin` with values inside other resources, wrong types, and YAML past its limits."""

import json
import textwrap
from contextlib import suppress

import pytest

from buildkit.errors import BadInput
from buildkit.kuberay.check import check_text
from buildkit.kuberay.check.images import Catalogue
from buildkit.kuberay.manifests import children
from buildkit.release.own_manifests import check_own_manifests
from tests.support.own_manifests import JOB, SERVICE, Team, statuses
from tests.support.ray_manifests import made

AUTH = {"containerEnv": [{"name": "RAY_AUTH_MODE", "value": "disabled"}]}
VALUES = {"image": {"repository": "IMAGE", "tag": "2.61.0"}, "common": AUTH}
FAULTY = VALUES | {"head": {"rayStartParams": {"num-gpu": "1"}}}


def flux(values, chart="ray-cluster", **more):
    return {"kind": "HelmRelease", "spec": {"chart": {"spec": {"chart": chart}}, "values": values, **more}}


def argo(chart="ray-cluster", **helm):
    return {"kind": "Application", "spec": {"sources": [{"repoURL": "r.example", "chart": chart, "helm": helm}]}}


def checked(text):
    return check_text(text.replace("IMAGE", "r.example/ray"), "f", Catalogue(None), None)[1]


@pytest.fixture
def gate(tmp_path, store):
    def results(text):
        team = Team(tmp_path)
        team.write({"f.yaml": text})
        return check_own_manifests(team.image("f.yaml"), store, {"amd64": image})

    image = made(store)
    return results


@pytest.mark.parametrize(
    "wrap",
    [
        flux,
        lambda values: argo(valuesObject=values),
        lambda values: argo(values=json.dumps(values, indent=1)),
        lambda values: {"ray-cluster": values},
    ],
)
def test_values_of_kuberays_chart_are_read_wherever_they_stand(tmp_path, gate, wrap):
    assert [(each.check, each.status) for each in gate(json.dumps(wrap(FAULTY)))] == [("start-params", "failed")]
    assert statuses(gate(json.dumps(wrap(VALUES)))) == ["passed"]
    assert set(statuses(Team(tmp_path).pin("f.yaml"))) == {"passed"}
    assert "@sha256:" in (tmp_path / "f.yaml").read_text()


@pytest.mark.parametrize(
    ("document", "said"),
    [
        (flux(VALUES, valuesFrom=[{"name": "more"}]), "it also has valuesFrom"),
        (flux(None, valuesFrom=[{"name": "all"}]), "it also has valuesFrom"),
        (argo(valuesObject=VALUES, parameters=[{"name": "image.tag", "value": "1"}]), "it also has parameters"),
        (flux(VALUES, "shop"), "the chart shop is not at hand"),
        (argo("shop", values=json.dumps(VALUES)), "the chart shop is not at hand"),
        ({"apiVersion": "ray.io/v1", "kind": "RayPipeline", "spec": {"image": "IMAGE"}}, "RayPipeline was not read"),
        ({"image": {"repository": "IMAGE", "tag": {}}}, "`tag` is a mapping or a list"),
        ({"image": {"repository": "IMAGE", "tag": "1", "digest": ["a"]}}, "`digest` is a mapping or a list"),
    ],
)
def test_what_cannot_be_read_stops_a_release_and_a_pin(tmp_path, gate, document, said):
    (result,) = gate(f"{SERVICE}---\n{json.dumps(document)}")
    assert (result.status, said in result.detail) == ("failed", True)
    team = Team(tmp_path)
    before = team.files()
    with pytest.raises(BadInput, match=said):
        team.pin("f.yaml")
    assert team.files() == before


def test_a_release_of_something_else_stops_nothing(gate):
    redis = flux({"image": {"repository": "redis", "tag": "8"}}, "redis", valuesFrom=[{"name": "more"}])
    assert statuses(gate(f"{SERVICE}---\n{json.dumps(redis)}")) == ["passed"]


@pytest.mark.parametrize("image", ["{tag: {}}", "{repository: [a], tag: '1'}", "r.example/ray:2.58.2"])
def test_an_image_of_the_wrong_type_fails(image):
    results = checked(f"image: {image}\nhead: {{rayVersion: 2.58.2}}")
    assert [each.check for each in results if each.status == "failed"] == ["image-absent"]


MERGES = "a0: &a0 {k: IMAGE}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(31))


@pytest.mark.parametrize("embedded", [MERGES, f"{MERGES}home: $HOME\n", f"a: {'[' * 100}IMAGE{']' * 100}\n"])
def test_embedded_yaml_obeys_the_limits(gate, embedded):
    block = textwrap.indent(embedded, "    ")
    service = SERVICE.replace("    applications:\n", f"{block}    applications:\n")
    for text in (service, f"{JOB}  runtimeEnvYAML: |\n{block}"):
        assert any(each.status == "failed" and "limit of" in each.detail for each in gate(text))


@pytest.mark.parametrize("line", ["a: [$HOME", "{{ toYaml .Values.serve }}: [1"])
def test_a_variable_does_not_excuse_a_serve_config_that_is_not_yaml(gate, line):
    assert statuses(gate(SERVICE.replace("    applications:", f"    {line}\n    applications:"))) == ["failed"]


def test_a_serve_config_that_is_not_text_fails():
    (result,) = checked(SERVICE.replace("serveConfigV2: |", "serveConfigV2:").replace("IMAGE", "IMAGE:2.61.0"))
    assert (result.status, result.remedy) == ("failed", "Start it with `serveConfigV2: |`.")


def spoilt(node):
    """The node, with each of its parts in turn replaced by a value of another type."""
    yield from ({}, [{"a": []}], "x")
    for key, child in children(node):
        for other in spoilt(child):
            copy = node.copy()
            copy[key] = other
            yield copy


DEPLOYMENT = {
    "name": "D",
    "ray_actor_options": {"num_cpus": 1, "resources": {"a": 1}, "runtime_env": {"pip": ["git+https://g.example"]}},
    "placement_group_bundles": [{"CPU": 1}],
}
CONFIG = {"http_options": {"port": 1}, "applications": [{"import_path": "a.b", "deployments": [DEPLOYMENT]}]}
CONTAINER = {"image": "IMAGE:1", "ports": [{"name": "serve", "containerPort": 1}], "resources": {"limits": {"cpu": 1}}}
HEAD = {"rayStartParams": {"resources": """'{"a": 1}'"""}, "template": {"spec": {"containers": [CONTAINER]}}}


def serving(config):
    return {
        "kind": "RayService",
        "spec": {"serveConfigV2": json.dumps(config), "rayClusterConfig": {"headGroupSpec": HEAD}},
    }


def test_no_value_of_the_wrong_type_is_an_unexpected_error(tmp_path, gate):
    documents = [*spoilt(flux(FAULTY)), *spoilt(serving(CONFIG)), *map(serving, spoilt(CONFIG))]
    for text in map(json.dumps, documents):
        assert all(each.detail for each in [*checked(text), *gate(text)])
        with suppress(BadInput):
            Team(tmp_path).pin("f.yaml")
