"""What a team's manifests, images and code say of the Ray, the Python and the GPUs that a project runs on."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

_RAY_IMAGE = re.compile(r"\b(?:rayproject|anyscale)/ray(?:-ml|-llm)?(?![\w-])(?::([\w.-]+))?")
_RAY_VERSION = re.compile(r"""\brayVersion["']?:\s*["']?(\d+\.\d+\.\d+)""")
_SOME = r"""["']?\s*[=:]\s*["']?(0*\.0*)?[1-9]"""
_ASKS_FOR_GPUS = re.compile(
    rf"(nvidia\.com/gpu|\bnum[_-]gpus(_per_\w+)?){_SOME}|\buse_gpu\s*=\s*True|\bray\.serve\.llm\b"
)
_IMPORT = re.compile(r"^\s*(?:from ray import \(?([\w, ]+)|(?:from|import) ray\.(\w+))")
_OF_OFFICIAL_IMAGES = re.compile(r"^\s*(?:from|import) (numpy|pandas|pyarrow|scipy|fastapi|boto3|gymnasium)\b", re.M)
_LIBRARIES = {"serve", "data", "train", "tune", "rllib"}

Stated = list[tuple[str, str]]
"""Versions, each with the place that states it. The one with most weight comes first."""


@dataclass
class Clues:
    """A place is a file and a line."""

    ray: Stated = field(default_factory=list)
    python: Stated = field(default_factory=list)
    gpu: str = ""
    """A place that asks for GPUs."""
    extras: set[str] = field(default_factory=set)
    """Ray's libraries that the code imports."""
    packages: set[str] = field(default_factory=set)
    """What else the code imports that Ray's official images have, and that its Dockerfile so need not install."""

    def add_image(self, text: str, place: str) -> bool:
        """Read the tag of an official Ray image. Return whether the text names one."""
        if not (image := _RAY_IMAGE.search(text)):
            return False
        tag = image[1] or ""
        self.ray += [(version, place) for version in re.findall(r"^\d+\.\d+\.\d+", tag)]
        self.python += [(f"3.{minor}", place) for minor in re.findall(r"-py3(\d+)", tag)]
        self.gpu = self.gpu or (place if re.search(r"-(gpu|cu\d+)", tag) else "")
        return True

    def add_files(self, texts: Iterable[tuple[str, str]]) -> None:
        """Read Python and YAML files, by their names. They are searched as text, since many manifests are templates."""
        own = Clues(gpu=self.gpu)
        for name, text in texts:
            self.packages.update(_OF_OFFICIAL_IMAGES.findall(text) if name.endswith(".py") else ())
            for number, line in enumerate(text.split("\n"), 1) if re.search("ray|gpu", text) else ():
                line, place = line.partition("#")[0], f"{name}:{number}"
                own.gpu = own.gpu or (place if _ASKS_FOR_GPUS.search(line) else "")
                if not name.endswith(".py"):
                    own.add_image(line, place)
                    own.ray += [(version, place) for version in _RAY_VERSION.findall(line)]
                elif imported := _IMPORT.match(line):
                    self.extras |= _LIBRARIES.intersection(re.findall(r"\w+", imported[1] or imported[2]))
        self.gpu = own.gpu
        self.ray += _most_often_first(own.ray)
        self.python += _most_often_first(own.python)


def _most_often_first(stated: Stated) -> Stated:
    places = dict(reversed(stated))
    return [(version, places[version]) for version, _ in Counter(version for version, _ in stated).most_common()]
