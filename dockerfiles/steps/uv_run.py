#!/opt/ray/bin/python -I
"""`uv run` in an app's image. This file is the program `uv` there, before the real one on PATH.

uv would make a new environment for the driver and for every worker, although the image holds the project's packages.
So a project with the image's lock runs in the image's environment. Any other gets its own from uv, and is told why.
Inside an image this must work with Python 3.9, and with no other file of ours.
"""

from __future__ import annotations

import hashlib
import json
import os
import platform
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FOLDER = "/opt/ray/uv-run"
RECORD = "project.json"
_VALUED_BEFORE_RUN = (
    *("--directory", "--project", "--cache-dir", "--color", "--config-file", "--tls-ca-store", "--python-fetch"),
    *("--allow-insecure-host", "--trusted-host", "--python-preference", "--preview-features", "--preview-feature"),
)
"""The options that uv takes before any subcommand, and whose value may be the next word."""
_WORD = r"""(?:"[^"]*"|'[^']*'|[^\s"'])+"""
_OPTION = rf"(?:{'|'.join(_VALUED_BEFORE_RUN)})\s+(?!-){_WORD}|-{_WORD}"
_USE = re.compile(rf"""(?:^|[\s;&|("'])uv(?:\s+(?:{_OPTION}))*\s+run(?![\w-])""")
_INLINE_DEPENDENCIES = re.compile(rb"^# /// script\s*$", re.M)
_FLAGS = (
    *("--frozen", "--locked", "--no-sync", "--offline", "--isolated", "--exact", "--active", "--no-editable"),
    *("--no-dev", "--no-default-groups", "--compile-bytecode", "--no-managed-python", "--no-python-downloads"),
    *("--no-cache", "-n", "--quiet", "-q", "--verbose", "-v", "--no-progress", "--system-certs", "--native-tls"),
    *("--all-extras", "--no-project", "--no-config", "--no-env-file", "--module", "-m", "--script", "-s"),
)
_VALUED = (
    *("--directory", "--project", "--package", "--extra", "--group", "--python", "--env-file"),
    *("--no-extra", "--no-group", "--cache-dir", "--link-mode", "--color"),
)
_DECIDING_KEYS = ("name", "requires-python", "dependencies", "optional-dependencies", "scripts", "entry-points")


class OwnEnvironment(Exception):
    """The image's environment cannot serve this call. The text says why."""


@dataclass
class Call:
    """The words after `uv run`."""

    options: dict[str, list[str]] = field(default_factory=dict)
    command: list[str] = field(default_factory=list)

    def last(self, name: str, default: str = "") -> str:
        return self.options.get(name, [default])[-1]


def is_used_by(command: str) -> bool:
    """Whether a shell's command line calls `uv run`."""
    return bool(_USE.search(command))


def words_of_run(arguments: Sequence[str]) -> list[str] | None:
    """Return uv's arguments without `run`, before which options may stand too. None means another subcommand."""
    index = 0
    while index < len(arguments) and arguments[index].startswith("-"):
        index += 2 if arguments[index] in _VALUED_BEFORE_RUN else 1
    return [*arguments[:index], *arguments[index + 1 :]] if list(arguments[index : index + 1]) == ["run"] else None


def parse(words: Sequence[str]) -> Call:
    """Refuse every option that is not known to leave the packages as they are locked."""
    call, rest = Call(), list(words)
    while rest and rest[0].startswith("-") and rest[0] != "-":
        name, equals, value = rest.pop(0).partition("=")
        name = "--python" if name == "-p" else name
        if name == "--":
            break
        if name in _VALUED and (equals or rest):
            call.options.setdefault(name, []).append(value if equals else rest.pop(0))
        elif name in _FLAGS or re.fullmatch("-[nqv]+", name):
            call.options[name] = []
        else:
            raise OwnEnvironment(f"the option {name} may ask for other packages")
    if rest and "://" in rest[0]:
        raise OwnEnvironment("the script is downloaded")
    if call.options.keys() & {"--module", "-m"}:
        rest = ["python", "-m", *rest]
    elif call.options.keys() & {"--script", "-s"} or (rest and rest[0].endswith(".py")):
        rest = ["python", *rest]
        call.options["--script"] = []
    call.command = rest
    return call


