"""No login is stored or shown."""

import pytest

from buildkit.util.redact import redact, with_escaped_login, without_login
from tests.support.tools import cli

LOGINS = [
    "me:hunter2",
    "me@corp.example:hunter2",
    "hunter2",
    "me:hun@ter2",
    "me:hun/ter2",
    "me:hun#ter2",
    "me@corp.example:h/t@2",
]


@pytest.mark.parametrize("login", LOGINS)
def test_a_login_as_people_paste_it(login):
    url = f"https://{login}@git.example/x.git"
    assert without_login(f"{url}#v1:src") == "https://git.example/x.git#v1:src"
    assert redact(f"cannot read '{url}': no") == "cannot read 'https://git.example/x.git': no"
    assert with_escaped_login(url).count("@") == 1
    assert "#" not in with_escaped_login(url)


@pytest.mark.parametrize(
    "text",
    [
        "git+https://git.example/x.git@v1.0",
        "http://127.0.0.1:5000/x.git@main",
        "localhost:5000/ray:2@sha256:" + "0" * 64,
        "ray:2@sha256:" + "0" * 64,
        "git@git.example:team/x.git",
    ],
)
def test_what_is_no_login_stays(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    "line",
    [
        "indexes: {python: 'ftp://me:hunter2@mirror.example'}",
        "indexes: {go: 'me:hunter2@mirror.example/go'}",
        "base: me:hunter2@registry.example/debian",
        "registry: https://me@corp.example:hunter2@registry.example",
        "ray: {versions: 2.61.0, python: 3.12, pip: 'a b https://me:hunter2@files.example/a.zip'}",
        "indexes: {python: 'mirror.example/simple?token=hunter2'}",
    ],
)
def test_a_refused_value_is_named_without_its_login(tmp_path, line):
    (tmp_path / "matrix.yaml").write_text(line)
    assert "hunter2" not in cli("plan", "--json", "-f", tmp_path / "matrix.yaml", status=2).output


def test_a_refused_option_is_named_without_its_login():
    assert "hunter2" not in cli("audit", "me:hunter2@registry.example/ray", status=2).output
    assert "hunter2" not in cli("plan", "--arch", "https://me:hunter2@a.example", "--json", status=2).output


def test_the_token_of_a_conda_channel_is_hidden():
    said = "it names https://conda.example/t/tk-0a1b2c3d/team."
    assert redact(said) == "it names https://conda.example/t/***/team."
