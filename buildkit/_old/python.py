"""Old names of Python projects, their packages and `init`."""

from typing import Any

from buildkit._old import Moved, find

_IN_LOCK = (
    *("advice", "index", "indexes", "interpreter", "layers", "locations", "packages"),
    *("pyproject", "router", "sdists", "uv", "wanted", "wheels"),
)


def _locked_version(self: Any, name: str, environment: dict[str, str]) -> Any:
    return find("lock.python.readers:of")(self).locked_versions(environment).get(name)


def _locked_name(self: Any, folder: Any) -> Any:
    return find("_old.uvlock:locked_name")(self, folder)


def _lend_locked(self: Any, wanted: Any, mirror: str | None) -> None:
    find("_old.uvlock:lend_locked")(self, wanted, mirror)


MOVED = Moved(
    modules={
        **{f"lock.{name}": [f"lock.python.{name}"] for name in _IN_LOCK},
        "lock.uvlock": ["_old.uvlock"],
        **{old: ["commands.init"] for old in ("starter", "release.starter")},
    },
    names={
        "cli.machine": {"init": "cli.starting:init"},
        "kinds.app.planning": {name: f"kinds.app.defaults:{name}" for name in ("ray_requirements", "pinned_python")},
        "lock.inputs": {name: f"lock.python.inputs:{name}" for name in ("ray_inputs", "wanted_by")},
    },
    members={
        "lock.python.pyproject": {
            "PythonProject.locked_version": (_locked_version, "readers.of(project).locked_versions"),
            "PythonProject.locked_name": (_locked_name, "readers.of(project).export"),
            "PythonProject.lend_locked": (_lend_locked, "lock.python.sources.all_wanted"),
        }
    },
)
