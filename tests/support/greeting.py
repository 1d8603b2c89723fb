"""A third kind of image, in one file: a text from the matrix's `x-greeting`, and nothing else."""

from dataclasses import dataclass

from buildkit.lock.files import BaseInputs, BaseResolved, Lock
from buildkit.matrix.model import Contents
from buildkit.matrix.plan import architectures_of, tags
from buildkit.matrix.plan.images import Image
from buildkit.recipes.protocol import Recipe


@dataclass(frozen=True)
class Greeting(Image):
    kind = "greeting"

    text: str


class GreetingKind:
    lock_types = (BaseInputs, BaseResolved)

    def plan(self, file):
        if text := file.document.get("x-greeting"):
            matrix, architectures = file.matrix, architectures_of(file.matrix.architectures)
            spellings = tags.split(["1.0"], architectures)
            repository = f"{matrix.registry}/greeting"
            yield Greeting("greeting", repository, "1.0", matrix.base, architectures, *spellings, Contents(), text)

    def warnings(self, images):
        return []

    def lock_inputs(self, project, image):
        return {"base": image.base}

    def resolve(self, locker, image, inputs, old):
        return Lock(inputs, locker.base(image, old))

    def recipe(self, project, image, lock):
        dockerfile = "FROM scratch\nCOPY greeting.txt /\nUSER 1000\n"
        return Recipe(dockerfile, {"greeting.txt": image.text}, layers=("text",), on_base=False, sealed=False)
