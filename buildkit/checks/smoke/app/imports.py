"""The check that what an image holds can be imported."""

import re
from collections.abc import Iterable

from buildkit.checks.audit import ImageSource
from buildkit.checks.smoke.app import diagnosis
from buildkit.checks.smoke.ray.shell_checks import Shell
from buildkit.errors import first_few
from buildkit.kuberay.serve_config import Config
from buildkit.results import Verdict, check, passed, skipped
from buildkit.runtime import payload
from buildkit.runtime.lab import LIFETIME

SECONDS_FOR_EACH = 120
_NAME = re.compile(r"([A-Za-z0-9][\w.-]*)\s*($|[\[(<>=!~;@])")


def _names(requirements: Iterable[str]) -> list[str]:
    """A path or a URL has no name here. The lock's entries supply it."""
    return [found[1] for found in map(_NAME.match, requirements) if found]


def import_paths(config: Config | None) -> list[str]:
    """Return those of the Serve config. One with a runtime_env is left to `app-serves`, where Ray applies that."""
    return [each["import_path"] for each in config["applications"] if not each.get("runtime_env")] if config else []


def _wanted(source: ImageSource) -> dict[str, object]:
    """Return the input of payloads/imports.py."""
    application, lock = source.planned and source.planned.application, source.lock
    entries = lock.entries() if lock else []
    return {
        "packages": [
            *_names([*source.expected.pip, *(lock.inputs.get("pip", ()) if lock else ())]),
            *(entry.name for entry in entries if {"file", "git", "url"} & entry.origin.keys()),
            *(application.dependencies if application else ()),
        ],
        "own": [entry.name for entry in entries if "folder" in entry.origin],
        "folder": source.expected.workdir if application else None,
        "import_paths": import_paths(application.config if application else None),
        "skip": source.expected.test.skip_imports,
    }


@check(
    "imports",
    "Correct the code or the dependency. If production never imports this module, or never runs this file, add its "
    "dotted name to the matrix:  test: {skip_imports: [NAME]}",
)
def imports(shell: Shell) -> Verdict:
    scanned = shell.loaded.scanned
    wanted = _wanted(scanned.source) | {"seconds": shell.loaded.patience(SECONDS_FOR_EACH)}
    answer = payload.call(shell.container, "imports.load", LIFETIME, wanted=wanted)
    for_gpu = [name for name, problem in answer["modules"].items() if diagnosis.needs_gpu_driver(problem)]
    broken = {name: problem for name, problem in answer["modules"].items() if problem and name not in for_gpu}
    broken |= {name: problem for name, problem in answer["files"].items() if problem}
    if broken:
        by_cause: dict[str, list[str]] = {}
        for name, problem in broken.items():
            by_cause.setdefault(diagnosis.cause_of(problem), []).append(name)
        detail = "; ".join(f"{first_few(names, 5)}: {cause}" for cause, names in by_cause.items())
        return diagnosis.failure(scanned, f"cannot load {detail}", "\n".join(broken.values()))

    loaded = [name for name in answer["modules"] if name not in for_gpu]
    said = [f"imported {first_few(loaded, 12)}"] if loaded else []
    said += [f"compiled {len(answer['files'])} files of the project"] if answer["files"] else []
    verdict = passed if said else skipped
    said += [f"does not apply without a GPU driver: {', '.join(for_gpu)}"] if for_gpu else []
    said += [f"left out by skip_imports: {', '.join(answer['skipped'])}"] if answer["skipped"] else []
    return verdict("; ".join(said) or "the image adds no module to Ray's")
