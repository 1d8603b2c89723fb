"""Plan and locks -> dockerfiles/."""

import json
import re
import traceback
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from buildkit import lock
from buildkit.build.project import Project
from buildkit.errors import BadInput
from buildkit.lock.files import Lock
from buildkit.plan.images import Image, OperatorImage, RayImage
from buildkit.util import files
from buildkit.util.arch import manylinux

TEMPLATES = Path(__file__).parent.parent / "templates"
EPOCH = 946684800  # the time of every file, as in templates/steps/seal.py
COMMON_STEPS = ("online.sh", "tools.sh", "tools.txt", "install_conda.py", "seal.py")
_RAY_STEPS = ("system_layer.sh", "bytecode.py", "python_layer.py", "wheel_layer.py", "launcher.py")


def quoted(text: str) -> str:
    """A value for ENV or LABEL that Docker reads back exactly."""
    return '"' + re.sub(r'([\\"$])', r"\\\1", text) + '"'


@cache
def _environment(own: Path | None) -> jinja2.Environment:
    """A project's templates win over ours, which they can extend as `ray-buildkit/NAME`."""
    ours = jinja2.FileSystemLoader(TEMPLATES)
    theirs = [jinja2.FileSystemLoader(own, encoding="utf-8-sig")] if own else []
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PrefixLoader({"ray-buildkit": ours}), *theirs, ours]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["quoted"] = quoted
    environment.filters["arguments"] = lambda words: json.dumps(words, ensure_ascii=False)
    return environment


def template(name: str, values: Mapping[str, Any], own: Path | None = None) -> str:
    try:
        return _environment(own).get_template(name).render(values)
    except (jinja2.TemplateError, RecursionError, TypeError, ValueError) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename.endswith(".j2")]
        where = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else name
        raise BadInput(
            f"{where}: {type(error).__name__}: {error}",
            f'To change a block, start the file with: {{% extends "ray-buildkit/{name}" %}}',
        ) from error


def steps(names: Iterable[str]) -> dict[str, str]:
    return {f"steps/{name}": (TEMPLATES / "steps" / name).read_text("utf-8") for name in names}


def wheel_layers(locked: Lock) -> list[str]:
    return [name for name in ("dependencies", "ray", "extra") if f"requirements-{name}.txt" in locked.lists]


def _ray_values(image: RayImage, locked: Lock) -> dict[str, Any]:
    wheels = {arch: wheel["path"] for arch, wheel in locked.inputs["wheels"].items()}
    return {
        "wheels": wheels,
        "wheel_layers": wheel_layers(locked),
        "manylinux": manylinux(locked.resolved["glibc"]),
        "uses_project": bool(wheels or image.contents.files),
        "labels": {
            "org.opencontainers.image.title": "Ray",
            "org.opencontainers.image.version": image.version,
            "org.opencontainers.image.base.name": image.base,
            "io.ray.ray-version": locked.resolved["ray"],
            "io.ray-buildkit.image": image.id,
            "io.ray-buildkit.python": locked.resolved["python"],
            "io.ray-buildkit.extras": ",".join(image.extras),
            **image.contents.labels,
        },
    }


def _operator_values(image: OperatorImage, locked: Lock) -> dict[str, Any]:
    main, commit = locked.resolved["main"], locked.resolved["commit"]
    return {
        "main": main if main.startswith(".") else f"./{main}",
        "labels": {
            "org.opencontainers.image.title": "Kubernetes operator",
            "org.opencontainers.image.version": image.version,
            **({"org.opencontainers.image.revision": commit} if commit else {}),
            "io.ray-buildkit.image": image.id,
            **image.contents.labels,
        },
    }


def rendered(project: Project, image: Image) -> dict[str, str]:
    """The files of an image's folder, other than its lock."""
    locked = lock.current(project, image)
    pin = locked.resolved["base_digest"]
    values = {
        "image": image,
        "lock": locked.resolved,
        "base": f"{image.base}@{pin}" if pin and "@" not in image.base else image.base,
        "platforms": ",".join(f"linux/{arch}" for arch in image.architectures),
        "epoch": EPOCH,
    }
    own = project.root / "templates"
    if isinstance(image, RayImage):
        dockerfile = template("ray.Dockerfile.j2", values | _ray_values(image, locked), own)
        return {"Dockerfile": dockerfile, **steps(COMMON_STEPS + _RAY_STEPS)}
    assert isinstance(image, OperatorImage)
    dockerfile = template("operator.Dockerfile.j2", values | _operator_values(image, locked), own)
    return {"Dockerfile": dockerfile, **steps(COMMON_STEPS)}


def drift(project: Project, images: Sequence[Image]) -> dict[Path, str | None]:
    """Each file that differs from what would be rendered, with its right content; None for a stray step."""
    wrong: dict[Path, str | None] = {}
    for image in images:
        folder = project.folder(image)
        wanted = {folder / name: text for name, text in rendered(project, image).items()}
        wrong |= {
            path: text for path, text in wanted.items() if not path.is_file() or path.read_bytes() != text.encode()
        }
        wrong |= {path: None for path in folder.glob("steps/*.*") if path not in wanted}
    return wrong


def write(project: Project, images: Sequence[Image]) -> list[Path]:
    changes = drift(project, images)
    for path, text in changes.items():
        if text is None:
            path.unlink()
        else:
            files.write_atomic(path, text)
    return list(changes)
