"""The deploy files. test_e2e.py runs them."""

from dataclasses import replace

import pytest
from ruamel.yaml import YAML

from buildkit.kuberay import manifests
from buildkit.kuberay.check import check_text, clusters
from buildkit.kuberay.check.images import Catalogue
from buildkit.kuberay.deploy import files
from buildkit.util import yamlfile
from tests.support.own_manifests import DIGEST
from tests.support.ray_manifests import APP, RAY

OLD = replace(RAY, id="ray-2.40.0-py312-cpu", tag="2.40.0", ray_version="2.40.0", has_serve=False)
ODD = replace(APP, id="app-" + "Long_name." * 9, architectures=("amd64",), serve="a:b # c, d")
FIRST_TOKENS = [replace(APP, ray_version=version, jobs={"a": "b"}) for version in ("2.52.0", "2.54.0", "2.60.0")]


def read(text):
    (cluster,) = clusters.find(yamlfile.parse(text, "file")[-1])
    return cluster


@pytest.mark.parametrize(
    "image", [RAY, OLD, APP, ODD, *FIRST_TOKENS], ids=lambda image: image.id[:12] + image.ray_version
)
def test_each_file_is_pinned_and_passes_check(image):
    for name, text in files(image).items():
        if name.startswith("networkpolicy-"):
            assert check_text(text, name, Catalogue(None), None) == (0, [])
            continue
        assert check_text(text, name, Catalogue(None), None) == (1, [])
        cluster = read(text)
        assert {group.image for group in cluster.groups} == {f"{image.repository}:{image.tag}@{DIGEST}"}
        assert (cluster.ray_version, cluster.autoscaling) == (image.ray_version, True)
        assert name in text.partition("\napiVersion")[0].partition("\nimage:")[0]
        assert ("token" in text) == (image is not OLD)


def test_only_an_application_gets_a_service():
    assert list(files(RAY)) == ["values-ray-2.61.0-py312-cpu.yaml", "raycluster-ray-2.61.0-py312-cpu.yaml"]
    yaml = YAML(typ="safe")
    config = yaml.load(files(ODD)[f"rayservice-{ODD.id}.yaml"])["spec"]["serveConfigV2"]
    assert yaml.load(config)["applications"][0]["import_path"] == ODD.serve


def test_the_values_take_the_token_from_the_secret_that_their_comment_makes():
    text = files(APP)["values-app-fraud.yaml"]
    values = YAML(typ="safe").load(text)
    assert values["image"] == {"repository": APP.repository, "tag": f"1.10@{DIGEST}"}
    for variables in (values["common"]["containerEnv"], values["head"]["autoscalerOptions"]["env"]):
        source = variables[-1]["valueFrom"]["secretKeyRef"]
        assert f"kubectl create secret generic {source['name']} --from-literal={source['key']}=" in text


def test_an_image_of_one_architecture_keeps_to_its_nodes():
    for image, expected in ((ODD, {"amd64"}), (APP, set())):
        assert all(group.architectures == expected for text in files(image).values() for group in read(text).groups)


def test_long_ids_keep_distinct_names():
    assert ODD.name != replace(ODD, id=ODD.id + "2").name


@pytest.mark.parametrize(
    ("version", "has_token", "has_policy"),
    [
        ("2.51.1", False, True),
        ("2.52.0", True, True),
        ("2.53.0", True, True),
        ("2.54.0", True, False),
        ("3.0.0.dev0", True, False),
    ],
)
def test_no_ray_takes_jobs_from_anyone(version, has_token, has_policy):
    made = files(replace(APP, ray_version=version, jobs={"a": "b"}))
    assert ("networkpolicy-app-fraud.yaml" in made) == has_policy
    assert ("networkpolicy-app-fraud.yaml" in made["values-app-fraud.yaml"]) == has_policy
    assert ("RAY_AUTH_MODE" in made["values-app-fraud.yaml"]) == has_token
    for name in ("raycluster-app-fraud.yaml", "rayservice-app-fraud.yaml", "rayjob-app-fraud-a.yaml"):
        kinds = [each["kind"] for each in YAML(typ="safe").load_all(made[name])]
        assert (kinds[:-1] == ["NetworkPolicy"], "mode: token" in made[name]) == (has_policy, has_token)


def admits(policy, labels, port, *, same_namespace=True):
    """Kubernetes' rule for ingress, as far as our policies use it."""

    def matches(peer):
        is_reached = same_namespace or peer.get("namespaceSelector") == {}
        return is_reached and peer["podSelector"]["matchLabels"].items() <= labels.items()

    return any(
        ("from" not in rule or any(map(matches, rule["from"])))
        and {"port": port} in rule.get("ports", [{"port": port}])
        for rule in policy["spec"]["ingress"]
    )


def test_the_policy_leaves_the_cluster_the_operator_and_serve_working():
    config = (
        "applications: [{import_path: 'a:b'}]\nhttp_options: {port: 9100}\ngrpc_options: {grpc_servicer_functions: [f]}"
    )
    made = files(replace(OLD, id="a", serve_config=config, jobs={"j": "b"}))
    made = {name: list(YAML(typ="safe").load_all(text)) for name, text in made.items()}
    sets = [made["networkpolicy-a.yaml"] + made["values-a.yaml"]]
    sets += [made[name] for name in ("raycluster-a.yaml", "rayservice-a.yaml", "rayjob-a-j.yaml")]
    assert len({policy["metadata"]["name"] for policy, _ in sets}) == 4
    for (policy, resource), pods in zip(sets, (2, 2, 2, 3), strict=True):
        members = [each["labels"] for each in manifests.mappings(resource) if "labels" in each]
        assert members == [policy["spec"]["podSelector"]["matchLabels"]] * pods
        assert all(admits(policy, members[0], port) for port in (6379, 8265, 10002))
        assert admits(policy, {"app.kubernetes.io/component": "kuberay-operator"}, 8265, same_namespace=False)
        assert not any(admits(policy, {}, port) for port in (6379, 8265, 10001, 52365))
    assert all(admits(sets[2][0], {}, port, same_namespace=False) for port in (9100, 9000))
