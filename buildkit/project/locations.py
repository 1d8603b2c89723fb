"""Requirements that say where their package is: a git repository, a URL, a file or a folder."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from buildkit.util import files, logins, redact

_FORM = re.compile(
    r"(?:(?P<name>[\w.-]+)\s*(?P<extras>\[[^\]]*\])?\s*@\s*)?(?P<place>.+?)(?P<late_extras>\[[\w, .-]*\])?"
    r"\s*(?:(?:\s;|;\s)\s*(?P<marker>.+))?"
)


def is_location(text: str) -> bool:
    """Whether a requirement says where its package is: `name @ URL`, a URL, or a path."""
    return bool(re.match(r"[\w.-]+\s*(\[[^\]]*\])?\s*@|[\w+]+://|[./]|[^\s;<>=]+(/|\.whl\b|\.tar\.gz\b)", text))


def requirement(text: str) -> str:
    """Return a requirement in its normal spelling, or a URL or path as it was typed. Raises ValueError."""
    if is_location(text):
        return text
    try:
        return str(Requirement(text))
    except InvalidRequirement:
        raise ValueError(f"{text!r} is not a requirement. Write one an entry, like 'pandas>=2.2'.") from None


def usable(url: str) -> str:
    """A URL as a client needs it: with ${VARIABLES} filled in, as pip does, and its login escaped and kept secret."""
    filled = redact.with_escaped_login(re.sub(r"\$\{(\w+)\}", lambda name: os.environ.get(name[1], name[0]), url))
    logins.remember_in(filled)
    return filled


def split_git(url: str) -> tuple[str, str, str]:
    """The repository, the ref and the subfolder of a git+ URL."""
    parts = urlsplit(url.removeprefix("git+"))
    path, _, ref = parts.path.partition("@")
    subfolder = parse_qs(parts.fragment).get("subdirectory", [""])[0]
    return f"{parts.scheme}://{parts.netloc}{path}", unquote(ref), subfolder


def file_name(url: str) -> str:
    """Return the last part of a URL's path."""
    return unquote(urlsplit(url).path.rpartition("/")[2])


def key(url: str) -> str:
    """What a lock holds instead of a URL. It is the same with any login."""
    plain = unquote(redact.without_login(url).partition("#")[0])
    return files.hash_value(plain.rstrip("/").removesuffix(".git"))[:16]


@dataclass(frozen=True)
class Location:
    """One such requirement. It has a `url` or a `path`."""

    name: str = ""
    """Empty where the package itself must tell."""
    extras: str = ""
    marker: str = ""
    url: str = field(default="", repr=False)
    path: Path | None = None

    @classmethod
    def parse(cls, text: str, folder: Path) -> "Location":
        """A path is relative to `folder`. Raises ValueError."""
        form = _FORM.fullmatch(text)
        assert form
        place, extras = form["place"], form["extras"] or form["late_extras"] or ""
        egg = re.search(r"[#&]egg=([\w.-]+)", place)
        name = canonicalize_name(form["name"] or (egg[1] if egg else ""))
        try:
            marker = str(Marker(form["marker"])) if form["marker"] else ""
        except InvalidMarker:
            raise ValueError(
                f"{form['marker']!r} is not a marker. Write it like platform_machine == 'x86_64'."
            ) from None
        if re.match(r"(git\+(https?|ssh|file)|https?)://", place):
            return cls(name, extras, marker, usable(place))
        if "://" in place and not place.startswith("file://"):
            raise ValueError(f"{place} cannot be locked. Give a git+https, git+ssh or https URL, or a path.")
        if place.startswith("file:"):
            place = unquote(urlsplit(place).path)
        path = Path(os.path.normpath(folder / place))
        if not path.exists():
            raise ValueError(f"{path} does not exist. Correct the path.")
        return cls(name, extras, marker, path=path)

    @property
    def is_git(self) -> bool:
        return self.url.startswith("git+")

    @property
    def download(self) -> str:
        """The URL that the lock has the `key` of."""
        return split_git(self.url)[0] if self.is_git else self.url

    def at(self, commit: str) -> str:
        """The git URL, with this commit for its ref."""
        repository, _, subfolder = split_git(self.url)
        return f"git+{repository}@{commit}" + (f"#subdirectory={subfolder}" if subfolder else "")

    def line(self, place: str = "") -> str:
        """For uv."""
        place = place or self.url or Path(self.path or "").as_uri()
        head = f"{self.name}{self.extras} @ {place}" if self.name else f"{place}{self.extras}"
        return f"{head} ; {self.marker}" if self.marker else head

    def stored(self, root: Path) -> str:
        """For a lock's inputs: no URL, and no path of this machine."""
        if self.path is None:
            return self.line(f"url:{files.hash_value(redact.without_login(self.url))[:16]}")
        content = f"#sha256={files.hash_file(self.path)}" if self.path.is_file() else ""
        return self.line(f"path:{os.path.relpath(self.path, root)}{content}")
