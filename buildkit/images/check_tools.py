"""Make the tools of an image's checks for one architecture, in the stages that make those of a step."""

from pathlib import Path
from typing import cast

from buildkit.docker.builds import network_secrets, run_logged
from buildkit.docker.engine import BuildRequest, Engine
from buildkit.lock.inputs import RayLock
from buildkit.matrix.plan import toolsets
from buildkit.matrix.plan.images import Target
from buildkit.project.selection import Selection
from buildkit.project.snapshot import Copies, Snapshot
from buildkit.recipes import tools
from buildkit.recipes.ray import contexts
from buildkit.recipes.ray.layers import RayLayers
from buildkit.recipes.ray.run_steps import tools_stage
from buildkit.state import never_copied
from buildkit.state.fingerprint import Inputs
from buildkit.state.project import Project


def build(project: Project, engine: Engine, target: Target, inputs: Inputs) -> dict[str, Path]:
    """Return a tar of the tools of each check, by the check's name. A check that needs none has no entry."""
    image, lock, built = target.image.ray, cast("RayLock", inputs.lock), {}
    if image is None:
        return {}
    for check in image.contents.checks:
        toolset = toolsets.of_check(check)
        stage = tools_stage(RayLayers(image, lock, None, image.java), toolset)
        if stage is None:
            continue
        snapshots = {
            entry.context: Snapshot(Selection(contexts.of_package(project, image, entry), never_copied.of(project)))
            for entry in lock.entries(toolset.lists)
            if entry.context
        }
        scratch = project.new_scratch()
        folder, steps = tools.write_build(scratch, stage, lock.lists)
        built[check.name] = scratch / "tools.tar"
        output, given = {"type": "tar", "dest": str(built[check.name])}, Copies(snapshots, project.new_scratch)
        with network_secrets(project.mirrors, inputs.recipe.secrets()) as secrets:
            request = BuildRequest(folder, target.arch, output, inputs.arguments, {**steps, **given}, secrets)
            run_logged(engine, request, f"{target.id}.{toolset.name}", project.logs, project.progress)
    return built
