"""Old names of building, the store and the engine."""

import re
from typing import Any

from buildkit._old import Moved, find


def _runs_on_target(dockerfile: str) -> bool:
    steps = find("kinds.own_template:last_stage")(dockerfile)
    return any(re.match(r"(RUN|ADD|COPY(?! --link --from=\w+ /out/ /))\b", step, re.I) for step in steps)


def _spare(self: Any, layout: Any) -> None:
    self.stub_known_blobs(layout)


def _take_layout(self: Any, folder: Any) -> Any:
    self.take_blobs(folder)
    return self.exported(folder)


MOVED = Moved(
    modules={
        **{name: [f"docker.{name}"] for name in ("buildlog", "engine")},
        "render": ["build.render", "kinds.templating", "kinds.ray.recipe"],
        "store": ["oci.store"],
    },
    names={
        "build": {
            **{name: f"build.image:{name}" for name in ("Options", "build")},
            **{name: f"docker.builds:{name}" for name in ("network_secrets", "run_logged")},
            "runs_on_target": "_old.build:_runs_on_target",
        },
        "kinds.ray.recipe": {name: f"kinds.ray.source_layers:{name}" for name in ("Layer", "wheel_layers")},
        "oci.transport": {"is_passing": "oci.transport:is_transient"},
    },
    members={
        "oci.packing": {"Packer.spare": (_spare, "oci.packing.Packer.stub_known_blobs")},
        "oci.store": {"Store.take_layout": (_take_layout, "oci.store.Store.take_blobs")},
    },
)
