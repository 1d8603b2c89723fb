"""The layers of an image with Ray, one for each rate of change, so that the matrix shares them."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from buildkit.lock import entries, files
from buildkit.lock.entries import Entry
from buildkit.lock.inputs import RayLock
from buildkit.lock.python import router
from buildkit.lock.workspace import Workspace
from buildkit.matrix.plan.images import Image, RayImage
from buildkit.project.context import Context
from buildkit.project.pyproject import PythonProject
from buildkit.recipes import templating
from buildkit.recipes.own_template import PROJECT
from buildkit.recipes.protocol import LayerSpec, Recipe
from buildkit.recipes.ray import gpu, models
from buildkit.recipes.ray.source_layers import Layer, located_layers, source_layers
from buildkit.recipes.ray.sources import Sources
from buildkit.recipes.ray.wheel_groups import WheelGroup, wheel_groups
from buildkit.util.arch import ARCHITECTURES, manylinux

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


def _steps(*, is_plain: bool) -> dict[str, str]:
    found = templating.steps(templating.COMMON_STEPS + _STEPS)
    if is_plain:
        return found
    shared = (Path(str(module.__file__)) for module in (entries, router))
    return found | templating.steps(_SOURCE_STEPS) | {f"steps/{path.name}": path.read_text("utf-8") for path in shared}


def _system_steps(lock: RayLock) -> dict[str, str]:
    by_list = {files.SYSTEM: "system_pins.sh", files.APT: "apt_layer.sh"}
    return templating.steps(step for name, step in by_list.items() if name in lock.lists)


def _located(lock: RayLock, groups: Sequence[WheelGroup]) -> dict[str, Layer]:
    """The groups with wheels that the default index may lack. Each is judged as if it were the lock's only list."""
    found = {}
    for group in groups:
        for layer in located_layers(replace(lock, lists={files.EXTRA: group.listing})).values():
            found[group.name] = replace(layer, name=group.name, list=group.name)
    return found


def _lower_layers(lock: RayLock, *, has_apt: bool, has_settings: bool) -> list[LayerSpec]:
    """System packages that no lock pins are whatever the mirror has today, so their layers are never reused."""
    is_pinned = files.SYSTEM in lock.lists
    layers = [LayerSpec("system", is_reusable=is_pinned)]
    if has_apt:
        layers.append(LayerSpec("apt", is_reusable=is_pinned, runs_in_image=True))
    if has_settings:
        layers.append(LayerSpec("settings"))
    return layers


def _upper_layers(image: Image, lock: RayLock, groups: Sequence[WheelGroup], built: Sequence[Layer]) -> list[LayerSpec]:
    """The layers from Python upwards. The app's own is the last."""
    layers = [LayerSpec("python"), *(group.layer(lock) for group in groups)]
    layers += [LayerSpec(each.name) for each in built if each.name != "app"]
    for model in models.layers_of(image, lock):
        layers.append(LayerSpec(model.name, dict.fromkeys(ARCHITECTURES, model.size), is_large=True, is_portable=True))
    if image.contents.files:
        layers.append(LayerSpec("files"))
    return layers + [LayerSpec(each.name, is_reusable=False) for each in built if each.name == "app"]


def ray_recipe(
    project: Workspace,
    ray: RayImage,
    lock: RayLock,
    *,
    under: Image | None = None,
    app: PythonProject | None = None,
    labels: Mapping[str, str] | None = None,
) -> Recipe:
    """Make the recipe of a Ray image. For an app, `under` is the app's image and `app` is its Python project."""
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
    groups, model_layers = wheel_groups(lock), models.layers_of(image, lock)
    from_elsewhere = _located(lock, groups)
    # A lock has no list for entries that the base or the system layer holds already.
    has_apt = files.APT in lock.lists if files.SYSTEM in lock.lists else bool(contents.apt)
    upper = _upper_layers(image, lock, groups, built)
    layers = (*_lower_layers(lock, has_apt=has_apt, has_settings=bool(settings)), *upper)

    steps = _steps(is_plain=not (built or from_elsewhere)) | _system_steps(lock)
    wheel_lists = {group.list_name: group.listing for group in groups if group.list_name not in lock.lists}
    recipe = Recipe(
        files=steps | wheel_lists | models.files_of(model_layers),
        contexts=contexts,
        layers=tuple(layer.name for layer in layers),
        runs_on_target=has_apt or files.COMPILED in lock.lists,
        sealed=not has_apt,
        layer_plan=layers,
        secrets=lambda: sources.secrets() | models.secrets_of(image),
    )
    values = {
        "wheels": wheels,
        # What is compiled here may link to libpython, which no manylinux wheel may.
        "lean": not (contents.libpython or files.COMPILED in lock.lists),
        "wheel_layers": [group.name for group in groups],
        "large_layers": [layer.name for layer in layers if layer.is_large],
        "located": from_elsewhere,
        "source_layers": built,
        "model_layers": model_layers,
        "driver_env": gpu.env_instruction(lock),
        "upper_layers": [layer.name for layer in upper],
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
