"""Old names of tags, publishing and scanning."""

from dataclasses import replace
from typing import Any

from buildkit._old import Moved, find


def _refuse_overwrites(self: Any, outcomes: Any) -> None:
    is_protected = find("publish.conflicts:is_protected")
    for outcome in outcomes:
        moving = [each for each in outcome.changes if each.action == "moving" and is_protected(each, self.overwrite)]
        find("publish.conflicts:refuse_conflicts")(outcome.image, [replace(each, is_conflict=True) for each in moving])


MOVED = Moved(
    modules={"tags": ["plan.tags"], "verify": ["publish.verify"]},
    names={
        "publish.lists": {name: f"build.published:{name}" for name in ("note", "proof_tag")},
        "scan.mending": {"Prospect": "scan.mending:PatchEffect", "prospects": "scan.mending:patch_effects"},
        **{module: {"Prospect": "scan.mending:PatchEffect"} for module in ("scan", "scan.verdicts")},
    },
    members={
        "publish": {"Publisher.refuse_overwrites": (_refuse_overwrites, "publish.conflicts.refuse_conflicts")},
    },
)
