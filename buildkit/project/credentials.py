"""Recognise the files in which common tools keep credentials, and find a known password in any file."""

import re
from collections.abc import Callable, Collection, Iterable
from urllib.parse import quote

PRIVATE_KEY = "a private key"
REMEDY = "List it under 'ignore'. If it belongs in the image, name that very file under 'files'."


def _ending_in(*patterns: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^|/)(?:{'|'.join(patterns)})$")


_EXAMPLE = re.compile(r"(?:^|[/._-])(?:example|sample|template|dist)(?:[._-][^/]*)?$")
_VARIABLES = _ending_in(r"[^/]*\.env", r"\.env\.[\w.-]+")
_CREDENTIALS = _ending_in(
    *(r"[._]netrc", r"\.git-credentials", r"\.pgpass", r"\.htpasswd", r"\.vault-token", r"\.dockercfg"),
    *(r"\.aws/credentials", r"\.aws/(?:sso|cli)/cache/[^/]+", r"\.azure/(?:accessTokens|msal_|service_principal)[^/]*"),
    *(r"application_default_credentials\.json", r"gha-creds-\w+\.json", r"gcloud/(?:credentials|access_tokens)\.db"),
    *(r"[^/]*\.tfstate(?:\.[\w.]+)?", r"credentials\.tfrc\.json", r"[^/]*\.(?:p12|pfx|keytab)"),
    *(r"\.?huggingface/(?:token|stored_tokens)", r"kaggle\.json", r"\.streamlit/secrets\.toml", r"\.ray/auth_token"),
    *(r"\.(?:anyscale|cargo|gem)/credentials(?:\.\w+)?", r"uv/credentials/[^/]+", r"pypoetry/auth\.toml"),
)
# These are often harmless, so they count only when they set a login.
_SETTINGS = _ending_in(
    *(r"\.pypirc", r"pip\.(?:conf|ini)", r"\.condarc", r"\.npmrc", r"\.yarnrc(?:\.yml)?", r"\.m2/settings\.xml"),
    *(r"\.docker/config\.json", r"containers/auth\.json", r"\.kube/config", r"[^/]*kubeconfig(?:\.ya?ml)?"),
    *(r"\.aws/config", r"\.s3cfg", r"\.boto", r"rclone\.conf", r"\.dvc/config(?:\.local)?", r"gh/hosts\.yml"),
    *(r"\.my\.cnf", r"\.databrickscfg", r"\.modal\.toml", r"\.envrc", r"\.terraformrc", r"[^/]*\.tfvars(?:\.json)?"),
    *(r"(?:credentials|client_secret[^/]*|token)\.json", r"secrets?\.(?:ya?ml|json|toml)"),
)
_SETS_A_LOGIN = re.compile(
    rb"""(?ix)
    (?: pass(?:word|wd)? | secret | token | (?<![a-z])auth | (?:api|access|secret)[_-]?key | key-data )
    ["']? [ \t]* [=:>] [ \t]* ["']? (?! true\b | false\b | null\b ) [^\s"'${<]
    """
)
_LISTS_PACKAGES = _ending_in(
    *(
        r"[^/]*(?:requirements|constraints)[^/]*\.(?:txt|in)",
        r"requirements/[^/]+",
        r"(?:env[^/]*|[^/]*conda-lock)\.ya?ml",
    ),
    *(r"(?:pyproject|uv|poetry|pdm|pixi)\.toml", r"(?:poetry|pdm|pixi|Pipfile)\.lock", "Pipfile", r"\.gitmodules"),
)
_URL_WITH_A_PASSWORD = re.compile(rb"""://[^\s/:@"']*:[^\s/@"'${<][^\s/@"']*@""")


def kind_of(path: str, content: Callable[[], Iterable[bytes]]) -> str | None:
    """Say what a file holds, if it is one in which a tool keeps credentials. Few files need their content read."""
    if _VARIABLES.search(path) and not _EXAMPLE.search(path):
        return "variables"
    if _CREDENTIALS.search(path):
        return "credentials"
    is_settings = _SETTINGS.search(path)
    if not (is_settings or _LISTS_PACKAGES.search(path)):
        return None
    data = b"".join(content())
    return "a login" if _URL_WITH_A_PASSWORD.search(data) or (is_settings and _SETS_A_LOGIN.search(data)) else None


def _is_distinctive(password: str) -> bool:
    """Whether it is unlikely to be in a file by chance, as a word, a name or a number may be."""
    mixed = bool(re.search(r"\d", password) and re.search(r"[A-Za-z]", password))
    return len(password) >= (8 if mixed else 16)


class PasswordSearch:
    """Finds a distinctive password anywhere, and any other only in a URL's login or as a quoted setting."""

    def __init__(self, passwords: Collection[str]) -> None:
        self._patterns: dict[bytes, re.Pattern[bytes]] = {}
        for password in passwords:
            for form in {password, quote(password, safe="", errors="surrogateescape")}:
                text = form.encode(errors="surrogateescape")
                literal = re.escape(text)
                as_password = rb"""://[^\s/:]*:%b@|(?i:password|token)["']?\s*[=:]\s*["']%b["']""" % (literal, literal)
                self._patterns[text] = re.compile(literal if _is_distinctive(password) else as_password)
        self._overlap = 1024 + max(map(len, self._patterns), default=0)

    def finds_one_in(self, chunks: Iterable[bytes]) -> bool:
        window = b""
        for chunk in chunks:
            # Without its zero bytes, a file that PowerShell wrote as UTF-16 reads like any other.
            window = window[-self._overlap :] + chunk.replace(b"\0", b"")
            if any(text in window and pattern.search(window) for text, pattern in self._patterns.items()):
                return True
        return False
