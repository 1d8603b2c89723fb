"""How a CI job logs in to the matrix's registry."""

import re
from dataclasses import dataclass
from typing import Literal

from buildkit.registry.reference import Reference, is_loopback

Kind = Literal["local", "ghcr", "gitlab", "ecr", "gar", "password"]

_ECR = re.compile(r"\d{12}\.dkr[.-]ecr(?:-fips)?\.(?P<region>[a-z0-9-]+)\.(?:amazonaws\.com|on\.aws)")
_GOOGLE = re.compile(r"[a-z0-9-]+-docker\.pkg\.dev|(?:[a-z]+\.)?gcr\.io")
_ACCOUNT_VARIABLES = {
    ("ecr", True): "AWS_ROLE_ARN",
    ("ecr", False): "AWS_READ_ROLE_ARN",
    ("gar", True): "GCP_SERVICE_ACCOUNT",
    ("gar", False): "GCP_READ_SERVICE_ACCOUNT",
}


@dataclass(frozen=True)
class Registry:
    """A registry's host and its kind of login. CI cannot reach a `local` one, and uses the CI service's own instead."""

    host: str
    kind: Kind
    region: str = ""

    def account_variable(self, push: bool) -> str:
        """Name the CI variable that holds the account for an OIDC login. Other logins have none."""
        return _ACCOUNT_VARIABLES.get((self.kind, push), "")


def of(repository: str, ci: str, remote_host: str) -> Registry:
    """Tell the kind of registry from a repository's name. `remote_host` is the host of the project's git remote."""
    host = Reference.parse(repository).host
    if is_loopback(host):
        return Registry(host, "local")
    if found := _ECR.fullmatch(host):
        return Registry(host, "ecr", found["region"])
    if _GOOGLE.fullmatch(host):
        return Registry(host, "gar")
    if ci == "github" and host == "ghcr.io":
        return Registry(host, "ghcr")
    if ci == "gitlab" and host.partition(":")[0] in ("registry.gitlab.com", f"registry.{remote_host}", remote_host):
        return Registry(host, "gitlab")
    return Registry(host, "password")
