"""`audit` of an image that is named by its reference."""

import pytest

from buildkit.registry import manifests
from buildkit.registry.registry import Registries
from tests.support import images
from tests.support.images import elf, make, ray_layer
from tests.support.tools import cli_json, failed

SOUND = ray_layer("arm64")


@pytest.mark.parametrize(
    ("name", "layer", "labels", "said"),
    [
        ("ray:2.61.0", ray_layer("arm64", ray="2.9.0"), {}, "offered as 2.61.0, but it holds Ray 2.9.0"),
        ("ray:2.61.0", {"a": ""}, {}, "Ray is not installed"),
        ("mine:2.61.0-py312-aarch64", ray_layer("arm64", ray="2.9.0"), {}, "holds Ray 2.9.0"),
        ("ray:2.61.0-py311", SOUND, {}, "offered for Python 3.11"),
        ("mine:stable", SOUND, {"io.ray.ray-version": "2.9.0"}, "label io.ray.ray-version says 2.9.0"),
        ("ranker:1.4.2", SOUND, {}, None),
        ("ray:2.0.1", SOUND, {"io.ray-buildkit.app": "ranker"}, None),
        ("shipper:2.61.0", {"a": ""}, {}, None),
    ],
)
def test_a_name_is_held_to_what_it_claims(store, prefix, tmp_path, monkeypatch, name, layer, labels, said):
    monkeypatch.chdir(tmp_path)
    reference = images.push(store, f"{prefix}/{name}", make(store, "arm64", layer, User="1000", Labels=labels))
    found = failed(cli_json("audit", reference, status=1 if said else 0)["results"])
    assert said in found["ray-version"] if said else not found


@pytest.mark.parametrize("defect", ["second entry", "list inside the list"])
def test_a_platform_must_have_one_plain_entry(store, prefix, tmp_path, monkeypatch, defect):
    monkeypatch.chdir(tmp_path)
    listed = [make(store, "arm64", SOUND), make(store, "arm64", {"a": elf("amd64")})]
    reference = images.push(store, f"{prefix}/mine:1", *listed[: 2 if defect == "second entry" else 1])
    if defect != "second entry":
        repository = Registries().repository(reference)
        repository.push_manifest(manifests.make_list([repository.resolve("1")], {}), manifests.INDEX, "1")
    assert defect in failed(cli_json("audit", reference, status=1)["results"])["platform"]
