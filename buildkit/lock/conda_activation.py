"""What conda does to an environment beyond installing files: activation, and link scripts.

KubeRay replaces an image's entrypoint, so the variables must be the image's own, and a Dockerfile must state them.
So `lock` runs the packages' scripts in a temporary tree whose other files are placeholders. The smoke test runs them
again in the image, and compares.
"""

import json
import os
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from buildkit.errors import BadInput, first_few
from buildkit.lock import files
from buildkit.lock.files import AnyLock
from buildkit.matrix.plan.images import Image
from buildkit.util import processes, redact

if TYPE_CHECKING:
    from buildkit.lock.conda_contents import PackageContents

PREFIX, HOME = "/opt/ray", "/home/ray"
SCRIPTS, SETTINGS = "etc/conda/activate.d", "etc/conda/env_vars.d"
SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
"""Activation adds to these, and the base's own entries stay."""
EARLIER = "\0"
"""In a value, this stands for what the variable was before."""
_REFERENCE = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)(?::?-)?\})?")
_SYSTEM_PATH = ["/usr/bin", "/bin"]
_END = "activated"
_ACTIVATE = f"""
for script in "$CONDA_PREFIX"/{SCRIPTS}/*.sh; do [ ! -f "$script" ] || . "$script" >&2; done
for name in $(compgen -e); do printf '%s=%s\\0' "$name" "${{!name}}"; done
printf {_END}
"""
# The shell's own, those that every image sets, and what only serves to deactivate.
_NOT_TAKEN = re.compile(r"_|(OLD)?PWD|SHLVL|HOME|CONDA_PREFIX|_CONDA_\w+|\w*CONDA\w*_BACKUP\w*|xml_catalog_files_\w+")
_LEAVE_OUT = "Remove the conda package that brings that file, or ask for another version of it."
_UNKNOWN = "placeholder-of-ray-buildkit"
# Scripts call these programs for their own work, so the machine's stand in for them.
_UTILITIES = ("bash", "coreutils", "diffutils", "findutils", "gawk", "grep", "sed", "which")


def command(prefix: str, home: str, settings: Iterable[str]) -> list[str]:
    """The command that activates an environment and prints its variables. `settings` are the texts of env_vars.d."""
    preset = {name: value for text in settings for name, value in json.loads(text).items()}
    start = {**preset, "PATH": ":".join([f"{prefix}/bin", *_SYSTEM_PATH]), "HOME": home, "CONDA_PREFIX": prefix}
    return ["env", "-i", *(f"{name}={value}" for name, value in start.items()), "bash", "-c", _ACTIVATE]


def variables_in(output: str) -> dict[str, str] | None:
    """What that command has printed. None if a script has ended the shell."""
    *lines, end = output.split("\0")
    found = dict(line.partition("=")[::2] for line in lines)
    return {name: value for name, value in found.items() if not _NOT_TAKEN.fullmatch(name)} if end == _END else None


def added_to(name: str, value: str) -> tuple[list[str], list[str]]:
    """The folders that activation has put before and after those that a search path had."""
    own = [f"{PREFIX}/bin", *_SYSTEM_PATH] if name == "PATH" else []
    folders = list(dict.fromkeys(filter(None, value.split(":"))))
    middle = next((index for index, folder in enumerate(folders) if folder in own[1:]), len(folders))
    before, after = ([each for each in part if each not in own] for part in (folders[:middle], folders[middle:]))
    return before, after


def _lay_out(prefix: Path, packages: Mapping[str, "PackageContents"]) -> None:
    """A placeholder gives the same word whether it is read or run, so a variable that depends on it shows that."""
    placeholder = prefix.with_name("placeholder")
    placeholder.write_text(f"#!/bin/sh\necho {_UNKNOWN}\n")
    placeholder.chmod(0o755)
    texts = {path: text for each in packages.values() for path, text in each.activation(prefix).items()}
    listed = (path for name, each in packages.items() if name not in _UTILITIES for path in each.paths)
    paths = {path for path in listed if not path.startswith("/") and ".." not in path.split("/")}
    for folder in {PurePosixPath(path).parent for path in (*paths, *texts)}:
        (prefix / folder).mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        (prefix / path).write_text(text, "utf-8")
    for path in paths:
        if not os.path.lexists(prefix / path):
            (prefix / path).symlink_to(placeholder)


def _stored(name: str, value: str) -> str | None:
    if _UNKNOWN in value:
        return None
    value = value.replace("$", "$$")
    if name not in SEARCH_PATHS:
        return value
    before, after = added_to(name, value)
    return ":".join([*before, f"${name}", *after])


