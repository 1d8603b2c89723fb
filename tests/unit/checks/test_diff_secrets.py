"""A diff shows that a secret has changed, and never its value."""

import pytest

from buildkit.checks.diff import config

SECRET = "hunter2-value"


@pytest.mark.parametrize(
    "settings",
    [
        *({"Env": [f"{name}={SECRET}"]} for name in ("SECRET_KEY", "DB_PASS", "PGPASSWORD", "HF_TOKEN_2", "apiKey")),
        {"Env": [f"JAVA_OPTS=-Xmx1g -Ddb.password={SECRET} -server"]},
        {"Env": [f'SETTINGS={{"password": "{SECRET}"}}']},
        {"Labels": {"com.example.auth": SECRET}},
        {"Cmd": ["serve", f"--token={SECRET}"]},
        {"Cmd": ["serve", f"--token=two {SECRET}"]},
        {"Cmd": ["serve", "--api-key", SECRET]},
        {"Entrypoint": ["sh", "-c", f"DB_PASS='a {SECRET}' serve --verbose --token {SECRET}"]},
        {"Healthcheck": {"Test": ["CMD", "wget", f"--header=Authorization: Bearer {SECRET}"]}},
    ],
)
def test_a_secret_is_hidden_wherever_it_stands(settings):
    (entry,) = config.compare({}, {"config": settings})
    assert "***" in entry.after
    assert SECRET not in entry.after


def test_other_values_are_shown():
    settings = {"Env": ["MAX_TOKENS=512", "KEYBOARD=us"], "Cmd": ["serve", "--tokenizer", "bert", "--port=8000"]}
    shown = [entry.after for entry in config.compare({}, {"config": settings})]
    assert shown == ["us", "512", '["serve", "--tokenizer", "bert", "--port=8000"]']
