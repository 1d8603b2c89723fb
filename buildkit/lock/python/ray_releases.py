"""What the Python package index knows of Ray: which releases have which wheels, and since when."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from functools import cached_property

import requests
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version
from pypi_simple import PYPI_SIMPLE_ENDPOINT, NoSuchProjectError

from buildkit.errors import BadInput, NotReady
from buildkit.lock.python import indexes, remedies
from buildkit.lock.python.router import DEFAULT
from buildkit.matrix.plan import tags
from buildkit.matrix.plan.images import RayImage
from buildkit.project import ray_and_python, readers
from buildkit.util import versions
from buildkit.util.arch import MACHINE

# Long enough for a dependency's hurried fix, short enough to miss the releases that later broke Ray.
GRACE = timedelta(days=7)


class RayIndex:
    """Ray's page in one index, read once."""

    def __init__(self, url: str | None) -> None:
        self._url = url or indexes.with_login(PYPI_SIMPLE_ENDPOINT)

    @cached_property
    def _wheels(self) -> dict[Version, dict[tuple[str, str], date | None]]:
        """version -> (Python tag, architecture) -> the day of its upload."""
        try:
            packages = indexes.files_of(self._url, "ray")
        except (requests.RequestException, NoSuchProjectError) as error:
            response = getattr(error, "response", None)
            if response is not None and response.status_code in (401, 403):
                raise indexes.refusal({DEFAULT: response.status_code}) from None
            raise NotReady(
                f"cannot list Ray's releases in the Python package index ({type(error).__name__}).",
                "Check the network and SSL_CERT_FILE, or set indexes.python to a mirror.",
            ) from None
        found: dict[Version, dict[tuple[str, str], date | None]] = defaultdict(dict)
        for package in packages:
            try:
                _, version, _, offered = parse_wheel_filename(package.filename)
            except InvalidWheelFilename:
                continue
            for tag in offered:
                for arch, machine in MACHINE.items():
                    if tag.platform.startswith("manylinux") and tag.platform.endswith(machine):
                        day = package.upload_time.date() if package.upload_time else None
                        found[version][tag.interpreter.replace("cp", "py"), arch] = day
        return dict(found)

    def releases(self) -> list[Version]:
        return self._with_wheels(set())

    def releases_for(self, python: str, architectures: Iterable[str]) -> list[Version]:
        """The releases that have a wheel for this Python on each of these architectures, the oldest first."""
        return self._with_wheels({(tags.python_tag(python), arch) for arch in architectures})

    def _with_wheels(self, cells: set[tuple[str, str]]) -> list[Version]:
        return sorted(v for v, have in self._wheels.items() if cells <= have.keys() and not v.is_prerelease)

    def require(self, image: RayImage) -> None:
        """Refuse an image with a cell that has no wheel, and say how to mend the matrix."""
        wanted, python = Version(versions.release_of(image.ray_version)), tags.python_tag(image.python)
        have = self._wheels.get(wanted, {})
        missing = [arch for arch in image.architectures if (python, arch) not in have]
        if not missing:
            return
        usable = self._with_wheels(_cells(image))
        nearest = [v for v in usable if v < wanted][-1:] + [v for v in usable if v > wanted][:1]
        cause = (
            f"{', '.join(f'{image.id}-{arch}' for arch in missing)}: "
            f"Ray {wanted} has no wheel for Python {image.python} on {' or '.join(missing)}."
        )
        if image.project:
            raise self._refusal_of_app(image, wanted, nearest, cause)
        keys = [f'ray: "{image.ray_version}"']
        if have and any(arch in missing for _, arch in have):
            keys.append(f'python: "{versions.python_minor(image.python)}"')
        if len(missing) < len(image.architectures):
            keys.append(f"arch: {missing[0]}")
        raise BadInput(cause, f"{_nearest(nearest)}\nOr add under ray.exclude:  - {{{', '.join(keys)}}}")

    def _refusal_of_app(self, image: RayImage, wanted: Version, nearest: Sequence[Version], cause: str) -> BadInput:
        """Offer only what would help: a Ray where it is decided, and a Python or an architecture that has a wheel."""
        assert image.project
        have, allowed, reader = self._wheels.get(wanted, {}), remedies.projects_ray(image), readers.of(image.project)
        usable = {tags.python_tag(python) for python in ray_and_python.PYTHONS}
        oldest = min((v for v, cells in self._wheels.items() if any(tag in usable for tag, _ in cells)), default=wanted)
        if wanted < oldest:
            whose = "the project's own pin" if ray_and_python.pin_in(allowed) == str(wanted) else "its Ray"
            cause = f"{image.id}: {whose}, ray=={wanted}, is older than any Ray that can be built."
        ways = [_nearest(nearest)]
        if fitting := [version for version in nearest if version in allowed]:
            ways.append(f'Give the app:  ray: "{fitting[-1]}"')
        elif nearest:
            ways.append(f"The project asks for ray{allowed}. {remedies.for_projects_ray(image, nearest[-1])}")
        pythons = [image.python, *filter(reader.allows_python, ray_and_python.PYTHONS)]
        offered = {each: [a for a in image.architectures if (tags.python_tag(each), a) in have] for each in pythons}
        best = max(offered, key=lambda python: len(offered[python]))
        if offered[best]:
            keys = [f'python: "{best}"'] if best != image.python else []
            if len(offered[best]) < len(image.architectures):
                keys.append(f"architectures: [{', '.join(offered[best])}]")
            ways.append(f"Or keep this Ray, and give the app:  {'  and  '.join(keys)}")
        return BadInput(cause, "\n".join(ways))

    def as_of(self, image: RayImage) -> date | None:
        """The day as of which Ray's dependencies resolve; None if the index keeps no dates."""
        have = self._wheels[Version(versions.release_of(image.ray_version))]
        days = [day for cell in _cells(image) if (day := have[cell])]
        return max(days) + GRACE if days else None

    def newer(self, images: list[RayImage]) -> list[str]:
        """Releases above the matrix's highest that have a wheel for each of its cells."""
        finals = [final for image in images if (final := versions.final(image.ray_version))]
        cells = {cell for image in images for cell in _cells(image)}
        return [str(version) for version in self._with_wheels(cells) if finals and version > max(finals)]


def _nearest(releases: Sequence[Version]) -> str:
    return f"Nearest Ray versions that have a wheel: {', '.join(map(str, releases)) or 'none'}."


def _cells(image: RayImage) -> set[tuple[str, str]]:
    return {(tags.python_tag(image.python), arch) for arch in image.architectures}
