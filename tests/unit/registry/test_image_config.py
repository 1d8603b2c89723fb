"""An image's config whose fields have the wrong types."""

import pytest

from buildkit.errors import Failure
from buildkit.registry import manifests
from buildkit.registry.manifests import Manifest


def read(store, config):
    return Manifest(store.add(manifests.CONFIG, manifests.encode(config)), ()).read_config(store)


@pytest.mark.parametrize(
    ("config", "field"),
    [
        ({"config": []}, "config"),
        ({"rootfs": "layers"}, "rootfs"),
        ({"rootfs": {"diff_ids": [1]}}, "rootfs.diff_ids.0"),
        ({"config": {"Labels": ["a=b"]}}, "config.Labels"),
        ({"config": {"Labels": {"a": 1}}}, "config.Labels.a"),
        ({"config": {"Env": {"A": "b"}}}, "config.Env"),
        ({"config": {"Cmd": "bash"}}, "config.Cmd"),
        ({"config": {"Entrypoint": "bash"}}, "config.Entrypoint"),
        ({"config": {"User": 1000}}, "config.User"),
        ({"config": {"WorkingDir": ["/"]}}, "config.WorkingDir"),
    ],
)
def test_a_field_of_the_wrong_type_is_named(store, config, field):
    with pytest.raises(Failure, match=rf"not valid \({field}: "):
        read(store, config)


def test_null_and_unknown_fields_are_kept(store):
    config = {"config": {"Labels": None, "Cmd": None, "StopSignal": 9}, "history": []}
    assert read(store, config) == config
