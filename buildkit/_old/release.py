"""Old names of the plan, the project and the steps of a release."""

from typing import Any

from buildkit._old import Moved, find


def _orphans(self: Any) -> Any:
    return find("commands.prune:orphans")(self)


MOVED = Moved(
    modules={
        **{
            name: [f"util.{name}"]
            for name in ("arch", "files", "progress", "settings", "tasks", "versions", "yamlfile")
        },
        **{name: [f"release.{name}"] for name in ("local_registry", "pipeline", "record")},
        **{old: ["commands.doctor", "release.preflight"] for old in ("doctor", "release.doctor")},
        "images": ["plan.images", "kinds.operator"],
        "junit": ["cli.junit"],
        "project": ["build.project"],
        "release.prune": ["commands.prune"],
    },
    names={
        "plan": {
            "make_plan": "kinds:make_plan",
            "MAX_TARGETS": "kinds.ray.cells:MAX_TARGETS",
            "Cell": "kinds.ray.cells:Cell",
        },
        "release": {
            **{
                name: f"release.steps:{name}" for name in ("Policy", "publish", "publisher", "read_receipts", "release")
            },
            "verify_image": "release.verifying:verify_image",
        },
    },
    members={"build.project": {"Project.orphans": (_orphans, "commands.prune.orphans")}},
)
