"""Say what really conflicts when an image's Python packages cannot be resolved."""

import tempfile
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import canonicalize_name

from buildkit.errors import BadInput, NotReady
from buildkit.lock.python import remedies
from buildkit.lock.python.projects import Projects
from buildkit.lock.python.resolver import Resolver, Unsolvable
from buildkit.lock.python.solution import Solution, by_package
from buildkit.matrix.plan.images import RayImage
from buildkit.util import versions
from buildkit.util.arch import MACHINE, manylinux

_IN_EVERY_RAY = {"default", "serve", "data", "train", "tune", "rllib", "client", "air", "all"}


def require_rays_extras(image: RayImage, resolver: Resolver, projects: Projects) -> None:
    """Refuse an extra of the matrix that this Ray does not have. uv would ignore it."""
    asked = {extra for each in projects.requirements if each.name.lower() == "ray" for extra in each.extras}
    if image.wheels or not (doubtful := set(image.extras) - _IN_EVERY_RAY - asked):
        return
    offered = _extras_of_ray(image, resolver)
    for name in sorted(each for each in doubtful if canonicalize_name(each) not in offered):
        remedy = f"Ray's extras are: {', '.join(sorted(offered))}."
        if projects.app and canonicalize_name(name) in projects.app.extras:
            remedy = f"It is an extra of the project, so write:  project_extras: [{name}]\n{remedy}"
        elif projects.app and canonicalize_name(name) in projects.app.groups:
            remedy = f"It is a dependency group of the project, so write:  project_groups: [{name}]\n{remedy}"
        raise BadInput(f"{image.id}: 'extras' names '{name}', but Ray {image.ray_version} has no such extra.", remedy)


def _extras_of_ray(image: RayImage, resolver: Resolver) -> Collection[str]:
    platform = f"{MACHINE[image.architectures[0]]}-{manylinux(resolver.glibc)}"
    command = ["pip", "install", "--quiet", "--no-deps", "--target=ray", f"--python={resolver.interpreter}"]
    command += [f"--python-version={resolver.python}", f"--python-platform={platform}"]
    with tempfile.TemporaryDirectory() as scratch:
        done = resolver.run([*command, f"ray=={versions.release_of(image.ray_version)}"], Path(scratch), {})
        if done.code != 0:
            cause = f"{image.id}: cannot read which extras Ray has.\n{done.stderr.strip()}"
            raise NotReady(cause, "Check the network and indexes.python.")
        ray = next(iter(distributions(path=[str(Path(scratch, "ray"))])))
        return {canonicalize_name(name) for name in ray.metadata.get_all("Provides-Extra") or ()}


def explained(
    error: Unsolvable,
    image: RayImage,
    resolver: Resolver,
    projects: Projects,
    solve: Callable[[Resolver, str, Sequence[str]], Solution],
) -> Unsolvable:
    """`solve` tries again with a resolver, a requirement on Ray and further lines."""
    extras = f"ray[{','.join(image.extras)}]"
    if any("ray" in own for own in projects.installed.values()):
        return Unsolvable(
            f"{image.id}: {projects.lock_names} conflicts with what the matrix adds to it: {extras}, "
            f"and its 'pip' and 'requirements'.\n{error.explanation}",
            f"Add {extras} and those entries to the project's dependencies, and lock it again.",
            error.explanation,
        )
    if image.wheels:
        return error
    wanted, allowed = versions.release_of(image.ray_version), remedies.projects_ray(image)
    try:
        fitting = min(choice.version for choice in by_package(solve(resolver, f"{extras}>=2", ()))["ray"].values())
    except BadInput:
        if wanted in allowed:
            return error
        cause = f"{image.id}: the matrix's 'ray' is {image.ray_version}, but the project asks for ray{allowed}."
        return Unsolvable(cause, remedies.for_projects_ray(image, wanted), error.explanation)
    # uv words all requirements as those of the one project that it is given, so ask it without.
    explanation = "" if resolver.projects else error.explanation
    if resolver.projects:
        with suppress(BadInput):
            try:
                plain = replace(resolver, projects=(), selection=())
                solve(
                    plain, f"{extras}=={versions.release_of(image.ray_version)}", list(map(str, projects.requirements))
                )
            except Unsolvable as plain_error:
                explanation = plain_error.explanation
    other = projects.lock_names or ("the project's requirements" if projects.app else "the other requirements")
    remedy = f'ray: "{fitting}"' if projects.app else f'versions: ["{fitting}"]'
    return Unsolvable(
        f"{image.id}: the matrix's 'ray', {image.ray_version}, conflicts with {other}.\n{explanation}".strip(),
        f"Ray {fitting} fits. Write:  {remedy}\nOr loosen the requirement that conflicts.",
        explanation,
    )
