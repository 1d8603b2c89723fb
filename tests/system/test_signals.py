"""A signal ends a build at once, with its JSON document and without a child."""

from tests.support.builds import tiny_operator
from tests.support.signals import interrupt
from tests.support.tools import cli


def test_during_a_build(tmp_path, monkeypatch, tiny_lock, report):
    monkeypatch.chdir(tmp_path)
    tiny_operator(tmp_path, "localhost:5000")
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/operator.Dockerfile.j2").write_text(
        "ARG BASE\nFROM --platform=$BUILDPLATFORM ${BASE}\nRUN echo sleeping now && sleep 600\n"
    )
    cli("render")
    log = tmp_path / ".ray-buildkit/logs/operator-v1.0.0-amd64.build.log"
    assert interrupt(["build"], lambda: log.exists() and "sleeping now\n" in log.read_text(), report)
