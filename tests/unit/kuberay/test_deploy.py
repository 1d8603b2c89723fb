"""The deploy files. test_e2e.py runs them."""

from dataclasses import replace

import pytest
from ruamel.yaml import YAML

from buildkit.kuberay.check import check_text, clusters
from buildkit.kuberay.check.images import Catalogue
from buildkit.kuberay.deploy import Deployable, files
from buildkit.util import yamlfile

DIGEST = "sha256:" + "a" * 64
RAY = Deployable(
    "ray-2.61.0-py312-cpu", "localhost:5000/ray", "2.61.0", DIGEST, "2.61.0", True, None, ("amd64", "arm64")
)
OLD = replace(RAY, id="ray-2.40.0-py312-cpu", tag="2.40.0", ray_version="2.40.0", has_serve=False)
APP = replace(RAY, id="app-fraud", repository="localhost:5000/fraud", tag="1.10", serve="fraud.api:app")
ODD = replace(APP, id="app-" + "Long_name." * 9, architectures=("amd64",), serve="a:b # c, d")


def read(text):
    (cluster,) = clusters.find(yamlfile.parse(text, "file")[0])
    return cluster


@pytest.mark.parametrize("image", [RAY, OLD, APP, ODD], ids=["ray", "old", "app", "odd"])
def test_each_file_is_pinned_and_passes_check(image):
    for name, text in files(image).items():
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
