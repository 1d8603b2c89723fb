"""The programs in payloads/ need only Python, so these tests run them here in place of a container."""

import pytest

from buildkit.checks.audit import ScannedImage
from buildkit.checks.smoke.ray.shell_checks import Shell
from buildkit.runtime.lab import LoadedImage
from tests.support import applications, images
from tests.support.packages import put
from tests.support.places import ThisMachine


@pytest.fixture
def shell(tmp_path, store):
    def shell(entry="", files=None, site=None, cuda=False):
        folder = tmp_path / "shop"
        image = applications.planned(folder, f"workdir: {folder}\n{entry}", files)
        wheels = applications.installed("nvidia-cublas-cu12", {}) if cuda else {}
        source = applications.source(store, images.make(store, "amd64", images.ray_layer("amd64")), image, {}, wheels)
        place = ThisMachine(folder, {"PYTHONPATH": str(put(tmp_path / "site", site or {}))})
        return Shell(LoadedImage(ScannedImage(source), "", "native"), place, tmp_path / "logs")

    return shell