def fingerprint(file: Path) -> str:
    """Hash a uv.lock, or what a pyproject.toml says of its packages. It is empty if there is no such file."""
    if not file.is_file():
        return ""
    text = file.read_text("utf-8-sig")
    if file.name == "pyproject.toml":
        document = _toml(text)
        project, uv = document.get("project", {}), document.get("tool", {}).get("uv")
        stated = [*map(project.get, _DECIDING_KEYS), document.get("dependency-groups"), uv]
        text = json.dumps(stated, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()


def _toml(text: str) -> Any:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        from pip._vendor import tomli as tomllib
    return tomllib.loads(text)


def _nearest(folder: Path, name: str) -> Path | None:
    return next((each for each in (folder, *folder.parents) if (each / name).is_file()), None)


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def require_installed(call: Call, record: Mapping[str, Any]) -> None:
    """Refuse a call that selects another part of the project than the image has."""
    extras = record["all_extras"] if "--all-extras" in call.options else call.options.get("--extra", [])
    for kind, asked in (("extra", extras), ("group", call.options.get("--group", []))):
        for name in (_normal(name) for listed in asked for name in listed.split(",")):
            if name not in record[f"{kind}s"]:
                raise OwnEnvironment(f"the {kind} {name} is not among the image's 'project_{kind}s'")
    if _normal(call.last("--package", record["name"])) != record["name"]:
        raise OwnEnvironment(f"the image holds {record['name']}, and not {call.last('--package')}")


def _require_python(python: str) -> None:
    is_version = f"{platform.python_version()}.".startswith(f"{python.removeprefix('python')}.")
    if python and not is_version and os.path.realpath(python) != os.path.realpath(sys.executable):
        raise OwnEnvironment(f"the image has Python {platform.python_version()}, and not {python}")


def _code_folders(name: str, project: Path) -> Iterator[Path]:
    """Where a submitted project has the modules of which the image holds an installed copy."""
    from importlib import metadata

    try:
        installed = metadata.files(name) or []
    except metadata.PackageNotFoundError:
        return
    if any(file.suffix == ".so" for file in installed):
        raise OwnEnvironment(f"{name} has compiled code, which may have changed")
    for top in sorted({file.parts[0] for file in installed if file.suffix == ".py"} - {".."}):
        folder = next((each for each in (project / "src", project) if (each / top).exists()), None)
        if folder is None:
            raise OwnEnvironment(f"{top} is neither in {project} nor in its src, so the image's own would run")
        yield folder


def _submitted(call: Call, record: Mapping[str, Any], found: Path) -> list[Path]:
    """Return the app's folder, and then the other folders of its code."""
    root = _nearest(found, "uv.lock") or found
    if record["is_dynamic"]:
        raise OwnEnvironment("the dependencies of the image's project are dynamic, so they cannot be compared")
    for name, expected in record["files"].items():
        if fingerprint(root / name) != expected:
            raise OwnEnvironment(f"{root / name} is not the one that the image was built from")
    app = (root / record["projects"][record["name"]]).resolve()
    if found != app and "--package" not in call.options:
        raise OwnEnvironment(f"the image holds {record['name']}, and not the project in {found}")
    others = (each for name, place in record["projects"].items() for each in _code_folders(name, root / place))
    return list(dict.fromkeys([app, *(each.resolve() for each in others)]))


def code_of(call: Call, record: Mapping[str, Any], environment: Mapping[str, str], here: Path) -> list[Path] | None:
    """Return the folders of a submitted project's code, or none for the image's own. Raises OwnEnvironment.

    None means that no project is in play, so that uv installs none.
    """
    found = _nearest((here / call.last("--project", environment.get("UV_PROJECT", ""))).resolve(), "pyproject.toml")
    workdir = Path(record["workdir"]).resolve()
    if "--no-project" in call.options and "--project" not in call.options:
        return None
    if not (found or here.is_relative_to(workdir) or "--project" in call.options):
        return None
    script = here.joinpath(*call.command[1:2])
    if "--script" in call.options and script.is_file() and _INLINE_DEPENDENCIES.search(script.read_bytes()):
        raise OwnEnvironment(f"{script} lists dependencies of its own")
    require_installed(call, record)
    _require_python(call.last("--python", environment.get("UV_PYTHON", "")))
    if found not in (None, workdir):
        return _submitted(call, record, found)
    if not found and "--project" in call.options:
        raise OwnEnvironment(f"there is no project in {here / call.last('--project')}")
    own = {"pyproject.toml": Path(record["projects"][record["name"]], "pyproject.toml"), "uv.lock": Path("uv.lock")}
    for name, recorded in own.items():  # a volume may lie over the working folder
        if fingerprint(workdir / name) not in ("", record["files"].get(recorded.as_posix())):
            raise OwnEnvironment(f"{workdir / name} is not the one that the image was built from")
    return []


def recorded() -> Any:
    """What the build has written beside this file."""
    return json.loads(Path(__file__).with_name(RECORD).read_text("utf-8"))


def _in_the_image(call: Call, environment: dict[str, str]) -> list[str] | None:
    """Return the command line that makes uv run the command and no more, and prepare the process for it."""
    here = Path(call.last("--directory", environment.get("UV_WORKING_DIR", ""))).resolve()
    code = code_of(call, recorded(), environment, here) if call.command and here.is_dir() else None
    if code is None:
        return None
    os.chdir(here)
    for name in ("UV_WORKING_DIR", "UV_PROJECT", "UV_FROZEN", "UV_LOCKED", "UV_NO_SYNC", "UV_ISOLATED"):
        environment.pop(name, None)
    options = ["run", "--no-project", "--no-config", "--no-cache", "--python", sys.executable]
    options += [word for file in call.options.get("--env-file", ()) for word in ("--env-file", file)]
    options += ["--no-env-file"] if "--no-env-file" in call.options else []
    if not code:
        # Ray knows `uv run` by that name, and would then upload the working folder, which every node has.
        return ["uv-in-the-image", *options, *call.command]
    # Ray starts each worker with these very words, so the worker's node makes the same comparison.
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [*map(str, code), environment.get("PYTHONPATH")]))
    return [os.path.abspath(__file__), *options, "--project", os.path.relpath(code[0]), *call.command]


def main() -> None:
    """Become the real uv, with these words or with those that keep it in the image's environment."""
    words, environment, call = sys.argv[1:], dict(os.environ), Call()
    command = None
    try:
        if (of_run := words_of_run(words)) is not None:
            call = parse(of_run)
            command = _in_the_image(call, environment)
    except (OwnEnvironment, ValueError) as reason:  # the latter is for a file that cannot be read as TOML
        if {"--no-project", "--project"} <= call.options.keys():
            sys.exit(f"This worker's image cannot run the driver's project: {reason}. Give all nodes one image.")
        said = f"This is not run in the image's environment, because {reason}. uv will make another, with the network."
        print(said, file=sys.stderr, flush=True)
    for name in ("UV_PROJECT_ENVIRONMENT", "VIRTUAL_ENV"):  # uv would make that environment match the project's lock
        if name in environment and os.path.realpath(environment[name]) == os.path.realpath(sys.prefix):
            del environment[name]
    os.execve(Path(sys.executable).with_name("uv"), command or ["uv", *words], environment)


if __name__ == "__main__":
    main()
