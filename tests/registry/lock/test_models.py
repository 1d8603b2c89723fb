"""Pinning a model, against the real hub."""

import json

from buildkit.lock import moves
from buildkit.lock.models import ModelLocker, pins_in
from buildkit.util.progress import Progress
from tests.support.tools import plan_of


def test_the_real_hub():
    source = {"huggingface": "Xenova/all-MiniLM-L6-v2", "include": ["config.json", "onnx/model.onnx"]}
    ray = {"versions": "2.61.0", "python": "3.12", "models": {"/opt/model": source}}
    (image,) = plan_of(json.dumps({"ray": ray})).images
    config, weights = pins_in(ModelLocker(Progress()).lists_of(image, None, moves.NOTHING))["/opt/model"].files
    assert (config.name, weights.name) == ("config.json", "onnx/model.onnx")
    assert weights.sha256 == "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e"
