"""The layers of an image with Ray, one for each rate of change, so that the matrix shares them."""

import json
import os
import shlex
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from buildkit.kinds import templating
from buildkit.kinds.context import Context
from buildkit.kinds.own_template import PROJECT
from buildkit.kinds.protocol import Recipe
from buildkit.kinds.ray import gpu, models
from buildkit.kinds.ray.source_layers import located_layers, source_layers, wheel_layers
from buildkit.kinds.ray.sources import Sources
from buildkit.lock import entries, files
from buildkit.lock.entries import Entry
from buildkit.lock.inputs import PACKING, RayLock
from buildkit.lock.python import router
from buildkit.lock.python.pyproject import PythonProject
from buildkit.lock.workspace import Workspace
from buildkit.plan.images import Image, RayImage
from buildkit.util.arch import manylinux

_STEPS = ("system_layer.sh", "bytecode.py", "python_layer.py", "wheel_layer.py", "launcher.py")
_SOURCE_STEPS = ("origins.py", "build_sources.py", "source_layer.py")
_COMPILER = ("gcc", "g++", "libc6-dev", "make")
_SETTINGS = (
    'mkdir -p /out/etc/profile.d "/out$1" && printf %s "$2" >/out/etc/profile.d/zz-path.sh'
    ' && python3 /steps/seal.py "$1"'
)


def _settings(image: Image, lock: RayLock) -> list[str]:
    """The command that makes the working folder, and puts `path` back after /etc/profile has reset PATH."""
    path, workdir = image.contents.path, image.contents.workdir
    profile = f'export PATH={shlex.quote(":".join(path))}:"$PATH"\n' if path else ""
    profile += gpu.profile(lock)
    return ["sh", "-c", _SETTINGS, "sh", workdir or "/home/ray", profile] if profile or workdir else []


def _labels(image: Image, ray: RayImage, lock: RayLock) -> dict[str, str]:
    apart = ",".join(f"{name}={'/'.join(both)}" for name, both in lock.differences().items())
    return {
        "org.opencontainers.image.title": "Ray",
        "org.opencontainers.image.version": image.version,
        "org.opencontainers.image.base.name": image.base,
        "io.ray.ray-version": lock.resolved["ray"],
        "io.ray-buildkit.image": image.id,
        "io.ray-buildkit.python": lock.resolved["python"],
        "io.ray-buildkit.extras": ",".join(ray.extras),
        **({"io.ray-buildkit.differences": apart} if apart else {}),
    }


def _steps(*, is_plain: bool, packed: bool) -> dict[str, str]:
    found = templating.steps(templating.COMMON_STEPS + _STEPS)
    if not packed:  # an older lock keeps its digest, so not a byte of this file may change
        (found["steps/launcher.py"],) = templating.steps(["first_launcher.py"]).values()
    if is_plain:
        return found
    shared = (Path(str(module.__file__)) for module in (entries, router))
    return found | templating.steps(_SOURCE_STEPS) | {f"steps/{path.name}": path.read_text("utf-8") for path in shared}


def _system_steps(lock: RayLock) -> dict[str, str]:
    by_list = {files.SYSTEM: "system_pins.sh", files.APT: "apt_layer.sh"}
    return templating.steps(step for name, step in by_list.items() if name in lock.lists)


def ray_recipe(
    project: Workspace,
    ray: RayImage,
    lock: RayLock,
    *,
    under: Image | None = None,
    app: PythonProject | None = None,
    labels: Mapping[str, str] | None = None,
) -> Recipe:
    """Of a Ray image; or of the image that it lies `under`, with an `app` as its last layer."""
    image, contents, sources = under or ray, ray.contents, Sources(project, ray, app)
    own = None
    if app:
        own = Entry(app.name, origin={"folder": Path(os.path.relpath(app.folder, project.root.resolve())).as_posix()})
    located = {each.context: each for each in (*lock.entries(), *([own] if own else [])) if each.context}
    contexts = {name: sources.of(entry) for name, entry in located.items()}
    wheels = {arch: wheel["path"] for arch, wheel in lock.inputs["wheels"].items()}
    if copied := (*wheels.values(), *contents.files):
        contexts[PROJECT] = Context(lambda: project.root, copied, contents.ignore)

    built, settings = source_layers(image, lock, own), _settings(image, lock)
    model_layers = models.layers_of(image, lock)
    from_elsewhere = located_layers(lock)
    upper = ["python", *wheel_layers(lock), *(layer.name for layer in built if layer.name != "app")]
    upper += [layer.name for layer in model_layers]
    upper += ["files"] if contents.files else []
    upper += [layer.name for layer in built if layer.name == "app"]
    # A lock has no list for entries that the base or the system layer holds already.
    has_apt = files.APT in lock.lists if files.SYSTEM in lock.lists else bool(contents.apt)
    packed = lock.resolved.get("packing") == PACKING
    steps = _steps(is_plain=not (built or from_elsewhere), packed=packed) | _system_steps(lock)
    recipe = Recipe(
        files=steps | models.files_of(model_layers),
        contexts=contexts,
        layers=("system", *(["apt"] if has_apt else []), *(["settings"] if settings else []), *upper),
        runs_on_target=has_apt or files.COMPILED in lock.lists,
        sealed=not has_apt,
        packed=packed,
        secrets=lambda: sources.secrets() | models.secrets_of(image),
    )
    values = {
        "wheels": wheels,
        # What is compiled here may link to libpython, which no manylinux wheel may.
        "lean": packed and not (contents.libpython or files.COMPILED in lock.lists),
        "wheel_layers": wheel_layers(lock),
        "located": from_elsewhere,
        "source_layers": built,
        "model_layers": model_layers,
        "driver_env": gpu.env_instruction(lock),
        "upper_layers": upper,
        "compiler": {*_COMPILER, *contents.build_apt, *contents.apt},
        "settings": settings,
        "workdir": contents.workdir,
        "named_contexts": {name: _place(entry) for name, entry in located.items()},
        "manylinux": manylinux(lock.resolved["glibc"]),
        "uses_project": bool(copied),
        "labels": {**_labels(image, ray, lock), **(labels or {}), **contents.labels},
    }
    render = partial(templating.with_dockerfile, recipe, "ray.Dockerfile.j2", project, image, lock, **values)
    # A base may end with another user. Saying USER changes the digest, so only an image with a RUN does.
    plain = render(needs_root=False)
    return render(needs_root=True) if plain.runs_on_target else plain


def _place(entry: Entry) -> str:
    """For the Dockerfile's head."""
    if "commit" in entry.origin:
        return f"commit {entry.origin['commit']} of {entry.name}"
    return f"what {json.dumps(entry.origin.get('file') or entry.origin['folder'])} holds, beside the matrix"
