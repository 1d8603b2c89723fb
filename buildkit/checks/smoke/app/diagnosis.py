"""Read a traceback of the user's code, and choose the remedy that fits it."""

import re
from dataclasses import replace

from buildkit.checks.audit import ScannedImage, libraries
from buildkit.results import Verdict, failed
from buildkit.runtime.logs import last_words, missing_variable, plain_lines

_EXCEPTION = re.compile(r"(?:\w+\.)*\w*(?:Error|Exception|Exit)(?:\(\w+\))?: .+")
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


def _missing_library(output: str) -> str | None:
    """Code often tries one library and goes on without it, so the last one counts."""
    return next(reversed(_MISSING_LIBRARY.findall(output)), None)


def needs_gpu_driver(output: str) -> bool:
    """Say whether a program failed because the test machine gives its containers no GPU."""
    return bool(_NO_DRIVER.search(output) or libraries.GPU_DRIVER.match(_missing_library(output) or ""))


def cause_of(output: str) -> str:
    """Return the last exception in a program's output, or else its last lines."""
    lines = plain_lines(output)
    for index in reversed(range(len(lines))):
        if _EXCEPTION.fullmatch(lines[index]):
            return " | ".join(lines[index : index + 3])[:500]
    return last_words(output, 4)


def _remedy(scanned: ScannedImage, output: str) -> str:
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


def failure(scanned: ScannedImage, detail: str, output: str) -> Verdict:
    """Fail a check. If `output` shows a cause that we know, its remedy replaces the check's own."""
    library = _missing_library(output)
    if library is None or libraries.GPU_DRIVER.match(library):
        return replace(failed(detail), remedy=_remedy(scanned, output))
    # The loader stops at the first library that it lacks. The audit knows the others.
    missing = {module: names for module, names in libraries.missing_libraries(scanned).items() if library in names}
    remedy = libraries.remedy_for(scanned, [library, *(name for names in missing.values() for name in names)], missing)
    return replace(failed(f"{detail}. In all, {libraries.describe(missing)}" if missing else detail), remedy=remedy)
