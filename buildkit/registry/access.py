"""Reading a repository that may not exist yet.

Docker Hub and Quay answer 401 to a pull token for such a repository, just as they do to a stranger. A push token
gets a plain 404, so it is asked for when a push is to follow.
"""

from typing import Any, Literal

import requests

from buildkit.registry.transport import LoginRefused, RegistryError, Transport

Intent = Literal["read", "dry run", "push"]
"""What is to follow the reading. A dry run must create nothing."""


def is_refusal(error: RegistryError) -> bool:
    """Whether this repository is refused, and not the login itself."""
    return error.status in (401, 403) and not isinstance(error, LoginRefused)


class Access:
    """The scopes of one repository, and which of them its reads use."""

    def __init__(self, transport: Transport, path: str) -> None:
        self.transport = transport
        self.push = f"repository:{path}:pull,push"
        self.intent: Intent = "read"
        self._reading = f"repository:{path}:pull"

    def must_not_ask(self, error: RegistryError) -> bool:
        """Whether the login is good, and only a push token, which would create the repository, could tell more."""
        transport = self.transport
        return self.intent == "dry run" and is_refusal(error) and transport.has_login and transport.creates_on_token

    def read(self, method: str, url: str, **options: Any) -> requests.Response:
        """A request that changes nothing."""
        scope = self._reading
        try:
            return self.transport.request(method, url, scope, **options)
        except RegistryError as error:
            if self.intent == "read" or scope == self.push or not is_refusal(error) or self.must_not_ask(error):
                raise
        self._reading = self.push
        return self.transport.request(method, url, self.push, **options)
