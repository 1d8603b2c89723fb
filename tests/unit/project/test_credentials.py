"""Credential files are known by their names or settings, and a password by its value."""

import pytest

from buildkit.project.credentials import PasswordSearch, kind_of
from buildkit.util import redact


@pytest.mark.parametrize(
    "name",
    [
        *(".aws/credentials", ".aws/sso/cache/1f.json", ".netrc", "_netrc", ".git-credentials", ".pgpass", ".env"),
        *("prod.env", ".env.local", "terraform.tfstate", "terraform.tfstate.backup", "gha-creds-0a1b.json", "a.p12"),
        *(".config/gcloud/application_default_credentials.json", ".azure/msal_token_cache.json", ".vault-token"),
        *(".cache/huggingface/token", ".streamlit/secrets.toml", ".ray/auth_token", ".kaggle/kaggle.json"),
    ],
)
def test_a_credential_file_is_known_at_any_depth(name):
    assert kind_of(name, list)
    assert kind_of(f"/home/ray/app/{name}", list)


@pytest.mark.parametrize(
    "name",
    [
        ".env.example",
        "example.env",
        "prod.sample.env",
        "env.py",
        ".env/a.py",
        "aws/credentials.py",
        "netrc.py",
        "token",
    ],
)
def test_a_similar_name_is_none(name):
    assert kind_of(name, lambda: [b"password = x"]) is None


@pytest.mark.parametrize(
    ("name", "harmless", "login"),
    [
        (".npmrc", "//r.example/:_authToken=${NPM_TOKEN}\nalways-auth=true", "//r.example/:_authToken=abc"),
        (".pypirc", "[corp]\nusername = __token__\npassword =\nrepository = x", "[corp]\npassword = abc"),
        ("pip.conf", "index-url = https://i.example:8443/simple", "index-url = https://ci:abc@i.example/simple"),
        (".docker/config.json", '{"auths": {"r": {}}, "credsStore": "x"}', '{"auths": {"r": {"auth": "YTpi"}}}'),
        (".kube/config", "user:\n  exec: {command: aws}", "user:\n  client-key-data: LS0t"),
        (".envrc", "layout python\nexport API_TOKEN=$(pass api)", "export AWS_SECRET_ACCESS_KEY=abc"),
        ("requirements-dev.txt", "-i https://ci:${PW}@i.example\ntoken==1", "-i https://ci:abc@i.example"),
        ("prod.tfvars", 'region = "eu"', 'db_password = "abc"'),
        (".m2/settings.xml", "<password>${env.P}</password>\n", "<password>abc</password>"),
    ],
)
def test_a_tools_settings_count_only_with_a_login(name, harmless, login):
    assert kind_of(name, lambda: [harmless.encode()]) is None
    assert kind_of(name, lambda: [login.encode()]) == "a login"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("password", "text", "found"),
    [
        ("k7Gq2xWp", "see k7Gq2xWp", True),
        ("k7/Gq@2xW", "https://ci:k7%2FGq%402xW@i.example", True),
        ("k7/Gq@2xW", "https://ci:k7/Gq@2xW@i.example", True),
        ("ci", "https://ci:ci@i.example", True),
        ("ci", "https://ci:other@i.example in the city", False),
        ("postgres", "DB_PASSWORD = 'postgres'", True),
        ("postgres", "import postgres  # postgres://db:5432", False),
        ("password", "password = read_password()", False),
        ("12345678", "seed = 12345678", False),
    ],
)
def test_a_password_is_found_wherever_the_chunks_end(password, text, found, encoding):
    data, search = text.encode(encoding), PasswordSearch([password])
    assert {search.finds_one_in([data[:cut], data[cut:]]) for cut in range(len(data))} == {found}


def test_a_name_that_has_no_password_counts_only_if_it_is_a_token(monkeypatch):
    monkeypatch.setattr(redact, "_passwords", set())
    monkeypatch.setattr(redact, "_secrets", set())
    token = "ghp_" + "a1" * 18
    for user, password in (("oauth2accesstoken", ""), (token, ""), ("ci", "${UNSET}"), ("ci", "pw")):
        redact.remember_login(user, password)
    assert redact.passwords() == {token, "pw"}
