"""What `init` can carry over from an environment.yml or a pixi manifest: Python, and the pip part with its indexes."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from buildkit.errors import BadInput
from buildkit.util import settings, tomlfile, yamlfile
from buildkit.util.redact import without_login
from buildkit.util.tomlfile import dig, tables, texts

_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url")
_HARMLESS_OPTIONS = ("--trusted-host", "--prefer-binary", "--no-cache-dir", "--require-hashes", "--no-build-isolation")


@dataclass
class CondaEnvironment:
    """One such file, in the terms of the matrix."""

    path: Path
    python: str = ""
    """As pip writes bounds."""
    pip: list[str] = field(default_factory=list)
    requirements: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    indexes: list[str] = field(default_factory=list, repr=False)
    """The URLs of its Python indexes, other than the public one."""

    def add_option(self, option: str, value: str) -> None:
        """Carry over one of pip's options. Without it, the public package of a private name could be locked."""
        if option in _INDEX_OPTIONS and re.match(r"https?://", value) and "$" not in without_login(value):
            self.indexes += [] if settings.is_public_index(value) else [value]
        elif option in _HARMLESS_OPTIONS:
            self.left_out.append(f"pip's option {option}")
        else:
            raise BadInput(
                f"{self.path}: the option {option} cannot be carried over to the matrix.",
                "Move it into a requirements file, and write `-r FILE` in its place. Or remove it.",
            )

    def add_conda(self, name: str, bounds: str) -> None:
        """Ray's conda packages are its extras on the Python index, so they are carried over too."""
        version = re.fullmatch(r"=*\s*(\d[\d.]*?)(?:\.?\*)?(?:[= ]\S+)?", bounds.strip())
        bounds = f"=={version[1]}.*" if version else bounds.strip(" *")
        if name == "python":
            self.python = bounds
        elif ray := re.fullmatch(r"ray(?:-core|-(default|serve|data|train|tune|rllib|client))?", name):
            self.pip.append("ray" + (f"[{ray[1]}]" if ray[1] else "") + bounds)
        elif name != "pip":
            self.left_out.append(name)

    def add_pip(self, line: str) -> None:
        if included := re.fullmatch(r"(?:-r|--requirement)[\s=]*(?:file:)?(.+)", line):
            self.requirements.append(included[1])
        elif (entry := re.sub(r"^(-e|--editable)[\s=]+", "", line)).startswith("-"):
            for option, value in re.findall(r"(?<!\S)(--[\w-]+|-\w)[\s=]*((?!-)\S*)", entry):
                self.add_option(option, value.strip("'\""))
        elif entry != ".":  # the project itself is the app
            self.pip.append(entry)


def _from_yaml(path: Path) -> CondaEnvironment:
    found = CondaEnvironment(path)
    for document in yamlfile.parse(yamlfile.read_text(path), str(path)):
        listed = dig(document, "dependencies", default=[])
        for line in texts(listed):
            if spec := re.match(r"(?:.*::)?([\w.-]+)(.*)", line):
                found.add_conda(spec[1].lower(), spec[2])
        for line in (line for table in tables(listed) for line in texts(table.get("pip"))):
            found.add_pip(line.strip())
    return found


def _from_pixi(path: Path, manifest: dict[str, Any]) -> CondaEnvironment:
    found = CondaEnvironment(path)
    for name, value in dig(manifest, "dependencies", default={}).items():
        found.add_conda(name.lower(), value if isinstance(value, str) else dig(value, "version", default=""))
    for name, value in dig(manifest, "pypi-dependencies", default={}).items():
        table = value if isinstance(value, dict) else {"version": value}
        if table.keys() - {"version", "extras"}:
            found.left_out += [] if table.get("path") == "." else [f"{name} (it is not from the default index)"]
            continue
        extras, bounds = ",".join(texts(table.get("extras"))), str(table.get("version", "*"))
        found.add_pip(name + (f"[{extras}]" if extras else "") + ("" if bounds == "*" else bounds))
    options = dig(manifest, "pypi-options", default={})
    for url in (*texts(options.get("index-url")), *texts(options.get("extra-index-urls"))):
        found.add_option("--extra-index-url", url)
    if options.get("find-links"):
        remedy = "Write matrix.yaml by hand, with `--find-links` in a file under 'requirements'."
        raise BadInput(f"{path}: find-links cannot be carried over to the matrix.", remedy)
    for key in ("feature", "target"):
        found.left_out += [f"all of [{key}.{name}]" for name in dig(manifest, key, default={})]
    return found


def read(folder: Path) -> CondaEnvironment | None:
    """Return the folder's conda environment, if it has one."""
    for path in (folder / "environment.yml", folder / "environment.yaml"):
        if path.is_file():
            return _from_yaml(path)
    if (folder / "pixi.toml").is_file():
        return _from_pixi(folder / "pixi.toml", tomlfile.read(folder / "pixi.toml"))
    manifest = dig(tomlfile.read(folder / "pyproject.toml"), "tool", "pixi", default={})
    return _from_pixi(folder / "pyproject.toml", manifest) if manifest else None
