"""Every name that an earlier release offered, at its old place, with a DeprecationWarning.

An import hook does it, so that no other module need know, and nothing is imported before it is asked for.
"""

import functools
import importlib
import operator
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# Paths are below `buildkit`. Old module -> the modules that hold its names now.
_MODULES = {
    **{name: [f"util.{name}"] for name in ("arch", "files", "progress", "settings", "tasks", "versions", "yamlfile")},
    **{name: [f"build.{name}"] for name in ("fingerprint", "project", "receipts")},
    **{name: [f"release.{name}"] for name in ("doctor", "local_registry", "pipeline", "record", "starter")},
    **{name: [f"docker.{name}"] for name in ("buildlog", "engine")},
    **{name: [f"lock.{name}"] for name in ("base", "source")},
    **{
        f"smoke.{name}": [f"smoke.ray.{name}"]
        for name in ("autoscaler_checks", "driver", "node_checks", "payloads", "scaled_cluster", "shell_checks")
    },
    "audit.half": ["audit.scanned"],
    "images": ["plan.images", "kinds.operator"],
    "junit": ["cli.junit"],
    "known_problems": ["kuberay.known_problems"],
    "lookup": ["audit.lookup"],
    "render": ["build.render", "kinds.templating", "kinds.ray.recipe"],
    "smoke.kuberay": ["smoke.ray.nodes", "kuberay.pods"],
    "smoke.operator_checks": ["smoke.operator.checks"],
    "smoke.ray_suite": ["smoke.ray.order"],
    "store": ["oci.store"],
    "tags": ["plan.tags"],
    "verify": ["publish.verify"],
}

# Module -> a name that has left it -> where that is now. A place that starts with ':' is in this file.
_RENAMED = {"Half": "audit.scanned:ScannedImage", "Candidate": "audit.scanned:ImageSource"}
_NAMES = {
    "audit": _RENAMED,
    "audit.scanned": _RENAMED,
    "build": {
        **{name: f"build.image:{name}" for name in ("Options", "build")},
        **{name: f"docker.builds:{name}" for name in ("network_secrets", "run_logged")},
        "runs_on_target": ":_runs_on_target",
    },
    "cli.checking": {"check": "cli.clusters:check"},
    "lock.inputs": {"operator_inputs": "kinds.operator:operator_inputs"},
    "lock.source": {"without_passwords": "util.redact:without_login"},
    "oci.transport": {"is_passing": "oci.transport:is_transient"},
    "plan": {
        "make_plan": "kinds:make_plan",
        "MAX_TARGETS": "kinds.ray.cells:MAX_TARGETS",
        "Cell": "kinds.ray.cells:Cell",
    },
    "release": {
        **{name: f"release.steps:{name}" for name in ("Policy", "publish", "publisher", "read_receipts", "release")},
        "verify_image": "release.verifying:verify_image",
    },
    "smoke.control_plane": {"Planes": "smoke.control_plane:ControlPlanes"},
    "smoke.lab": {"Subject": "smoke.lab:LoadedImage"},
    "smoke.ray.node_checks": {
        "Trial": "smoke.ray.node_checks:ClusterMember",
        **{name: f"smoke.ray.init_checks:{name}" for name in ("INIT", "init_closed_port", "init_live_head")},
    },
}

# Arguments and fields, old -> new; and by module, the functions, methods and classes that had one of them.
_WORDS = {
    "half": "scanned",
    "halves": "siblings",
    "candidate": "source",
    "candidates": "sources",
    "subject": "loaded",
    "subjects": "all_loaded",
    "trial": "member",
}
_REWORDED = {
    "audit": ["judge"],
    "audit.scanned": ["ScannedImage", "ScannedImage.read"],
    "smoke.emulator": ["require_emulator"],
    "smoke.lab": ["LoadedImage", "Lab.load", "Lab.run", "emulator_env"],
    "smoke.operator.checks": ["Deployment", "run"],
    "smoke.ray.autoscaler_checks": ["run"],
    "smoke.ray.node_checks": ["ClusterMember"],
    "smoke.ray.nodes": ["Node", "Cluster.start"],
    "smoke.ray.order": ["run"],
    "smoke.ray.scaled_cluster": ["ScaledCluster"],
    "smoke.ray.shell_checks": ["Shell"],
    "smoke.session": ["Tester.test"],
}


def _runs_on_target(dockerfile: str) -> bool:
    steps = _find("kinds.own_template:last_stage")(dockerfile)
    return any(re.match(r"(RUN|ADD|COPY(?! --link --from=\w+ /out/ /))\b", step, re.I) for step in steps)


def _objection(self: Any, level: str, suite: str) -> str | None:
    smoke = self.evidence
    if smoke is None or not (smoke.results or smoke.inherited):
        return "is untested"
    if not smoke.passed:
        return "failed " + ", ".join(result.check for result in _find("results:failures")(smoke.results))
    if smoke.suite != suite:
        return "was tested with other checks"
    is_covered = smoke.level in _find("results:LEVELS") and _find("results:covers")(smoke.level, level)
    return None if is_covered else f"was tested only at level {smoke.level}"


