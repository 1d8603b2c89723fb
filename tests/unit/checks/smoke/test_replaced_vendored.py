"""Once a lock replaces Ray's vendored packages, the check of the agent that uses them is of level standard."""

from dataclasses import replace

import pytest

from buildkit import lock, recipes
from buildkit.checks.smoke.ray import ray_suite
from buildkit.checks.smoke.suite import checks_of
from buildkit.lock import entries, files
from buildkit.runtime.lab import LoadedImage
from buildkit.state.project import Project
from tests.support import images
from tests.support.tools import locked_project

PSUTIL = entries.Entry("psutil", "7.9", "", ["0" * 64], {"into": "ray/thirdparty_files", "replaces": "7.2.2"})


@pytest.mark.parametrize(("lists", "level"), [({}, "full"), ({files.VENDORED: entries.listing([PSUTIL])}, "standard")])
def test_the_level_that_requires_runtime_env_also_runs_it(tmp_path, lists, level):
    project = Project(locked_project(tmp_path))
    before = lock.current(project, project.plan.images[0])
    files.write(project.folder(project.plan.images[0]), replace(before, lists={**before.lists, **lists}))
    (image,) = project.plan.images
    assert [check.level for check in checks_of(image).checks if check.name == "runtime-env"] == [level]

    dockerfile = recipes.recipe_of(project, image, lock.current(project, image)).dockerfile
    is_labelled = 'io.ray-buildkit.vendored="psutil=7.9"' in dockerfile
    assert is_labelled == ("/steps/vendored.py" in dockerfile) == bool(lists)
    made = images.make(project.store, "amd64", {}, Labels={"io.ray-buildkit.vendored": "x"} if is_labelled else {})
    loaded = LoadedImage(images.scanned(project.store, made), "", "native")
    for is_full in (False, True):
        names = [check.name for check in ray_suite._planned(loaded, is_full=is_full)]
        assert names.count("runtime-env") == (is_full or level == "standard")
