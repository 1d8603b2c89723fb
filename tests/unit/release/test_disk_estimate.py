"""How much disk a run is expected to need, and when the report recommends zstd."""

import shutil

from buildkit.recipes.dockerfile import LayerSpec, Stage
from buildkit.recipes.ray.wheel_groups import StreamedWheel
from buildkit.registry.compression import GZIP_TYPE, ZSTD_TYPE
from buildkit.registry.manifests import Descriptor
from buildkit.release.disk_estimate import Need, Work, need_of, shortage
from buildkit.release.record import zstd_advice
from buildkit.state.receipts import Receipt

GB = 1_000_000_000


def large_wheels(**doing):
    stage = Stage("wheel")
    layer = LayerSpec("wheel", stage, is_large=True, streamed=StreamedWheel(stage, stage, (), "3.12", "2.41"))
    return [Work(layer, size * GB, **doing) for size in (1, 2, 3, 4)]


def test_large_wheels_need_no_room_in_the_builder_and_only_three_are_on_the_disk_at_a_time():
    assert need_of(large_wheels(is_built=True, is_run=False)) == Need(store=(10 + 4 + 3 + 2) * GB)


def test_a_layer_that_stays_in_the_registry_needs_room_only_if_the_image_is_run():
    assert need_of(large_wheels(is_built=False, is_run=False)) == Need()
    assert need_of(large_wheels(is_built=False, is_run=True)) == Need(store=10 * GB, engine=30 * GB)


def test_the_store_and_the_engine_share_a_disk_unless_the_engine_is_elsewhere(tmp_path):
    most = shutil.disk_usage(tmp_path).free * 2 // 3
    assert f"in {tmp_path}" in shortage(Need(most, most), tmp_path, tmp_path)
    assert shortage(Need(most, most), tmp_path, tmp_path / "in a virtual machine") is None


def test_zstd_is_recommended_only_where_it_would_shorten_a_pull():
    def advice(name, media_type, size):
        layer = Descriptor(media_type, "sha256:0", size, annotations={"name": name})
        return zstd_advice(Receipt("target", "fingerprint", layer, (layer,)))

    assert advice("wheel-torch", GZIP_TYPE, 3 * GB).startswith("3.0 GB")
    assert advice("wheel-torch", ZSTD_TYPE, 3 * GB) is None
    assert advice("ray", GZIP_TYPE, GB // 10) is None
    assert advice("base", GZIP_TYPE, 3 * GB) is advice("model-llama", GZIP_TYPE, 3 * GB) is None


def test_a_step_needs_room_in_the_builder_for_the_large_wheels_below_it():
    assert need_of(large_wheels(is_built=False, is_run=False, is_below_step=True)) == Need(engine=40 * GB)
