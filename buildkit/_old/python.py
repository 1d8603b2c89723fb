"""Old names of Python projects, their packages and `init`."""

from buildkit._old import Moved

_IN_LOCK = (
    *("advice", "index", "indexes", "interpreter", "layers", "locations", "packages"),
    *("pyproject", "router", "sdists", "uv", "uvlock", "wanted", "wheels"),
)


MOVED = Moved(
    modules={
        **{f"lock.{name}": [f"lock.python.{name}"] for name in _IN_LOCK},
        **{old: ["commands.init"] for old in ("starter", "release.starter")},
    },
    names={
        "cli.machine": {"init": "cli.starting:init"},
        "kinds.app.planning": {name: f"kinds.app.defaults:{name}" for name in ("ray_requirements", "pinned_python")},
        "lock.inputs": {name: f"lock.python.inputs:{name}" for name in ("ray_inputs", "wanted_by")},
    },
)
