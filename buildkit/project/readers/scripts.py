"""A folder of scripts. It is copied, and its requirements files say what it needs."""

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from buildkit.project.readers.locked import Environment, applies
from buildkit.project.readers.protocol import Reader
from buildkit.project.wanted import Wanted


class ScriptsReader(Reader):
    """See `Reader`."""

    kind = "a folder of scripts"
    needs_requirements = True

    def recognises(self) -> bool:
        return True

    @property
    def is_package(self) -> bool:
        return False

    @property
    def dependencies(self) -> list[Requirement]:
        wanted = Wanted()
        for path in self.project.requirement_files:
            wanted.read(path)
        return [Requirement(line) for line in wanted.named]

    def expected(self, environment: Environment) -> dict[str, set[str]]:
        """The versions that the requirements pin are its lock."""
        pins = ((each, exact_version(each)) for each in self.dependencies if applies(each.marker, environment))
        return {canonicalize_name(each.name): {version} for each, version in pins if version}


def exact_version(requirement: Requirement) -> str | None:
    """Return the version that a requirement pins, if it pins one."""
    exact = (each.version for each in requirement.specifier if each.operator == "==" and "*" not in each.version)
    return next(exact, None)
