"""Let an app's installed packages import what a step of `run` has generated among their sources.

The app is built without the steps' layers, so that an edit of its code runs no step again. Its installed copy therefore
lacks what they wrote. So each package becomes a link to its folder in the project, much as in an editable install.
"""

import filecmp
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path


def root_of(installed: Path, site: Path, sources: dict[str, list[Path]]) -> Path | None:
    """Return the project's folder, such as src, that a top-level module was installed from.

    Build backends have many ways to say that, so the installed files are compared with the project's.
    """
    votes: Counter[Path] = Counter()
    for file in installed.rglob("*.py") if installed.is_dir() else [installed]:
        parts = file.relative_to(site).parts
        for source in sources.get(file.name, ()):
            if source.parts[-len(parts) :] == parts and filecmp.cmp(source, file, shallow=False):
                votes[source.parents[len(parts) - 1]] += 1
    return min(votes, key=lambda root: (-votes[root], len(root.parts), root), default=None)


def packages_in(folder: Path) -> Iterator[Path]:
    """A namespace package stays where it is, since Python searches all of its path for the parts of one."""
    if (folder / "__init__.py").is_file():
        yield folder
    elif folder.is_dir():
        for child in sorted(folder.iterdir()):
            yield from packages_in(child)


def link(site: Path, project: Path, workdir: Path) -> list[Path]:
    """Link the packages in `site` to `project`, which is `workdir` in the image. Return the folders to import from."""
    sources: dict[str, list[Path]] = {}
    for path in filter(Path.is_file, project.rglob("*.py")):
        sources.setdefault(path.name, []).append(path)
    roots = set()
    for installed in sorted(site.iterdir()):
        root = root_of(installed, site, sources)
        if root is None or not root.is_relative_to(project):
            continue
        roots.add(workdir / root.relative_to(project))
        for package in list(packages_in(installed)):
            own = root / package.relative_to(site)
            shutil.copytree(package, own, dirs_exist_ok=True)  # the backend may have added files
            shutil.rmtree(package)
            package.symlink_to(workdir / own.relative_to(project))
    return sorted(roots - {workdir})
