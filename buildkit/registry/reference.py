"""Image references, by the grammar that Docker and the distribution spec use."""

import ipaddress
import re
from dataclasses import dataclass

HUB = "docker.io"
TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
PATH = re.compile(rf"{_PART}(?:/{_PART})*")
_HOST = re.compile(r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9a-fA-F:]+\])(?::\d{1,5})?", re.ASCII)


@dataclass(frozen=True)
class Reference:
    """host/path[:tag][@digest]"""

    host: str
    path: str
    tag: str | None = None
    digest: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Reference":
        name, at, digest = text.partition("@")
        tag = None
        if ":" in name.rpartition("/")[2]:
            name, _, tag = name.rpartition(":")
        host, slash, path = name.partition("/")
        if not slash or not (set(host) & {".", ":"} or host == "localhost"):
            host, path = HUB, name
        if host in ("index.docker.io", "registry-1.docker.io"):
            host = HUB
        if host == HUB and "/" not in path:
            path = f"library/{path}"
        if not (
            len(name) <= 255
            and _HOST.fullmatch(host)
            and PATH.fullmatch(path)
            and (tag is None or TAG.fullmatch(tag))
            and (not at or DIGEST.fullmatch(digest))
        ):
            raise ValueError(
                f"{text!r} is not an image reference. Write [host[:port]/]name[:tag], the name in lower case."
            )
        return cls(host, path, tag, digest or None)

    @property
    def repository(self) -> str:
        return f"{self.host}/{self.path}"

    @property
    def selector(self) -> str:
        """What to ask the registry for."""
        return self.digest or self.tag or "latest"

    def __str__(self) -> str:
        tag = f":{self.tag}" if self.tag else ""
        return self.repository + tag + (f"@{self.digest}" if self.digest else "")


def is_loopback(host: str) -> bool:
    """Whether a host, with or without its port, is this machine."""
    name = re.sub(r":\d+$", "", host).strip("[]")
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"
