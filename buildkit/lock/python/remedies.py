"""What to do about Python packages that cannot be locked. Each remedy fits one cause, and can be followed as it is."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from packaging.specifiers import SpecifierSet

from buildkit.matrix.plan.images import RayImage
from buildkit.project import ray_and_python, readers
from buildkit.util import textfile, versions
from buildkit.util.arch import marker_environment

CUDA_EXTENSIONS = ("flash-attn", "mamba-ssm", "causal-conv1d", "grouped-gemm")
"""The build of each imports the image's own torch and always runs nvcc, and its metadata says neither."""
_PROJECT_FILES = ("pyproject.toml", "setup.cfg", "setup.py", "Pipfile", "pixi.toml")
_NAME = r"([\w.-]+)"
_ONLY_OTHERS = re.compile(
    rf"only {_NAME}\S* is available and (?:you require|\S+ depends on) \1\b[^,]*, we can conclude that your"
)


def _for_unknown_name(name: str) -> str:
    return (
        "Correct the name where it is asked for. If the package is private, name its index:  "
        f"extra_indexes: {{NAME: {{url: URL, packages: [{name}]}}}}"
    )


def for_explanation(explanation: str, arch: str, python: str) -> str:
    """Return the remedy for uv's account of why there is no solution."""
    said = " ".join(explanation.split())
    if found := re.search(rf"{_NAME}\S* was not found in the (?:package registry|provided package locations)", said):
        return f"No index has a package named {found[1]}. {_for_unknown_name(found[1])}"
    if found := re.search(rf"{_NAME}\S* (?:was|were) yanked", said):
        return f"That release of {found[1]} was yanked. Allow another one, or pin it with == to keep it."
    if found := re.search(rf"there (?:is no version|are no versions) of {_NAME}", said) or _ONLY_OTHERS.search(said):
        name = found[1]
        remedy = f"The index has no such version of {name}. Ask for one that `pip index versions {name}` lists."
        # With extras, uv says the same of a package that does not exist.
        otherwise = f"\nIf it lists none, there is no such package. {_for_unknown_name(name)}"
        return remedy + otherwise if f"{name}[" in said else remedy
    if "matching platform tag" in said:
        return (
            f"Ask for a version that has a wheel for Linux on {arch} and the base's glibc, or leave {arch} out of "
            "'architectures'."
        )
    if re.search(r"matching Python (?:ABI|implementation|version) tag|requested Python version", said):
        return f"Ask for a version that supports Python {versions.python_minor(python)}, or choose another 'python'."
    return "Loosen one of the requirements that are named above, so that they allow a version in common."


def for_rays_own(image: RayImage) -> str:
    """Return the remedy for a Ray whose own dependencies cannot be had."""
    key = "the app's 'ray'" if image.application else "'versions' under 'ray'"
    date = (
        f" Or remove 'resolve_as_of', which allows nothing after {image.resolve_as_of}." if image.resolve_as_of else ""
    )
    return (
        f"These are the requirements of Ray {image.ray_version} itself. Choose a newer Ray, in {key} or in the project "
        f"that pins it, or leave out the Python or the architecture that they lack.{date}"
    )


def for_compiling(names: Collection[str]) -> str:
    """Return how to get packages that have native code and no wheel."""
    remedy = (
        f"To build it on the target platform, add:  compile: [{', '.join(names)}]\n"
        "The libraries that it builds against go under build_apt."
    )
    return "\n".join([*(for_cuda_extension(name) for name in names if name in CUDA_EXTENSIONS), remedy])


def for_build_import(name: str, module: str) -> str:
    """Return how to give a build a package that it imports without declaring it."""
    wanted = f'{{requirement = "{module}", match-runtime = true}}' if module == "torch" else f'"{module}"'
    return (
        f"Give its build {module}, under [tool.uv] in the pyproject.toml of an app's project, or in a uv.toml "
        f"there:  extra-build-dependencies = {{{name} = [{wanted}]}}"
    )


FOR_NVCC = (
    "Choose a base that has nvcc, for the CUDA that torch was built with, such as:  "
    "base: nvidia/cuda:12.8.1-devel-ubuntu24.04  A base of your own must set CUDA_HOME."
)


def for_cuda_extension(name: str) -> str:
    """Return both ways to get one of CUDA_EXTENSIONS."""
    return (
        f"{name} needs torch and nvcc while it builds. It is quickest to take a wheel that its makers have built for "
        f'your torch, CUDA and Python, by asking for:  "{name} @ URL"\n'
        f"To compile it instead, do all of the following.\n{FOR_NVCC}\n{for_build_import(name, 'torch')}"
    )


def for_only_older(name: str, locked: str, offered: Iterable[str], then: str) -> str | None:
    """Return the remedy for a locked release that is gone, if the index has none as new. `then` locks the change.

    A name that its owner gives up can be taken by anyone, so no command of ours may lead there unasked.
    """
    gone, left = versions.parse(locked), [version for text in offered if (version := versions.parse(text))]
    if gone is None or any(version >= gone for version in left):
        return None
    elsewhere = f"Stop depending on {name}, or take it from an index or a file of your own that still has {locked}."
    if not left:
        return f"The index has no release of {name} at all. {elsewhere}"
    return (
        f"The newest {name} there is the older {max(left)}, and the name may have passed to somebody else. {elsewhere} "
        f"If you have checked who publishes it, ask for {name}=={max(left)} by that version, and run `{then}`."
    )


def projects_ray(image: RayImage) -> SpecifierSet:
    """Return the versions of Ray that an app's project allows, by its lock or else by its requirements."""
    if image.project is None:
        return SpecifierSet()
    reader, environment = readers.of(image.project), marker_environment(image.architectures[0], image.python)
    if locked := ray_and_python.locked_rays(reader, environment):
        return SpecifierSet(f"=={locked[0]}")
    return ray_and_python.bounds_of(ray_and_python.only_ray(reader.requirements), environment)


def for_projects_ray(image: RayImage, version: object) -> str:
    """Return how to move an app's project to another Ray, with the file that asks for it."""
    assert image.project
    project, reader = image.project, readers.of(image.project)
    names = [*_PROJECT_FILES, project.environment]
    paths = filter(Path.is_file, (*project.requirement_files, *(project.folder / name for name in names)))
    stating = [path.name for path in paths if re.search(r"\bray\b", textfile.read(path, or_utf16=True), re.I)]
    relock = f", and run `{reader.lock_command}`" if reader.lock_file and reader.lock_command else ""
    return f"Change that to ray=={version} in {stating[0] if stating else 'the project'}{relock}."