def of_packages(target: str, packages: Mapping[str, "PackageContents"]) -> dict[str, str | None]:
    """Return what these packages set. `$$` is a dollar sign, and a search path names its earlier value.

    A variable is None if its value comes from a file or a program of the environment.
    """
    if not (sources := sorted(path for each in packages.values() for path in each.activation(Path(PREFIX)))):
        return {}
    with tempfile.TemporaryDirectory() as scratch:
        prefix, home = Path(scratch).resolve() / "prefix", Path(scratch).resolve() / "home"
        home.mkdir()
        _lay_out(prefix, packages)
        settings = [(prefix / path).read_text("utf-8") for path in sources if path.startswith(SETTINGS)]
        try:
            activate = command(str(prefix), str(home), settings)
        except (ValueError, AttributeError):
            raise BadInput(f"{target}: a file in {SETTINGS} is not a table of variables in JSON.", _LEAVE_OUT) from None
        done = processes.run(activate, cwd=home, timeout=300)
    found = variables_in(done.stdout.replace(str(prefix), PREFIX).replace(str(home), HOME))
    if found is None:
        raise BadInput(
            f"{target}: one of these ends the shell that activates it: {', '.join(sources)}.\n{done.stderr[-600:]}",
            _LEAVE_OUT,
        )
    stored = {name: _stored(name, value) for name, value in found.items()}
    return {name: value for name, value in stored.items() if value != f"${name}"}


def _require_link_scripts_run(image: Image, lock: AnyLock) -> None:
    """Such a script is code for the target platform, which a build runs only where the matrix names it."""
    commands = "\n".join(step.command for step in image.contents.run)
    scripts = {each.name: f"{PREFIX}/{each.link_script}" for each in lock.conda_packages() if each.link_script}
    if left := {name: script for name, script in scripts.items() if script not in commands}:
        steps = (
            f"\n  - {{name: link-{canonicalize_name(name[:40]).strip('-')}, "
            f'command: "PREFIX={PREFIX} PKG_NAME={name} bash {script}"}}'
            for name, script in left.items()
        )
        raise BadInput(
            f"{image.id}: these conda packages are not whole until their link script has run: {', '.join(left)}.",
            f"To run it on the target platform, add this to the matrix:\nrun:{''.join(steps)}",
        )


def common(each: Sequence[Mapping[str, str | None]]) -> dict[str, str | None]:
    """Join the variables of the architectures. A Dockerfile has one value for all, so one that differs is None."""
    names = dict.fromkeys(name for own in each for name in own)
    return {name: each[0].get(name) if len({own.get(name) for own in each}) == 1 else None for name in names}


def _of_project(image: Image) -> dict[str, str | None]:
    environment = image.conda_environment
    return common([environment.variables.get(arch, {}) for arch in image.architectures]) if environment else {}


def _expanded(name: str, value: str, known: Mapping[str, str | None]) -> str | None:
    """None if it names a variable of the machine, or is more than text and variables."""

    def replacement(found: re.Match[str]) -> str:
        other = found[2] or found[3]
        text = found[1] or (known.get(name, EARLIER) if other == name else known.get(other))
        if text is None or (other != name and EARLIER in text):
            raise LookupError
        return text

    try:
        text = _REFERENCE.sub(replacement, value)
    except LookupError:
        return None
    return text if text.count(EARLIER) < 2 and not re.search(r"[\n\r]", text) else None


def variables(image: Image, lock: AnyLock) -> dict[str, str]:
    """Those of the packages, and then the project's. One that the matrix's `env` sets is left to that."""
    if files.CONDA_PACKAGES not in lock.lists:
        return {}
    contents = image.contents
    given = {"HOME": HOME, "PIXI_PROJECT_ROOT": contents.workdir or HOME, **contents.env}
    found: dict[str, str | None] = {"CONDA_PREFIX": PREFIX}
    for name, value in (*lock.resolved.get("activation", {}).items(), *_of_project(image).items()):
        is_usable = value is not None and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
        found[name] = _expanded(name, str(value), {**found, **given}) if is_usable else None
    if unknown := [name for name, value in found.items() if value is None and name not in contents.env]:
        raise BadInput(
            f"{image.id}: activating its conda environment sets {first_few(unknown, 12)}, and no one value can be "
            "told. It differs between the architectures, has several lines, or comes from the machine or a program.",
            "Give each its value under 'env' in the matrix. For a value that depends on the architecture, write one "
            "app for each.",
        )
    return {name: value for name, value in found.items() if value is not None and name not in contents.env}


def _refuse_secrets(image: Image) -> None:
    """A project's file is often written for a developer's own machine, where nobody else reads its variables."""
    own = {name: value for name, value in _of_project(image).items() if value and name not in image.contents.env}
    found = [name for name, value in own.items() if redact.is_secret_name(name) or redact.redact(value) != value]
    if found and image.conda_environment:
        raise BadInput(
            f"{image.id}: {image.conda_environment.path} sets {first_few(found, 12)}. That may be a secret, which "
            "anyone who can pull the image could read.",
            "Take a secret out of that file, and give it to the Pod. If it is none, set it under 'env' in the matrix.",
        )


def require_followed(image: Image, lock: AnyLock) -> None:
    """Refuse an image that would lack something which conda does to an environment, or hold a secret."""
    _refuse_secrets(image)
    _require_link_scripts_run(image, lock)
    variables(image, lock)
