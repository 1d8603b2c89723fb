"""The check that what an image holds can be imported."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from buildkit.checks.audit import ImageSource, ScannedImage
from buildkit.checks.smoke.app import diagnosis
from buildkit.checks.smoke.ray.shell_checks import Shell
from buildkit.errors import first_few
from buildkit.kuberay.serve_config import Config
from buildkit.lock import conda_list
from buildkit.results import Verdict, check, passed, skipped, warned
from buildkit.runtime import payload
from buildkit.runtime.lab import LIFETIME
from buildkit.runtime.logs import plain_lines

SECONDS_FOR_EACH = 120
_NAME = re.compile(r"([A-Za-z0-9][\w.-]*)\s*($|[\[(<>=!~;@])")
# These are about a later version of a package, and say nothing against this image.
_FOR_DEVELOPERS = re.compile(r"\w*(Deprecat\w+|Future|Syntax|Experimental|Resource)Warning:|.*\bdeprecated\b", re.S)
_PROGRAMS = {"ffmpeg": "ffmpeg", "ffprobe": "ffmpeg", "sox": "sox", "tesseract": "tesseract-ocr"}
"""The Debian package of each program that Python packages are known to look for as they are imported."""


def _names(requirements: Iterable[str]) -> list[str]:
    """A path or a URL has no name here. The lock's entries supply it."""
    return [found[1] for found in map(_NAME.match, requirements) if found]


def import_paths(config: Config | None) -> list[str]:
    """Return those of the Serve config. One with a runtime_env is left to `app-serves`, where Ray applies that."""
    return [each["import_path"] for each in config["applications"] if not each.get("runtime_env")] if config else []


def own_packages(source: ImageSource) -> list[str]:
    """Return the names of the installed packages that are the project's own code."""
    return [entry.name for entry in (source.lock.entries() if source.lock else ()) if "folder" in entry.origin]


def _from_conda(source: ImageSource) -> list[str]:
    """Return the Python packages in those conda packages that the matrix or the project names."""
    environment = source.planned and source.planned.conda_environment
    specs = [*source.expected.conda, *(environment.specs.get(source.arch, ()) if environment else ())]
    named = set(map(conda_list.name_in, specs)) - {"pip", "setuptools"}
    packages = source.lock.conda_packages() if source.lock else []
    return [name for each in packages for name in each.supplies if named & {each.name, name}]


def _wanted(source: ImageSource) -> dict[str, object]:
    """Return the input of payloads/imports.py."""
    application, lock = source.planned and source.planned.application, source.lock
    entries = lock.entries() if lock else []
    return {
        "packages": [
            *_names([*source.expected.pip, *(lock.inputs.get("pip", ()) if lock else ())]),
            *(entry.name for entry in entries if {"file", "git", "url"} & entry.origin.keys()),
            *(application.dependencies if application else ()),
            *_from_conda(source),
        ],
        "own": own_packages(source),
        "folder": source.expected.workdir if application else None,
        "import_paths": import_paths(application.config if application else None),
        "skip": source.expected.test.skip_imports,
    }


def excused_for_gpu(scanned: ScannedImage, problems: Mapping[str, str]) -> list[str]:
    """Return the modules that a GPU's image cannot import only because the test has no driver."""
    lacking = [name for name, problem in problems.items() if diagnosis.lacks_only_gpu_driver([problem])]
    return lacking if lacking and diagnosis.is_meant_for_gpu(scanned) else []


def cannot_load(scanned: ScannedImage, broken: Mapping[str, str]) -> Verdict:
    """Fail a check, given the traceback of each thing that could not be loaded."""
    by_cause: dict[str, list[str]] = {}
    for name, problem in broken.items():
        by_cause.setdefault(diagnosis.cause_of(problem), []).append(name)
    detail = "; ".join(f"{first_few(names, 5)}: {cause}" for cause, names in by_cause.items())
    return diagnosis.failure(scanned, f"cannot load {detail}", list(broken.values()))


def with_warnings(verdict: Verdict, raised: Mapping[str, Sequence[str]]) -> Verdict:
    """Add the warnings that each import raised. One that may be about something that the image lacks is no pass."""
    by_text = {" | ".join(plain_lines(text))[:300]: name for name, texts in raised.items() for text in texts}
    serious = [text for text in by_text if not (_FOR_DEVELOPERS.match(text) or diagnosis.names_gpu_driver(text))]
    shown = [f"{by_text[text]} raised {text}" for text in dict.fromkeys([*serious, *by_text])]
    detail = f"{verdict.detail}; {first_few(shown, 8)}" if shown else verdict.detail
    if not serious:
        return replace(verdict, detail=detail)
    words = re.findall(r"\w+", " ".join(serious).lower())
    if packages := sorted({_PROGRAMS[word] for word in words if word in _PROGRAMS}):
        return replace(warned(detail), remedy=f"Add this to the matrix:  apt: [{', '.join(packages)}]")
    remedy = "If a warning names something that the app needs, add it to the dependencies, or under 'apt'."
    return replace(warned(detail), remedy=remedy)


@check(
    "imports",
    "Correct the code or the dependency. If production never imports this module, or never runs this file, add its "
    "dotted name to the matrix:  test: {skip_imports: [NAME]}",
    version=2,
)
def imports(shell: Shell) -> Verdict:
    scanned = shell.loaded.scanned
    earlier = shell.loaded.emulated and scanned.source.packages_imported_on
    wanted = _wanted(scanned.source) | {"seconds": shell.loaded.patience(SECONDS_FOR_EACH), "only_own": bool(earlier)}
    answer = payload.call(shell.container, "imports.load", LIFETIME, wanted=wanted)
    for_gpu = excused_for_gpu(scanned, answer["modules"])
    broken = {name: problem for name, problem in answer["modules"].items() if problem and name not in for_gpu}
    broken |= {name: problem for name, problem in answer["files"].items() if problem}
    if broken:
        return cannot_load(scanned, broken)

    loaded = [name for name in answer["modules"] if name not in for_gpu]
    said = [f"imported {first_few(loaded, 12)}"] if loaded else []
    said += [f"compiled {len(answer['files'])} files of the project"] if answer["files"] else []
    said += [f"its packages were not imported again, since they are those of {earlier[:19]}"] if earlier else []
    verdict = passed if said else skipped
    said += [f"does not apply without a GPU driver: {', '.join(for_gpu)}"] if for_gpu else []
    said += [f"left out by skip_imports: {', '.join(answer['skipped'])}"] if answer["skipped"] else []
    return with_warnings(verdict("; ".join(said) or "the image adds no module to Ray's"), answer["warnings"])
