"""Read a traceback of the user's code, and choose the remedy that fits it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from buildkit.checks.audit import ScannedImage, libraries
from buildkit.checks.smoke.ray.gpu_checks import has_cuda
from buildkit.kuberay.serve_config import Config
from buildkit.results import Verdict, failed, too_slow
from buildkit.runtime.logs import EXCEPTION, last_exception, last_words, missing_variable, plain_lines, shows_timeout

_MISSING_LIBRARY = re.compile(r"([\w.+-]+\.so[\w.]*): cannot open shared object file")
_MISSING_MODULE = re.compile(r"No module named '([\w.]+)'")
_MISSING_SETTING = re.compile(r"environment variable|validation errors? for \w*Settings", re.I)
_NO_NETWORK = re.compile(
    r"name resolution|NameResolutionError|Name or service not known|Network is unreachable|couldn't connect to 'http"
)
_NO_DRIVER = re.compile(
    r"no NVIDIA driver|No CUDA GPUs are available|CUDA driver version is insufficient|cudaErrorInsufficientDriver"
    r"|NVML Shared Library Not Found|no CUDA-capable device|0 active drivers"
)
_DRIVER_REMEDY = (
    "The test has no GPU. It excuses that only if the image has CUDA packages or the Serve config sets num_gpus, and "
    "never for a replica that asks for no GPU. Ask for one, or make the code work without it."
)


def _missing_library(output: str) -> str | None:
    """Code often tries one library and goes on without it, so the last one counts."""
    return next(reversed(_MISSING_LIBRARY.findall(output)), None)


def names_gpu_driver(message: str) -> bool:
    """Say whether an exception or a warning is about the driver that only a node with a GPU has."""
    return bool(_NO_DRIVER.search(message) or libraries.GPU_DRIVER.match(_missing_library(message) or ""))


def wants_gpu(deployments: Sequence[Config]) -> bool:
    """Say whether any of these Serve deployments asks for a GPU."""
    bundles = (bundle for each in deployments for bundle in each.get("placement_group_bundles") or ())
    options = (each.get("ray_actor_options") or {} for each in deployments)
    return any(bundle.get("GPU") for bundle in bundles) or any(each.get("num_gpus") for each in options)


def is_meant_for_gpu(scanned: ScannedImage) -> bool:
    """Say whether the image has CUDA, or its Serve config asks for a GPU."""
    application = scanned.source.planned and scanned.source.planned.application
    applications = application.config["applications"] if application and application.config else ()
    return has_cuda(scanned) or any(wants_gpu(each.get("deployments") or ()) for each in applications)


def lacks_only_gpu_driver(outputs: Sequence[str]) -> bool:
    """Say whether the driver's exception is the last in each output that has one. Code may have handled the others."""
    exceptions = list(filter(None, map(last_exception, outputs)))
    return bool(exceptions) and all(map(names_gpu_driver, exceptions))


def cause_of(output: str) -> str:
    """Return the last exception in a program's output, or else its last lines."""
    lines = plain_lines(output)
    for index in reversed(range(len(lines))):
        if EXCEPTION.fullmatch(lines[index]):
            return " | ".join(lines[index : index + 3])[:500]
    return last_words(output, 4)


def _remedy(scanned: ScannedImage, output: str) -> str:
    if names_gpu_driver(last_exception(output)):
        return _DRIVER_REMEDY
    if variable := missing_variable(output):
        return f"If {variable} is an environment variable, give it to the tests:  test: {{env: {{{variable}: VALUE}}}}"
    if _MISSING_SETTING.search(output):
        return "If the application needs environment variables, give them to the tests under 'test.env'."
    if _NO_NETWORK.search(output):
        return (
            "Tests have no network. Put what is downloaded into the image: a model under 'models', and packages and "
            "code in the project instead of a runtime_env. A variable under 'test.env' can switch a service off."
        )
    if found := _MISSING_MODULE.search(output):
        return f"The image has no module {found[1]}. Correct the name, or add its package to the dependencies."
    return ""


def failure(scanned: ScannedImage, detail: str, outputs: Sequence[str]) -> Verdict:
    """Fail a check, given the output of each thing that failed. The remedy of a known cause replaces the check's."""
    output, exceptions = "\n".join(outputs), list(filter(None, map(last_exception, outputs)))
    library = _missing_library(output)
    if library is None or libraries.GPU_DRIVER.match(library):
        verdict = too_slow if all(map(shows_timeout, exceptions or [output])) else failed
        return replace(verdict(detail), remedy=_remedy(scanned, output))
    # The loader stops at the first library that it lacks. The audit knows the others.
    missing = {module: names for module, names in libraries.missing_libraries(scanned).items() if library in names}
    remedy = libraries.remedy_for(scanned, [library, *(name for names in missing.values() for name in names)], missing)
    return replace(failed(f"{detail}. In all, {libraries.describe(missing)}" if missing else detail), remedy=remedy)
