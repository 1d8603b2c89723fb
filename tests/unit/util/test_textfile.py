"""A file is read in the encodings that its own tool reads, and refused with the cause in any other."""

import pytest

from buildkit.errors import BadInput
from buildkit.project.exclusions import DockerIgnore
from buildkit.util import textfile, tomlfile


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_that_powershell_may_have_written(tmp_path, encoding, newline):
    (tmp_path / "a").write_text("six  # é\nray\n", encoding, newline=newline)
    assert textfile.read(tmp_path / "a", or_utf16=True) == "six  # é\nray\n"


def test_toml_may_start_with_a_byte_order_mark(tmp_path):
    (tmp_path / "a.toml").write_text("a = 'é'\r\n", "utf-8-sig")
    assert tomlfile.read(tmp_path / "a.toml") == {"a": "é"}


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32"])
def test_what_uv_and_docker_cannot_read_is_refused(tmp_path, encoding):
    for name in ("pyproject.toml", ".dockerignore"):
        (tmp_path / name).write_text("a = 1\n", encoding)
    with pytest.raises(BadInput, match=r"pyproject\.toml.* not UTF-8 text"):
        tomlfile.read(tmp_path / "pyproject.toml")
    with pytest.raises(BadInput, match=r"\.dockerignore.* not UTF-8 text"):
        DockerIgnore(tmp_path)
