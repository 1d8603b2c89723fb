"""What a release writes has the keys that the manuals of the releases show."""

import json

from buildkit import api
from tests.support import images
from tests.support.promises import MANUAL, missing_keys
from tests.support.tools import cli_json


def test_the_record_and_the_job_outputs_have_their_keys(project, tmp_path):
    first = cli_json("publish", "--outputs", "outputs.env")
    assert json.loads((tmp_path / ".ray-buildkit/release/release.json").read_text()) == first
    names = {line.partition("=")[0] for line in (tmp_path / "outputs.env").read_text().splitlines()}
    assert set(MANUAL["job_outputs"]) - names == set()
    images.fill(project)
    assert missing_keys("publish", first, cli_json("publish", "--dry-run", status=1)) == set()


def test_the_example_of_the_api_reads_an_outcome(project, tmp_path, prefix):
    opened = api.Project(tmp_path / "matrix.yaml", {"registry": prefix})
    (outcome,) = api.publish(opened, ["ray-2.61.0-*"], options=api.Options(level="standard"))
    assert (outcome.image.id, outcome.problem) == ("ray-2.61.0-py312-cpu", None)
    assert images.held(f"{prefix}/ray", ["latest"]) == {"latest": outcome.digest}
