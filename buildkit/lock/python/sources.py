"""All the places that an image's Python packages may come from: those of the matrix, and those of its projects."""

from collections.abc import Iterable
from pathlib import Path

from buildkit.errors import BadInput
from buildkit.lock.python import indexes
from buildkit.lock.python.indexes import Source
from buildkit.lock.python.router import DEFAULT
from buildkit.matrix.plan.images import RayImage
from buildkit.project import dependency_groups, locations, readers, wanted
from buildkit.project.pyproject import PythonProject
from buildkit.project.readers.protocol import Reader
from buildkit.project.wanted import Wanted
from buildkit.util.uv_config import NamedIndex


def all_wanted(root: Path, image: RayImage, app: PythonProject | None, mirror: str | None) -> Wanted:
    """What the matrix asks for, with every index and URL that its projects name. Nothing is downloaded."""
    found = wanted.of(root, image.contents)
    for project in dependency_groups.projects_of(found, app):
        reader = readers.of(project)
        for index in reader.indexes:
            _add(found, reader, index, mirror)
        for url in dict.fromkeys(url for entry in reader.entries for url in entry.indexes):
            source_of(found, url, mirror)
        found.urls += project.urls
        found.urls += [each.url for each in reader.requirements if each.url and "://" in each.url]
        found.urls += [each.location.url for each in reader.entries if each.location and each.location.url]
    return found


def _is_default(url: str, mirror: str | None) -> bool:
    return not url or locations.is_default_index(url) or locations.key(url) == locations.key(mirror or "")


def _add(found: Wanted, reader: Reader, index: NamedIndex, mirror: str | None) -> None:
    url = index.url.removeprefix("file://")
    if "://" not in url:
        if not index.flat:
            cause = f"the index '{index.name or url}' of {reader.project.folder} is a folder with an index's layout."
            raise BadInput(cause, 'Put its files into one folder, and give the index:  format = "flat"')
        return
    url = reader.project.uv_config.with_login(locations.usable(url), index.name)
    if index.flat:
        found.links.append(url)
        return
    name = DEFAULT
    if not (locations.is_default_index(url) or (index.default and _is_default(url, mirror))):
        known = set(found.indexes)
        name = found.add_index(url, index.name if index.name not in known else None)
        # With no lock, uv asks a project's indexes by itself.
        if name not in known and (index.explicit or not reader.lock_file):
            found.explicit.add(name)
    found.aliases |= dict.fromkeys(filter(None, (index.name, f"index-{locations.key(url)[:8]}")), name)


def source_of(found: Wanted, url: str, mirror: str | None) -> Source:
    """Return the source at a URL or path that a project names. An index that only its lock knows is added."""
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # slow to import

    url = url.removeprefix("file://")
    if url and "://" not in url:
        return Source(DEFAULT, url, flat=True)
    for link in found.links:
        if isinstance(link, str) and locations.key(link) == locations.key(url):
            return Source(DEFAULT, indexes.with_login(link), flat=True)
    is_named = any(locations.key(index.url) == locations.key(url) for index in found.indexes.values())
    if _is_default(url, mirror) and not is_named:
        return Source(DEFAULT, indexes.with_login(mirror or PYPI_SIMPLE_ENDPOINT))
    name = found.add_index(url)
    return Source(name, indexes.with_login(found.indexes[name].url, name))


def asked_by_uv(
    found: Wanted, unlocked: Iterable[Reader], mirror: str | None
) -> list[tuple[Source, dict[str, object]]]:
    """Return the indexes of projects that have no lock, each with its table for uv. `find-links` has no table."""
    listed: dict[Source, dict[str, object]] = {}
    for index in (index for reader in unlocked for index in reader.indexes):
        source = source_of(found, index.url, mirror)
        is_ours = index.default and source.name == DEFAULT and not source.flat
        kept = {key: value for key, value in index.table.items() if key != "default"}
        kept["name"] = f"own-{locations.key(source.url)}"  # two projects may use one name
        table = {} if index.links or is_ours else {**kept, "url": source.url, "explicit": index.explicit}
        if not listed.get(source) or listed[source]["explicit"]:
            listed[source] = table
    return list(listed.items())
