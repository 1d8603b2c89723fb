"""Old names of the plan, the project and the steps of a release."""

from typing import Any

from buildkit._old import Moved, find


def _orphans(self: Any) -> Any:
    return find("commands.prune:orphans")(self)


def _receipt(self: Any, target: Any) -> Any:
    return self.builds.receipt(target)


def _published(self: Any, target: Any) -> Any:
    return self.builds.published(target)


def _is_stored(self: Any, target: Any) -> Any:
    return self.builds.is_stored(target)


def _compare(self: Any, image: Any, receipts: Any) -> Any:
    return find("_old.pipeline:compare")(self, image, receipts)


def _describe(self: Any, target: Any, receipt: Any) -> Any:
    return self.attachments.with_sbom(target, receipt)


def _review(self: Any, receipt: Any) -> None:
    self.attachments.review(receipt)


def _outcome(self: Any, image: Any, targets: Any, given: Any = None) -> Any:
    return find("release.outcomes:outcome_of")(self.builds.with_receipts(given), image, targets, self.options.level)


def _objections(self: Any, outcome: Any, *, alone: bool) -> Any:
    return find("release.outcomes:objections")(outcome, self.options.level, alone=alone)


MOVED = Moved(
    modules={
        **{
            name: [f"util.{name}"]
            for name in ("arch", "files", "progress", "settings", "tasks", "versions", "yamlfile")
        },
        **{name: [f"release.{name}"] for name in ("local_registry", "pipeline", "record")},
        **{old: ["commands.doctor", "release.preflight"] for old in ("doctor", "release.doctor")},
        "release.rehearsal": ["_old.pipeline"],
        "images": ["plan.images", "kinds.operator"],
        "junit": ["cli.junit"],
        "project": ["build.project"],
        "release.prune": ["commands.prune"],
    },
    names={
        "build.earlier": {"is_unmarked": "_old.pipeline:is_unmarked"},
        "release.scanning": {"hold_back": "_old.pipeline:hold_back"},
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
    members={
        "build.project": {"Project.orphans": (_orphans, "commands.prune.orphans")},
        "release.pipeline": {
            "Pipeline.receipt": (_receipt, "build.current.Builds.receipt"),
            "Pipeline.published": (_published, "build.current.Builds.published"),
            "Pipeline.is_stored": (_is_stored, "build.current.Builds.is_stored"),
            "Pipeline.compare": (_compare, "release.gates.compare_gate"),
            "Pipeline.describe": (_describe, "release.attachments.Attachments.with_sbom"),
            "Pipeline.review": (_review, "release.attachments.Attachments.review"),
            "Pipeline.outcome": (_outcome, "release.outcomes.outcome_of"),
            "Pipeline.objections": (_objections, "release.outcomes.objections"),
        },
    },
)
