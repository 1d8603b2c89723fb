"""The files that `--summary` and `--outputs` name."""

import pytest

from buildkit import api
from tests.support.tools import cli


@pytest.mark.parametrize("option", ["summary", "outputs"])
def test_a_file_that_cannot_be_written_at_the_end_fails_the_run(project, tmp_path, option):
    path = tmp_path / "job" / "file"

    class TakesTheName(api.Progress):
        def step(self, title):
            if not path.is_dir():
                path.unlink(missing_ok=True)
                path.mkdir(parents=True)
            return super().step(title)

    with pytest.raises(api.NotReady, match="at the end of the run"):
        api.publish(api.Project(project.file.path, progress=TakesTheName()), policy=api.Policy(**{option: path}))
    path.rmdir()
    assert "Tags written: 0." in cli("publish", f"--{option}", path).stdout
    assert "sha256:" in path.read_text()
