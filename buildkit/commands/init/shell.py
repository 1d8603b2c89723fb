"""What the commands of a Dockerfile's RUN install, as far as they are plain calls of pip and apt."""

import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from buildkit.project.ray_and_python import pin_in
from buildkit.util import redact, settings

_COMPOUND = {"||", "&", "(", ")", "{", "if", "for", "while", "until", "case"}
_CHANGES_WHAT_FOLLOWS = re.compile(r"cd|pushd|export|\w+=.*")
_HOUSEKEEPING = re.compile(
    r"apt(-get)?( -\w+)* (update|upgrade|clean|autoclean|autoremove)( -[\w-]+)*|set( -\w+| pipefail)+|pip3? cache purge"
    r"|rm -\w+( (/var/lib/apt/lists|/var/cache|/tmp|/var/tmp|/root/\.cache|~/\.cache)(/\S*)?)+"
    r"|(uv venv|python[\d.]* -m venv \S+)|(\.|source) \S*venv/bin/activate"
)
"""These leave nothing that an image of ours lacks."""
_PIP = re.compile(r"(python[\d.]* -m pip|pip[\d.]*|uv pip) install")
_PIP_WITHOUT_EFFECT = re.compile(
    r"-[Uqv]+|--(no-cache(-dir)?|upgrade|quiet|user|system|break-system-packages|disable-pip-version-check|no-input"
    r"|(no-)?compile|force-reinstall|require-hashes|(root-user-action|progress-bar|(default-)?timeout|retries)=.*)"
)
_APT = re.compile(r"apt(-get)?( -[\w-]+)* install")
_APT_WITHOUT_EFFECT = re.compile(r"-[yq]+|--(yes|assume-yes|quiet|no-install-(recommends|suggests)|fix-missing)")
_APT_PYTHON = re.compile(r"python(3(\.\d+)?)(-(dev|venv|pip|distutils|setuptools|wheel))?|python-is-python3")
_INSTALLERS = ("pip", "wheel", "uv", "poetry", "pdm", "pipenv", "micropipenv")
_INSTALLS_A_LOCK = re.compile(
    r"(?:micro)?(uv|poetry|pdm|pipenv|pixi) (?:sync|install)"
    r"( --(frozen|locked|deploy|system|prod|no-(dev|root|cache|interaction|ansi|editable|progress|install-project)))*"
)


