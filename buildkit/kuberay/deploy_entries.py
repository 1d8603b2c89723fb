"""What an entry under `deploy` stands for: plain files, kustomize folders and Helm charts, and what they render to."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from shutil import which
from typing import Any, ClassVar

from buildkit.errors import BadInput, NotReady
from buildkit.kuberay import manifests
from buildkit.kuberay.manifests import dig, items
from buildkit.project import git
from buildkit.util import processes

KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_SUFFIXES = (".yaml", ".yml", ".json")
_LISTS_OF_PATHS = (
    *("resources", "bases", "components", "crds", "configurations", "patchesStrategicMerge"),
    *("generators", "transformers", "validators", "patches", "patchesJson6902", "replacements"),
)
_FOLDERS_WITHOUT_VALUES = ("templates", "charts", "crds", "ci", "tests")


def shown(path: Path) -> str:
    """A path as the user would type it here."""
    return os.path.relpath(path)


@lru_cache(maxsize=4096)
def _parsed(text: str) -> Any:
    """Many overlays may lead to one base."""
    return next(iter(manifests.parse(text, "", allow_repeated_keys=True)), None)


def first_document(path: Path) -> Any:
    """None for a file that is not YAML. The tool that owns the file reports that."""
    try:
        return _parsed(manifests.read(path))
    except BadInput:
        return None


def _output(command: list[str], name: str) -> str:
    done = processes.run(command, timeout=120)
    if done.code != 0:
        said = " ".join(done.stderr.split())[-600:] or "it did not end in time"
        raise BadInput(f"{command[0]} cannot render {name}: {said}", f"Run `{' '.join(command)}` to try again.")
    return done.stdout


def _as_argument(path: Path) -> str:
    """Without the leading dot, Helm and kustomize may take a path for an option or for a remote repository."""
    return os.path.join(os.curdir, shown(path))


@dataclass(frozen=True)
class PlainFile:
    """Manifests, or values of a chart that is not at hand."""

    tool: ClassVar[str | None] = None
    path: Path

    @property
    def name(self) -> str:
        return shown(self.path)

    def files(self) -> list[Path]:
        """The YAML files that decide what it renders to, with links resolved."""
        return [self.path.resolve()]

    def render(self) -> str:
        return manifests.read(self.path)


@dataclass(frozen=True)
class Kustomization:
    """A kustomize folder. Its path has no links."""

    tool: ClassVar[str | None] = "kustomize"
    folder: Path

    @staticmethod
    def at(path: Path) -> "Kustomization | None":
        """The one that a folder, or the kustomization file in it, stands for."""
        folder = path.parent if path.name in KUSTOMIZATIONS and path.is_file() else path
        return Kustomization(folder.resolve()) if any((folder / name).is_file() for name in KUSTOMIZATIONS) else None

    @property
    def name(self) -> str:
        return shown(self.folder)

    @property
    def file(self) -> Path:
        return next(self.folder / name for name in KUSTOMIZATIONS if (self.folder / name).is_file())

    @property
    def is_component(self) -> bool:
        """A component renders only as a part of an overlay."""
        return bool(dig(first_document(self.file), "kind") == "Component")

    def _existing(self, names: list[Any]) -> list[Path]:
        """A name that is no local path is a URL or an inline patch, or is for kustomize to complain of."""
        texts = [name for name in names if isinstance(name, str) and name and "\n" not in name]
        return [(self.folder / name).resolve() for name in texts if os.path.exists(self.folder / name)]

    def parts(self) -> list[Path]:
        """The local resources, bases, components and patches that it lists itself."""
        document = first_document(self.file)
        return self._existing([dig(each, "path") or each for key in _LISTS_OF_PATHS for each in items(document, key)])

    def secret_files(self) -> list[Path]:
        """The files that its `secretGenerator` reads."""
        names: list[Any] = []
        for entry in items(first_document(self.file), "secretGenerator"):
            names += [str(each).rpartition("=")[2] for each in items(entry, "files")]
            names += [*items(entry, "envs"), dig(entry, "env")]
        return self._existing(names)

    def with_bases(self) -> "list[Kustomization]":
        """Itself, and then its local bases and components at any depth."""
        found = [self]
        for each in found:
            bases = (Kustomization.at(part) for part in each.parts() if part.is_dir())
            found += [base for base in dict.fromkeys(bases) if base and base not in found]
        return found

    def files(self) -> list[Path]:
        """kustomize has no command that lists these, and `plan` must work where kustomize is not installed."""
        listed = [path for each in self.with_bases() for path in (each.file.resolve(), *each.parts())]
        return [path for path in dict.fromkeys(listed) if path.is_file()]

    def render(self) -> str:
        if which("kustomize"):
            return _output(["kustomize", "build", _as_argument(self.folder)], self.name)
        if which("kubectl"):
            return _output(["kubectl", "kustomize", _as_argument(self.folder)], self.name)
        raise NotReady(
            f"{self.name} is a kustomize folder, and neither kustomize nor kubectl is installed.",
            "Put one of them on PATH.",
        )


@dataclass(frozen=True)
class Chart:
    """A team's own Helm chart, with the values files of one release in Helm's order."""

    tool: ClassVar[str | None] = "Helm"
    folder: Path
    values: tuple[Path, ...] = ()

    @property
    def name(self) -> str:
        values = f" with {' and '.join(map(shown, self.values))}" if self.values else ""
        return shown(self.folder) + values

    def values_files(self) -> list[Path]:
        """A later one overrides an earlier one."""
        return [path.resolve() for path in (self.folder / "values.yaml", *self.values) if path.is_file()]

    def templates(self) -> list[Path]:
        return sorted(path.resolve() for path in (self.folder / "templates").rglob("*") if path.is_file())

    def files(self) -> list[Path]:
        return [*self.values_files(), *self.templates()]

    def render(self) -> str:
        if not (self.folder / "Chart.yaml").is_file():
            cause = f"`deploy` names the chart {shown(self.folder)}, which has no Chart.yaml."
            raise BadInput(cause, "Give the chart's folder, relative to the matrix.")
        if missing := next((path for path in self.values if not path.is_file()), None):
            raise BadInput(f"`deploy` names {shown(missing)}, which is no file.", "Give a path relative to the matrix.")
        if not which("helm"):
            raise NotReady(f"{shown(self.folder)} is a Helm chart, and Helm is not installed.", "Put helm on PATH.")
        options = [word for path in self.values for word in ("--values", _as_argument(path))]
        return _output(["helm", "template", _as_argument(self.folder), *options], self.name)

    def other_releases(self) -> "list[Chart]":
        """The chart with each file that looks like values for it, in its own folder or beside its named values."""
        own = [path for path in self.folder.rglob("*") if path.name != "Chart.yaml"]
        own = [path for path in own if path.relative_to(self.folder).parts[0] not in _FOLDERS_WITHOUT_VALUES]
        beside = [path for values in self.values for path in values.parent.iterdir()]
        named = self.values_files()
        keys = {key for path in named for key in manifests.entries(first_document(path))}
        found = []
        for path in sorted({path.resolve() for path in own + beside if path.suffix in _SUFFIXES and path.is_file()}):
            document = first_document(path)
            if path not in named and keys & manifests.entries(document).keys() and not _is_manifest(document):
                found.append(Chart(self.folder, (path,)))
        return found


Entry = Path | Chart
"""One item under `deploy`."""
Deployment = PlainFile | Kustomization | Chart
"""What is rendered and applied as one."""


def name_of(entry: Entry) -> str:
    """An entry, for a message."""
    return entry.name if isinstance(entry, Chart) else shown(entry)


def _is_manifest(document: Any) -> bool:
    return bool(dig(document, "kind") and dig(document, "apiVersion"))


def _chart_around(path: Path) -> Path | None:
    for folder in path.parents:
        if (folder / "Chart.yaml").is_file():
            return folder
        if (folder / ".git").exists():
            break
    return None


def _of_file(path: Path) -> Deployment:
    """A file that lies in a chart is values for it, unless it is a part of the chart or a manifest."""
    real = path.resolve()
    chart = _chart_around(real)
    if chart is None:
        return PlainFile(path)
    if real.relative_to(chart).parts[0] in ("Chart.yaml", "templates"):
        return Chart(chart)
    return PlainFile(path) if _is_manifest(first_document(path)) else Chart(chart, (path,))


def _as_one(entry: Entry) -> Deployment | None:
    """None for a folder of files, and for what does not exist."""
    if isinstance(entry, Chart):
        return entry
    if kustomization := Kustomization.at(entry):
        return kustomization
    if (entry / "Chart.yaml").is_file():
        return Chart(entry.resolve())
    return _of_file(entry) if entry.is_file() else None


def deployments_of(entry: Entry) -> list[Deployment]:
    """What the entry deploys. An entry that cannot be applied is refused."""
    if deployment := _as_one(entry):
        return [deployment]
    assert isinstance(entry, Path)
    if not entry.is_dir():
        raise BadInput(f"`deploy` names {entry}, which does not exist.", "Give a path relative to the matrix.")
    found = sorted(path for path in entry.rglob("*") if path.is_file())
    for path in found:
        if path.name in KUSTOMIZATIONS:
            raise BadInput(
                f"{entry} is no kustomize folder, but {path.parent} in it is one.",
                "Under `deploy`, name each kustomize folder that you deploy.",
            )
        if path.name == "Chart.yaml":
            remedy = f"Under `deploy`, write {{chart: {shown(path.parent)}, values: [FILE]}} for each release of it."
            raise BadInput(f"{entry} is no Helm chart, but {path.parent} in it is one.", remedy)
    if not any(path.suffix in _SUFFIXES for path in found):
        raise BadInput(f"{shown(entry)} holds no YAML file.", "Correct the entry under `deploy`.")
    return [_of_file(path) for path in found if path.suffix in _SUFFIXES]


def tools_of(entries: Sequence[Entry]) -> set[str]:
    """The programs that render these entries. A release reports an entry that cannot be applied."""
    found: list[Deployment] = []
    for entry in entries:
        with suppress(BadInput):
            found += deployments_of(entry)
    return {each.tool for each in found if each.tool}


def _holds_code(folder: Path) -> bool:
    return (folder / "pyproject.toml").exists() or any(folder.rglob("*.py"))


def paths_of(entry: Entry) -> list[Path]:
    """Return the files and folders that the entry stands for. None of them is an input of an image.

    A kustomize folder also stands for its local bases, components and patches, and values for their chart. Where such
    a folder holds Python code too, only what the tool reads as manifests, values or Secrets counts, so that the image
    keeps the code.
    """
    deployment = _as_one(entry)
    found: list[Path] = []
    if isinstance(deployment, Kustomization):
        for each in deployment.with_bases():
            found += [each.file, *each.secret_files()] if _holds_code(each.folder) else [each.folder]
        found += deployment.files()
    elif isinstance(deployment, Chart):
        parts = [deployment.folder / name for name in ("Chart.yaml", "values.yaml", "templates")]
        found += [*(parts if _holds_code(deployment.folder) else [deployment.folder]), *deployment.values]
    elif isinstance(entry, Path):
        chart = _chart_around(entry.resolve() / "values.yaml") if entry.is_dir() else None
        found += [entry, *(paths_of(Chart(chart)) if chart else ())]
    unique = dict.fromkeys(found)
    return [path for path in unique if not any(parent in unique for parent in path.parents)]


def kustomizations_near(paths: Sequence[Path]) -> Iterator[Kustomization]:
    """Those in the git checkouts that hold the paths. Outside git, those below the paths."""
    folders = [path.resolve() if path.is_dir() else path.resolve().parent for path in paths]
    tops = {git.nearest_checkout(folder) or folder for folder in folders}
    for top in sorted(top for top in tops if tops.isdisjoint(top.parents)):
        for folder, subfolders, names in os.walk(top):
            subfolders[:] = sorted(set(subfolders) - {".git", ".ray-buildkit", "node_modules", "site-packages"})
            if not set(KUSTOMIZATIONS).isdisjoint(names) and (found := Kustomization.at(Path(folder))):
                yield found