def _orphans(self: Any) -> Any:
    return _find("release.prune:orphans")(self)


def _lock_operator(self: Any, image: Any, inputs: Any, old: Any) -> Any:
    return self.project.kind(image).resolve(self, image, inputs, old)


def _source_digest(self: Any) -> Any:
    return _find("util.files:hash_tree")(self.folder, _find("build.format1:UNHASHED"))


# Module -> a method or property that has left its class -> its stand-in, and what to use instead.
_MEMBERS: dict[str, dict[str, tuple[Any, str]]] = {
    "build.project": {"Project.orphans": (_orphans, "release.prune.orphans")},
    "build.receipts": {"Receipt.objection": (_objection, "smoke.suite.checks_of(image).objection")},
    "lock.resolve": {"Locker.operator": (_lock_operator, "kinds.operator.OperatorKind.resolve")},
    "lock.source": {"Source.digest": (property(_source_digest), "build.fingerprint.inputs_of")},
}


def _find(place: str) -> Any:
    module, _, name = place.partition(":")
    return getattr(importlib.import_module(f"buildkit.{module}"), name) if module else globals()[name]


def _warn(old: str, new: str) -> None:
    """Blame the caller's line, beyond this file and the import system."""
    frame, level = sys._getframe(), 1
    while frame.f_back and (frame.f_code.co_filename == __file__ or "importlib" in frame.f_code.co_filename):
        level += "importlib._bootstrap" not in frame.f_code.co_filename  # `warn` passes over those itself
        frame = frame.f_back
    warnings.warn(f"{old} is deprecated: use {new}, or buildkit.api.", DeprecationWarning, stacklevel=level)


def _deprecated(member: Any, old: str, new: str) -> Any:
    if isinstance(member, property):
        return property(_deprecated(member.fget, old, new))

    @functools.wraps(member)
    def call(*arguments: Any, **keywords: Any) -> Any:
        _warn(old, new)
        return member(*arguments, **keywords)

    return call


def _taking_old_words(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        for old in keywords.keys() & _WORDS.keys():
            _warn(f"the argument {old}", _WORDS[old])
            keywords[_WORDS[old]] = keywords.pop(old)
        return function(*arguments, **keywords)

    return call


def _reword(module: ModuleType, dotted: str) -> None:
    outer, _, inner = dotted.partition(".")
    owner, name = (getattr(module, outer), inner) if inner else (module, outer)
    found = vars(owner)[name]
    if isinstance(found, type):
        for old, new in _WORDS.items():
            if new in found.__init__.__code__.co_varnames:  # type: ignore[misc]
                setattr(found, old, _deprecated(property(operator.attrgetter(new)), f"{name}.{old}", new))
        found.__init__ = _taking_old_words(found.__init__)  # type: ignore[misc]
    elif isinstance(found, classmethod):
        setattr(owner, name, classmethod(_taking_old_words(found.__func__)))
    else:
        setattr(owner, name, _taking_old_words(found))


def _moved_name(module: str, name: str) -> Any:
    if (place := _NAMES[module].get(name)) is None:
        raise AttributeError(f"module 'buildkit.{module}' has no attribute {name!r}")
    _warn(f"buildkit.{module}.{name}", "the recipe's fields" if place[0] == ":" else f"buildkit.{place}")
    return _find(place)


class _Restoring(SourceFileLoader):
    """Loads one of today's modules, and gives it back what it has lost."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        short = module.__name__.removeprefix("buildkit.")
        if short in _NAMES:
            vars(module)["__getattr__"] = functools.partial(_moved_name, short)
        for dotted in _REWORDED.get(short, ()):
            _reword(module, dotted)
        for dotted, (member, instead) in _MEMBERS.get(short, {}).items():
            owner, name = dotted.split(".")
            setattr(getattr(module, owner), name, _deprecated(member, dotted, f"buildkit.{instead}"))


class _OldModule(ModuleType):
    """Reads and writes the names of the modules that took its place."""

    def _homes(self) -> list[ModuleType]:
        return [importlib.import_module(f"buildkit.{new}") for new in _MODULES[self.__name__.removeprefix("buildkit.")]]

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            lost = (_NAMES.get(home.__name__.removeprefix("buildkit."), {}) for home in self._homes())
            return [each for names in (*map(vars, self._homes()), *lost) for each in names if each[0] != "_"]
        if not name.startswith("__"):
            for home in self._homes():
                with suppress(AttributeError):
                    return getattr(home, name)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        homes = [] if name.startswith("__") else [home for home in self._homes() if name in vars(home)]
        vars(homes[0] if homes else self)[name] = value


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        package, _, short = name.partition(".")
        if package != "buildkit":
            return None
        if short in _MODULES:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        spec = PathFinder.find_spec(name, path) if any(short in t for t in (_NAMES, _REWORDED, _MEMBERS)) else None
        if spec and spec.origin:
            spec.loader = _Restoring(name, spec.origin)
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        _warn(module.__name__, f"buildkit.{_MODULES[module.__name__.removeprefix('buildkit.')][0]}")


def install() -> None:
    """Put the hook in place."""
    sys.meta_path.insert(0, _Finder())
