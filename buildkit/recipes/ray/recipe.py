"""The recipe of an image with Ray: its layers, its settings, and the contexts that they read."""

import json
import os
import posixpath
from collections.abc import Mapping
from pathlib import Path

from buildkit.lock import conda_activation, files, unread
from buildkit.lock.entries import Entry
from buildkit.lock.inputs import RayLock
from buildkit.lock.workspace import Workspace
from buildkit.matrix.plan import toolsets
from buildkit.matrix.plan.images import RayImage
from buildkit.project.context import Context
from buildkit.recipes import templating
from buildkit.recipes.dockerfile import BASE, ImageSpec, Run, arguments, pairs, quoted
from buildkit.recipes.own_template import PROJECT
from buildkit.recipes.protocol import Recipe
from buildkit.recipes.ray import certificates, conda, gpu, models, places, uv_launcher
from buildkit.recipes.ray.contexts import index_secret, of_inputs, of_package
from buildkit.recipes.ray.layers import RayLayers
from buildkit.recipes.ray.places import HOME
from buildkit.recipes.ray.run_steps import RunSteps, inputs_context
from buildkit.recipes.ray.wheel_groups import wheel_groups


def _labels(image: RayImage, lock: RayLock) -> dict[str, str]:
    apart = ",".join(f"{name}={'/'.join(both)}" for name, both in lock.differences().items())
    replaced = ",".join(f"{name.partition(':')[2]}={version}" for name, version in lock.replacements().items())
    return {
        "org.opencontainers.image.title": "Ray",
        "org.opencontainers.image.version": image.version,
        "org.opencontainers.image.base.name": image.base,
        "io.ray.ray-version": lock.resolved["ray"],
        "io.ray-buildkit.image": image.id,
        "io.ray-buildkit.python": lock.resolved["python"],
        "io.ray-buildkit.extras": ",".join(image.extras),
        **({"io.ray-buildkit.differences": apart} if apart else {}),
        **({"io.ray-buildkit.vendored": replaced} if replaced else {}),
    }


def _settings(image: RayImage, lock: RayLock, labels: Mapping[str, str]) -> list[str]:
    path, env = image.contents.path, certificates.variables(image) | image.contents.env
    first = quoted(":".join(path) + ":") if path else ""
    return [
        # Under a uid that /etc/passwd lacks, getpass.getuser() has only USER to go by.
        f"ENV PATH={first}/opt/ray/bin:$PATH HOME={HOME} USER=ray LANG=C.UTF-8",
        *conda.instructions(image, lock),
        *([pairs("ENV", env)] if env else []),
        *gpu.instructions(lock),
        pairs("LABEL", labels),
    ]


def ray_recipe(project: Workspace, image: RayImage, lock: RayLock) -> Recipe:
    """Make the recipe of a Ray image, or of an app."""
    contents, app = image.contents, image.project
    places.require_visible(image)
    conda_activation.require_followed(image, lock)
    unread.require_none(image, lock)
    own = None
    if app:
        own = Entry(app.name, origin={"folder": Path(os.path.relpath(app.folder, project.root.resolve())).as_posix()})
    of_steps = lock.entries(name for step in contents.run for name in toolsets.of_step(step).lists)
    located = {each.context: each for each in (*lock.entries(), *of_steps, *([own] if own else [])) if each.context}
    inputs = {inputs_context(step): step for step in contents.run if step.inputs}
    contexts = {name: of_package(project, image, entry) for name, entry in located.items()}
    contexts |= {name: of_inputs(project, image, step) for name, step in inputs.items()}
    wheels = {arch: wheel["path"] for arch, wheel in lock.inputs["wheels"].items()}
    if copied := (*wheels.values(), *contents.files):
        contexts[PROJECT] = Context(lambda: project.root, copied, contents.ignore)

    layers = RayLayers(image, lock, own, image.java)
    system, settings, upper = [*layers.of_the_system()], [*layers.of_the_settings()], [*layers.from_python_upwards()]
    if launcher_lists := uv_launcher.listings(image):
        upper.insert(-1 if contents.files else len(upper), uv_launcher.LAYER)  # below the user's own files
    configuration = _settings(image, lock, {**_labels(image, lock), **contents.labels})
    variables = [line for line in configuration if line.startswith("ENV ")]
    upper += [*RunSteps(layers, variables).on_top_of([*system, *settings, *upper]), *layers.of_the_app()]
    spec = ImageSpec(
        BASE,
        [*system, *settings, *upper],
        configuration,
        user="1000:100",
        command=f"CMD {arguments(contents.command or ['/bin/bash'])}",
        workdir=posixpath.normpath(contents.workdir or HOME),
    )
    wheel_lists = {each.list_name: each.listing for each in wheel_groups(lock) if each.list_name not in lock.lists}
    conda_lists = {group.list_name: group.listing for group in conda.groups(lock)}
    model_lists = {model.listing: model.listing_text for model in models.layers_of(image, lock)}
    runs_in_image = any(isinstance(layer.maker, Run) for layer in spec.layers)
    recipe = Recipe(
        files=wheel_lists | conda_lists | model_lists | launcher_lists | certificates.listings(image),
        contexts=contexts,
        runs_on_target=runs_in_image or bool(contents.run) or files.COMPILED in lock.lists,
        sealed=not runs_in_image,
        secrets=lambda: {"indexes": index_secret(project, image)} | models.secrets_of(image),
    )
    values = {
        "system_layers": system,
        "settings_layers": settings,
        "upper_layers": upper,
        "named_contexts": {name: _place(entry) for name, entry in located.items()}
        | {name: f"only {json.dumps(step.inputs)} in it, each at its own path" for name, step in inputs.items()},
    }
    return templating.complete(recipe, spec, "ray.Dockerfile.j2", project.root, image, lock, values)


def _place(entry: Entry) -> str:
    """For the Dockerfile's head."""
    if "commit" in entry.origin:
        return f"commit {entry.origin['commit']} of {entry.name}"
    return f"what {json.dumps(entry.origin.get('file') or entry.origin['folder'])} holds, beside the matrix"
