"""A TOML file is parsed once, and yet each reader sees what it holds now."""

import tomllib

from buildkit.util import tomlfile


def test_a_text_is_parsed_once_and_neither_an_edit_nor_a_reader_leaves_a_stale_answer(tmp_path, monkeypatch):
    parsed, loads, path = [], tomllib.loads, tmp_path / "uv.lock"
    monkeypatch.setattr(tomllib, "loads", lambda text: parsed.append(text) or loads(text))
    path.write_text(f"# {tmp_path}\nnames = ['a']")
    tomlfile.read(path)["names"].clear()
    assert (tomlfile.read(path), len(parsed)) == ({"names": ["a"]}, 1)
    path.write_text(f"# {tmp_path}\nnames = ['b']")
    assert tomlfile.read(path) == {"names": ["b"]}
