"""pip's settings on this machine. pip itself says what its pip.conf files and its PIP_ variables come to."""

import ast
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from shutil import which

from buildkit.errors import BadInput
from buildkit.util import logins, processes

# pip reads the pip.conf of the environment that it is installed in, so ours is told that it is in the user's.
_AS_IF_INSTALLED_IN = "import runpy, sys; sys.prefix = sys.argv.pop(1); runpy.run_module('pip', run_name='__main__')"
_SECTIONS = ("global", "install", ":env:")
"""Those that `pip install` reads. A later one wins."""
_STEERING = ("PIP_", "XDG_CONFIG_", "HOME")
_NOT_FOLLOWED = (
    *("no-index", "no-binary", "no-deps", "pre", "all-releases", "only-final", "uploaded-prior-to"),
    *("requirement", "editable", "build-constraint", "config-settings"),
)
"""These choose packages or their files. pip's other settings are followed, or are about its own installing."""
_OFF = ("", "0", "n", "no", "f", "false", "off", ":none:")


@dataclass(frozen=True)
class PipConfig:
    """What `pip install` would use."""

    values: Mapping[str, str] = field(default_factory=dict, repr=False)

    def listed(self, key: str) -> list[str]:
        return self.values.get(key, "").split()

    def is_on(self, key: str) -> bool:
        return self.values.get(key, "").strip().lower() not in _OFF

    @property
    def indexes(self) -> list[str]:
        """The URL of its main index if that is set, and then those of its extra ones."""
        return [*self.listed("index-url"), *self.listed("extra-index-url")]

    def with_login(self, url: str, name: str = "") -> str:
        """Return the URL with its login, for which the keyring is asked if these settings say so."""
        return logins.with_login(url, name, keyring=self.values.get("keyring-provider") == "subprocess")

    def require_followed(self) -> None:
        """Refuse a setting that would make pip install something else than we do."""
        for key in filter(self.is_on, _NOT_FOLLOWED):
            why = " Ray and the tools of a build come from an index." if key == "no-index" else ""
            raise BadInput(f"pip's setting '{key}' cannot be followed.{why}", how_to_remove(key))


def how_to_remove(key: str) -> str:
    """Return the remedy for one of pip's settings that is in the way."""
    return (
        f"Unset PIP_{key.upper().replace('-', '_')}, or remove it from the file that `pip config debug` shows. "
        f"With PIP_CONFIG_FILE={os.devnull}, no such file is read."
    )


def _environment_of(folder: Path) -> str:
    """The first Python environment that has a pip.conf: the active one, the folder's, or that of the pip on PATH."""
    on_path = Path(which("pip") or sys.executable).parent.parent
    active = (os.environ.get(name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX"))
    places: list[str | Path] = [*filter(None, active), folder / ".venv", folder / "venv", on_path]
    return str(next((place for place in places if os.path.isfile(Path(place, "pip.conf"))), sys.prefix))


@cache
def _ask(prefix: str, variables: tuple[tuple[str, str], ...]) -> PipConfig:
    """`variables` are those that decide the answer, so that it is kept only for as long as they stay."""
    command = [sys.executable, "-P", "-c", _AS_IF_INSTALLED_IN, prefix, "config", "list"]
    # These would change what `pip config` itself prints or reads.
    plain = {"PIP_QUIET": "0", "PIP_USER": "0", "PIP_GLOBAL": "0", "PIP_SITE": "0", "PIP_PYTHON": ""}
    done = processes.run(command, env=os.environ | plain, timeout=120)
    if done.code != 0:
        said = (done.stderr.strip() or done.stdout.strip())[-600:]
        raise BadInput(f"pip cannot read its settings.\n{said}", "Correct the file or the PIP_ variable that it names.")
    lines = [line.partition("=") for line in done.stdout.splitlines()]
    values = {}
    for section in _SECTIONS:
        for name, _, quoted in lines:
            if name.startswith(f"{section}.") and (value := ast.literal_eval(quoted)):
                values[name.removeprefix(f"{section}.")] = value
    for word in " ".join(line[2].strip("'\"").replace("\\n", " ") for line in lines).split():
        logins.remember_in(word)
    return PipConfig(values)


def read(folder: Path) -> PipConfig:
    """Return the settings that pip would have for the project in a folder."""
    if (named := os.environ.get("PIP_CONFIG_FILE")) and not os.path.exists(named):
        raise BadInput(f"PIP_CONFIG_FILE names {named}, which does not exist.", "Correct or unset it.")
    variables = tuple(sorted(each for each in os.environ.items() if each[0].startswith(_STEERING)))
    return _ask(_environment_of(folder), variables)