def commands_in(script: str) -> list[list[str]] | None:
    """Split a script at `&&` and `;`. The result is None if it is more than a row of commands."""
    lexer = shlex.shlex(script, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word in _COMPOUND or "`" in word:
                return None
            if word in ("&&", ";"):
                commands.append([])
            else:
                commands[-1].append(word)
    except ValueError:
        return None
    return [command for command in commands if command]


@dataclass
class Installs:
    """What a Dockerfile has installed so far."""

    source_of: Callable[[str], str | None]
    """Gives the path from the matrix's folder of what has been copied to a path in the image."""
    project: str
    """The project's folder, as `source_of` gives it."""
    lock_command: str
    """That of the project's own lock. It is empty if there is none."""
    pip: dict[str, Requirement] = field(default_factory=dict)
    requirements: list[str] = field(default_factory=list)
    project_extras: list[str] = field(default_factory=list)
    indexes: dict[str, list[str]] = field(default_factory=dict)
    """For each index, without its login, the packages that come from it alone."""
    apt: list[str] = field(default_factory=list)
    python: str = ""

    def add(self, commands: Sequence[list[str]]) -> list[list[str]]:
        """Take what can be carried over, and return the other commands."""
        rest: list[list[str]] = []
        for number, command in enumerate(commands):
            words = list(dropwhile(("sudo", "-E", "DEBIAN_FRONTEND=noninteractive").__contains__, command)) or command
            if _CHANGES_WHAT_FOLLOWS.fullmatch(words[0]):
                return [*rest, *commands[number:]]
            if not self._add(words):
                rest.append(command)
        return rest

    def _add(self, words: list[str]) -> bool:
        if any("$" in word or not word.strip("<>|&") for word in words):
            return False
        text = " ".join([words[0].rpartition("/")[2], *words[1:]])
        if tool := _INSTALLS_A_LOCK.fullmatch(text):
            return self.lock_command.startswith(f"{tool[1]} ")
        if call := _PIP.match(text):
            return self._add_pip(words[len(call[0].split()) :])
        if call := _APT.match(text):
            return self._add_apt(words[len(call[0].split()) :])
        return bool(_HOUSEKEEPING.fullmatch(text))

    def _add_apt(self, words: Sequence[str]) -> bool:
        """The image has a Python of its own, which does not see a module such as that of python3-opencv."""
        names = [word for word in words if not _APT_WITHOUT_EFFECT.fullmatch(word)]
        if not all(re.fullmatch(r"[a-z0-9][a-z0-9+.-]+(=[\w.+:~-]+)?", name, re.ASCII) for name in names):
            return False
        if any(name.startswith("python3-") and not _APT_PYTHON.fullmatch(name) for name in names):
            return False
        for name in names:
            if not (python := _APT_PYTHON.fullmatch(name)):
                self.apt.append(name)
            elif python[2]:
                self.python = python[1]
        return True

    def _add_pip(self, words: Sequence[str]) -> bool:
        """A command is carried over whole, or not at all."""
        named, files, extras, main, further = list[Requirement](), list[str](), list[str](), "", list[str]()
        pending = [part for word in words for part in _option_and_value(word)]
        while pending:
            word = pending.pop(0)
            if word in ("-r", "--requirement") and pending and (source := self.source_of(pending.pop(0))):
                if not source.endswith((".toml", ".py", ".cfg")):
                    files.append(source)
                elif not re.fullmatch(r"pyproject\.toml|setup\.(py|cfg)", posixpath.relpath(source, self.project)):
                    return False  # uv reads these too, and only the project's own are installed anyway
            elif word in ("-i", "--index-url", "--extra-index-url") and pending and _is_index(pending[0]):
                url = redact.without_login(pending.pop(0))
                main, further = (main, [*further, url]) if word == "--extra-index-url" else (url, further)
            elif (own := re.fullmatch(r"([./][^\[]*)(?:\[(.*)\])?", word)) and self.source_of(own[1]) == self.project:
                extras += re.findall(r"[\w.-]+", own[2] or "")
            elif not (word in ("-e", "--editable") or _PIP_WITHOUT_EFFECT.fullmatch(word)):
                if not (requirement := _requirement(word)):
                    return False
                named.append(requirement)
        named = [each for each in named if canonicalize_name(each.name) not in _INSTALLERS]
        if main and not settings.is_public_index(main):
            if files or further or not named:
                return False
            self.indexes.setdefault(main, []).extend(canonicalize_name(each.name) for each in named)
        for url in (url for url in further if not settings.is_public_index(url)):
            self.indexes.setdefault(url, [])
        for each in named:
            if earlier := self.pip.get(canonicalize_name(each.name)):
                each.extras, each.specifier = each.extras | earlier.extras, _after(earlier.specifier, each.specifier)
            self.pip[canonicalize_name(each.name)] = each
        self.requirements += files
        self.project_extras += extras
        return True


def _after(earlier: SpecifierSet, later: SpecifierSet) -> SpecifierSet:
    """pip keeps an installed version that a later command allows, and else replaces it."""
    pin = pin_in(earlier)
    return later if pin_in(later) or (pin and pin not in later) else earlier & later


def _option_and_value(word: str) -> list[str]:
    return word.split("=", 1) if re.match(r"--(requirement|editable|(extra-)?index-url)=", word) else [word]


def _is_index(url: str) -> bool:
    """One that has a token in its path or its query cannot go into the matrix."""
    return bool(re.match("https?://", url)) and not redact.may_hold_secret(redact.without_login(url))


def _requirement(word: str) -> Requirement | None:
    """A file's name is a valid name of a package too. Ray's own wheel belongs under `ray.wheels`."""
    try:
        found = Requirement(word)
    except InvalidRequirement:
        return None
    is_file = found.name.endswith((".whl", ".tar.gz", ".zip"))
    is_unusable = found.url and (canonicalize_name(found.name) == "ray" or redact.may_hold_secret(found.url))
    return None if is_file or is_unusable else found
