"""The layers of `run`, and the tools that a step or a check is given.

A step runs in a stage that holds the layers below it. Another stage then copies what the step wrote into /out, so its
layer is sealed and reused like any other, and holds neither its inputs nor its tools.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from buildkit.matrix.model import Step
from buildkit.matrix.plan import toolsets
from buildkit.matrix.plan.toolsets import Toolset
from buildkit.recipes.dockerfile import (
    BASE,
    STEPS,
    Copy,
    Instruction,
    LayerSpec,
    Mount,
    Run,
    Stage,
    arguments,
    output_of,
)
from buildkit.recipes.ray import places
from buildkit.recipes.ray.layers import INTERPRETER, RayLayers
from buildkit.recipes.ray.places import HOME, PREFIX
from buildkit.recipes.tools import TOOLS, steps
from buildkit.util import versions

MARKS = f"{PREFIX}/.steps"
"""Each step's layer has a file of the step's name here, by which the audit knows it."""
TOOLS_IN_STAGE = "/ray-buildkit-tools"
TOOLS_FOLDER = f"/run{TOOLS_IN_STAGE}"
TOOLS_PATH_FILE = "zz-ray-buildkit-tools.pth"
"""In site-packages, this puts the tools last on Python's path, so they hide no module of the image."""
TOOLS_PATH_SCRIPT = "tools_path.txt"
_RUNNER = "/run/ray-buildkit-step.sh"


def inputs_context(step: Step) -> str:
    """Return the name of the build context that holds a step's inputs."""
    return f"inputs-{step.name}"


def tools_stage(layers: RayLayers, toolset: Toolset) -> Stage | None:
    """Return the stage that holds a set of tools under TOOLS_IN_STAGE, or None if the image has all of them."""
    copies = [Copy([f"/out{PREFIX}/"], f"{TOOLS_IN_STAGE}/", stage) for stage in layers.installing(toolset)]
    return Stage(f"all-{toolset.name}", instructions=copies) if copies else None


@dataclass(frozen=True)
class RunSteps:
    """States the layers of one image's steps."""

    layers: RayLayers
    variables: Sequence[str]
    """The image's ENV instructions."""

    @property
    def _workdir(self) -> str:
        return self.layers.image.contents.workdir or HOME

    def on_top_of(self, lower: Sequence[LayerSpec]) -> list[LayerSpec]:
        """Return a layer for each step. Each sees those of `lower`, and those of the steps before it."""
        below = Stage("below-steps", BASE, ["USER root", *(layer.instruction for layer in lower)])
        is_reusable, made = all(layer.is_reusable for layer in lower), []
        for step in self.layers.image.contents.run:
            layer = LayerSpec(f"run-{step.name}", self._gathered(step, below), is_reusable=is_reusable, is_step=True)
            below = Stage(f"with-{layer.name}", below, [layer.instruction])
            made.append(layer)
        return made

    def _inputs(self, step: Step, below: Stage) -> Stage:
        """They get the owner and the time that the app's files have, since a step may record those."""
        contents = self.layers.image.contents
        copy = Copy(["."], f"/out{self._workdir}", Stage(inputs_context(step)))
        command = arguments(["python3", "/steps/seal.py", places.users_folder(contents, self._workdir)])
        return Stage(f"sealed-{inputs_context(step)}", TOOLS, [copy, Run(command, [places.lower(below)])])

    def _running(self, step: Step, below: Stage, inputs: Stage | None) -> Stage:
        mounts = [Mount(_RUNNER, "run_step.sh", STEPS)]
        if tools := tools_stage(self.layers, toolsets.of_step(step)):
            site = f"{PREFIX}/lib/python{versions.python_minor(self.layers.lock.resolved['python'])}/site-packages"
            mounts.append(Mount(TOOLS_FOLDER, TOOLS_IN_STAGE, tools))
            mounts.append(Mount(f"{site}/{TOOLS_PATH_FILE}", TOOLS_PATH_SCRIPT, STEPS))
        command = Run(
            arguments(["/bin/bash", _RUNNER, step.name, self._workdir, step.command]), mounts, is_offline=True
        )
        user = ["ENV HOME=/root USER=root"] if step.root else ["USER 1000:100"]
        instructions: list[Instruction] = [*([output_of(inputs)] if inputs else []), *self.variables, *user]
        comment = f"The step '{step.name}' runs on the target platform. Only what it writes reaches the image."
        return Stage(f"step-{step.name}", below, [*instructions, command], comment)

    def _gathered(self, step: Step, below: Stage) -> Stage:
        inputs = self._inputs(step, below) if step.inputs else None
        mounts = [places.lower(below), Mount("/after", origin=self._running(step, below, inputs))]
        mounts += [Mount("/inputs", "/out", inputs)] if inputs else []
        gather = Run(arguments(["python3", "/steps/step_layer.py", f"{MARKS}/{step.name}", self._workdir]), mounts)
        return Stage(f"run-{step.name}", INTERPRETER, [steps("step_layer.py"), gather])
