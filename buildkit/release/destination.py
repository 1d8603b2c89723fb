"""Whether the destination is a registry, and whether this account may push there."""

from buildkit.errors import NotReady
from buildkit.registry.reference import Reference
from buildkit.registry.registry import Registries
from buildkit.registry.transport import QUICK, RegistryError
from buildkit.release import local_registry
from buildkit.release.publish import UNSEEN
from buildkit.results import Verdict, cannot_tell, check, failed, passed, skipped, warned
from buildkit.state.project import Project

_OTHER = "Name a registry with --registry. With localhost and a free port, one is started there."


def require_answer(repository: str, registries: Registries) -> None:
    """Refuse a repository whose host does not answer as a registry does."""
    host = Reference.parse(repository).host
    try:
        said = registries.transport(host).why_no_registry()
    except RegistryError as error:
        raise NotReady(f"no registry can be reached at {host}: {error.cause}", error.remedy) from None
    if said:
        raise NotReady(f"{host} is no registry: {said}.", _OTHER)


def require_registry(project: Project, registries: Registries) -> None:
    """Refuse a destination that does not answer as a registry does."""
    require_answer(project.plan.default.repository, registries)


def _answers(prefix: str, repository: str) -> Verdict:
    host = local_registry.host_of(prefix)
    if local_registry.is_vacant(host):
        return skipped(f"nothing runs on {host} yet; `release` starts a registry there")
    require_answer(repository, Registries(QUICK))
    return passed(f"{host} answers as a registry")


@check("registry", "To keep to port 5000 on macOS, turn off AirPlay Receiver in System Settings > General.")
def registry(project: Project) -> Verdict:
    if moved := local_registry.locate(project):
        return warned(moved)
    return _answers(project.matrix.registry, project.plan.default.repository)


@check("registry", _OTHER)
def named_registry(prefix: str) -> Verdict:
    try:
        return _answers(prefix, f"{prefix.rstrip('/')}/ray")
    except ValueError as error:
        return failed(str(error))


@check("push-rights", "Run `docker login` for that registry, with an account that may push.")
def push_rights(project: Project) -> Verdict:
    if local_registry.is_vacant(host := local_registry.host_of(project.matrix.registry)):
        return skipped(f"nothing runs on {host} yet")
    registries, unseen = Registries(QUICK), []
    names = sorted({image.repository for image in project.plan.images})
    for repository in map(registries.repository, names):
        repository.access.intent = "dry run"
        repository.resolve("latest")
        if repository.is_presumed_new:
            unseen.append(repository.name)
        else:
            repository.check_push()
    if unseen:
        return cannot_tell(f"the login is good, but {', '.join(unseen)} {UNSEEN}")
    return passed(f"{', '.join(names)} (an upload was opened and cancelled, which may leave an empty repository)")
