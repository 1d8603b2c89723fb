"""The places that an image's Python packages come from: those of the matrix, its projects and the machine."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from buildkit.errors import BadInput
from buildkit.lock.python import indexes
from buildkit.lock.python.indexes import PackageSource
from buildkit.lock.python.router import DEFAULT
from buildkit.lock.python.solution import fits, wheel_tags
from buildkit.matrix.plan.images import RayImage
from buildkit.project import dependency_groups, locations, readers
from buildkit.project.pyproject import PythonProject
from buildkit.project.readers.protocol import Reader
from buildkit.project.wanted import Wanted
from buildkit.util import pip_config, settings
from buildkit.util.uv_config import NamedIndex, UvConfig

_NEWEST_GLIBC = "2.60"
"""The base is not known here, so no wheel is left out for its glibc."""


def all_wanted(root: Path, image: RayImage, app: PythonProject | None, mirror: str | None) -> Wanted:
    """What the matrix asks for, with every index and URL that its projects and their tools name.

    Nothing is downloaded. Afterwards `redact` knows every password among these.
    """
    found = readers.wanted_by(root, image.contents, app)
    # The default index stands for the public one. Asked before it, that would serve private names too.
    for name in found.indexes.keys() - image.contents.extra_indexes.keys():
        if settings.is_public_index(found.indexes[name].url):
            del found.indexes[name]
            found.aliases[name] = DEFAULT
    projects = [readers.of(project) for project in dependency_groups.projects_of(found, app)]
    for reader in projects:
        _add_project(found, reader, image, mirror)
    is_matrix_asking = bool(found.named or found.located)
    if is_matrix_asking and not projects:
        config = UvConfig(root)
        for index in (each for each in config.indexes if each.is_of_machine):
            _add(found, config, index, mirror)
    if is_matrix_asking or any(reader.follows_pip for reader in projects):
        _add_pips(found, app.folder if app else root, root, mirror)
    for name, extra in found.indexes.items():
        indexes.with_login(extra.url, name)
    for url in found.urls:
        locations.usable(url)
    return found


def _is_default(url: str, mirror: str | None) -> bool:
    return not url or settings.is_public_index(url) or locations.key(url) == locations.key(mirror or "")


def _add_project(found: Wanted, reader: Reader, image: RayImage, mirror: str | None) -> None:
    for index in reader.indexes:
        # With no lock, uv asks a project's indexes by itself.
        explicit = index.explicit or not reader.lock_file
        _add(found, reader.project.uv_config, replace(index, explicit=explicit), mirror)
    for url in dict.fromkeys(url for entry in reader.entries for url in entry.indexes):
        source_of(found, url, mirror)
    found.urls += reader.project.urls
    found.urls += [each.url for each in reader.requirements if each.url and "://" in each.url]
    found.urls += [each.location.url for each in reader.entries if each.location and each.location.url]
    if files := [file for entry in reader.entries for file in entry.urls.items()]:
        usable = frozenset().union(*(wheel_tags(image.python, arch, _NEWEST_GLIBC) for arch in image.architectures))
        found.urls += [url for name, url in files if fits(name, usable) or not name.endswith(".whl")]


def _add(found: Wanted, config: UvConfig, index: NamedIndex, mirror: str | None) -> None:
    url = index.url.removeprefix("file://")
    is_known = found.knows(url)
    if "://" not in url:
        if not index.flat:
            cause = f"the index '{index.name or url}' of {config.folder} is a folder with an index's layout."
            raise BadInput(cause, 'Put its files into one folder, and give the index:  format = "flat"')
        found.searched += [Path(url)] if index.links and Path(url).exists() else []
    elif index.flat:
        url = config.with_login(locations.usable(url), index.name)
        found.links.append(url)
        found.searched += [url] if index.links else []
    else:
        url, name = config.with_login(locations.usable(url), index.name), DEFAULT
        if not (settings.is_public_index(url) or (index.default and _is_default(url, mirror))):
            name = found.add_index(url, index.name if index.name not in found.indexes else None)
            found.explicit |= {name} if index.explicit and not is_known else set()
        found.aliases |= dict.fromkeys(filter(None, (index.name, f"index-{locations.key(url)[:8]}")), name)
    if index.is_of_machine and not is_known:
        found.of_machine.add(locations.key(url))


def _add_pips(found: Wanted, folder: Path, root: Path, mirror: str | None) -> None:
    """Add the places that pip is set to use. Its indexes are asked before the default one, as private ones must be."""
    pip = found.pip = pip_config.read(folder)
    extras = pip.listed("extra-index-url")
    # Like pip's own option, our settings for a mirror replace its main index, unless that stands beside the public one.
    is_ours = locations.key(mirror or "") != locations.key(settings.python_mirror(None, [root, folder]) or "")
    is_replaced = is_ours and not any(_is_default(url, mirror) for url in extras)
    config = UvConfig(folder)
    for url in extras if is_replaced else pip.indexes:
        if not url.startswith(("http://", "https://")):
            remedy = "Serve it over HTTP, or put its files into one folder and name that under find-links."
            raise BadInput(f"pip is set to use the index {url}, which is no http or https URL.", remedy)
        if not _is_default(url, mirror):
            _add(found, config, NamedIndex(pip.with_login(url), is_of_machine=True), mirror)
            found.explicit.discard(found.add_index(url))
    for place in pip.listed("find-links"):
        if place.startswith(("http://", "https://")):
            place = pip.with_login(place)
        else:
            place = os.path.abspath(os.path.expanduser(unquote(place.removeprefix("file://"))))
            if not os.path.exists(place):
                cause = f"pip's setting 'find-links' names {place}, which does not exist."
                raise BadInput(cause, pip_config.how_to_remove("find-links"))
        _add(found, config, NamedIndex(place, flat=True, links=True, is_of_machine=True), mirror)


def source_of(found: Wanted, url: str, mirror: str | None) -> PackageSource:
    """Return the source at a URL or path that a project names. An index that only its lock knows is added."""
    url = url.removeprefix("file://")
    if url and "://" not in url:
        return PackageSource(DEFAULT, url, flat=True)
    for link in found.links:
        if isinstance(link, str) and locations.key(link) == locations.key(url):
            return PackageSource(DEFAULT, indexes.with_login(link), flat=True)
    is_named = any(locations.key(index.url) == locations.key(url) for index in found.indexes.values())
    if _is_default(url, mirror) and not is_named:
        return PackageSource(DEFAULT, indexes.default_url(mirror))
    name = found.add_index(url)
    return PackageSource(name, indexes.with_login(found.indexes[name].url, name))


def asked_by_uv(
    found: Wanted, unlocked: Iterable[Reader], mirror: str | None
) -> list[tuple[PackageSource, dict[str, object]]]:
    """Return the indexes of projects that have no lock, each with its table for uv. `find-links` has no table."""
    listed: dict[PackageSource, dict[str, object]] = {}
    for index in (index for reader in unlocked for index in reader.indexes):
        source = source_of(found, index.url, mirror)
        is_ours = index.default and source.name == DEFAULT and not source.flat
        kept = {key: value for key, value in index.table.items() if key != "default"}
        kept["name"] = f"own-{locations.key(source.url)}"  # two projects may use one name
        table = {} if index.links or is_ours else {**kept, "url": source.url, "explicit": index.explicit}
        if not listed.get(source) or listed[source]["explicit"]:
            listed[source] = table
    return list(listed.items())
