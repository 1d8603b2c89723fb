"""The kinds of value in a matrix: each is read forgivingly, and can only ever be text to a build."""

import re
from collections.abc import Callable
from datetime import date
from pathlib import PurePosixPath
from typing import Annotated, Any, TypeVar

from packaging.utils import canonicalize_name
from pydantic import AfterValidator, BeforeValidator, WithJsonSchema

from buildkit.project import locations
from buildkit.registry.reference import PATH, Reference
from buildkit.util import arch, versions

T = TypeVar("T")
_IMPORT_PATH = r"\w+(\.\w+)*[:.]\w+"
SEVERITIES = ("negligible", "low", "medium", "high", "critical")


def _as_list(value: Any) -> Any:
    return [item for item in value if item is not None] if isinstance(value, list) else [value]


def _matching(pattern: str, what: str, *, lower: bool = False) -> Callable[[str], str]:
    def check(text: str) -> str:
        text = text.strip().lower() if lower else text.strip()
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} is not {what}.")
        return text

    return check


def _one_line(text: str) -> str:
    if re.search("[\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029\ud800-\udfff]", text):
        raise ValueError("this holds a line break or control character. Write it on one line.")
    return text


def registry_prefix(text: str) -> str:
    """host[:port][/prefix], however it was typed."""
    text = re.sub(r"^https?://", "", text.strip().lower()).rstrip("/")
    try:
        Reference.parse(f"{text}/ray")
    except ValueError:
        shown = text.rpartition("@")[2]  # what stands before an @ would be a password
        raise ValueError(f"{shown!r} is not a registry. Write host[:port][/prefix], without credentials.") from None
    return text


def _image(text: str) -> str:
    Reference.parse(text.strip())
    return text.strip()


def requirement(text: str) -> str:
    """A Python requirement in its normal spelling, or a URL or path as it was typed."""
    return locations.requirement(_one_line(text.strip()))


def _folder_in_image(text: str) -> str:
    if ":" in text or not text.strip("/."):
        raise ValueError(f"{text!r} is the root, or holds ':'. Name another folder.")
    return str(PurePosixPath(_copy_destination(text)))


def _package_pattern(text: str) -> str:
    return canonicalize_name(_matching(r"[\w.*?-]+", "a package's name. Write it like 'torch' or 'acme-*'")(text))


def tag(text: str) -> str:
    """An image's tag, with room for -aarch64."""
    return _matching(r"\w[\w.-]{0,110}", "usable as a tag. Use letters, digits, '.', '_' and '-'")(text)


def _copy_path(text: str) -> str:
    if not text or re.search(r"""[$"'\\*?\[\]]|<<""", _one_line(text)):
        raise ValueError(f"{text!r} holds one of $ \" ' \\ * ? [ ] <<, which Docker interprets. Rename it.")
    if ".." in PurePosixPath(text).parts:
        raise ValueError(f"{text!r} holds '..'. Keep files in or below the matrix's folder.")
    return text


def _copy_source(text: str) -> str:
    if text.startswith("/"):
        raise ValueError(f"{text!r} is absolute. Give it relative to the matrix file.")
    if "*" in text:
        raise ValueError(f"{text!r} is a pattern, and none is expanded here. Name the folder, or each file.")
    return _copy_path(text)


def _copy_destination(text: str) -> str:
    if not text.startswith("/"):
        raise ValueError(f"{text!r} is not absolute. Give the whole path in the image.")
    return _copy_path(text)


def is_serve_config(text: str) -> bool:
    """Whether the value of `serve` names a file, and not an import path."""
    return text.lower().endswith((".yaml", ".yml"))


def _serve_entry(text: str) -> str:
    what = "an import path or a Serve config. Write it like 'shop.api:app' or 'serve.yaml'"
    return _one_line(text.strip()) if is_serve_config(text.strip()) else _matching(_IMPORT_PATH, what)(text)


def _reason(text: str) -> str:
    if not text.strip():
        raise ValueError("this is empty. Say why the finding cannot harm you.")
    return _one_line(" ".join(text.split()))


def _env_value(text: str) -> str:
    """Nothing expands a variable here, so one that is named is a mistake. `$$` is a dollar sign."""
    parts = text.split("$$")
    for part in parts:
        if found := re.search(r"\$(?:[{(]\w*[})]?|[A-Za-z_]\w*)", part):
            is_path = found[0].strip("${}()") == "PATH"
            instead = "List the folders under 'path'" if is_path else "Spell the value out"
            raise ValueError(f"{found[0]} would not be expanded. {instead}, or write $$ for a dollar sign.")
    return "$".join(parts)


def _day(value: Any) -> Any:
    """pydantic would take a number for seconds since 1970."""
    if isinstance(value, str) and not re.fullmatch(r"\d{4}-\d\d-\d\d", value):
        raise ValueError(f"{value!r} is not a day. Write it like 2027-01-31.")
    return value


_Scalar = WithJsonSchema({"type": ["string", "number"]})
_AnyScalar = WithJsonSchema({"type": ["string", "number", "boolean", "null"]})

Many = Annotated[tuple[T, ...], BeforeValidator(_as_list)]
Line = Annotated[str, AfterValidator(_one_line)]
Value = Annotated[Line, BeforeValidator(lambda value: "" if value is None else value), _AnyScalar]
EnvValue = Annotated[Value, AfterValidator(_env_value)]
Arch = Annotated[str, AfterValidator(arch.normalize)]
RayVersion = Annotated[str, AfterValidator(versions.normalize_ray), _Scalar]
PythonVersion = Annotated[str, AfterValidator(versions.normalize_python), _Scalar]
OperatorVersion = Annotated[str, AfterValidator(tag), _Scalar]
Registry = Annotated[str, AfterValidator(registry_prefix)]
ImageName = Annotated[str, AfterValidator(_image)]
PipEntry = Annotated[str, AfterValidator(requirement)]
CopySource = Annotated[str, AfterValidator(_copy_source)]
CopyDestination = Annotated[str, AfterValidator(_copy_destination)]
Repository = Annotated[
    str, AfterValidator(_matching(PATH.pattern, "a repository name. Use lower case, digits, '-' and '/'"))
]
Name = Annotated[
    str, AfterValidator(_matching(r"[a-z0-9][a-z0-9._-]{0,47}", "a name. Use letters, digits, '.' and '-'", lower=True))
]
AptEntry = Annotated[
    str,
    AfterValidator(_matching(r"[a-z0-9][a-z0-9+.-]+(=[\w.+:~-]+)?", "a system package. Write name or name=version")),
]
CondaEntry = Annotated[
    str, AfterValidator(_matching(r"([\w.-]+::)?\w[ -.0-~]*", "a conda package. Write it like gdal or gdal>=3.8"))
]
Variable = Annotated[str, AfterValidator(_matching(r"[A-Za-z_]\w*", "a variable name. Use letters, digits and '_'"))]
LabelKey = Annotated[
    str, AfterValidator(_matching(r"\w[\w./-]*", "a label key. Use letters, digits, '.', '-' and '/'"))
]
Module = Annotated[str, AfterValidator(_matching(r"\w+(\.\w+)*", "a module. Write it like 'ray.data'"))]
GoPackage = Annotated[
    str, AfterValidator(_matching(r"\.|(\./)?\w[\w./-]*", "a folder of the module. Write it like './cmd'"))
]
Url = Annotated[str, AfterValidator(_matching(r"https?://\S+", "a URL. Start it with https://"))]
ImageFolder = Annotated[str, AfterValidator(_folder_in_image)]
PackagePattern = Annotated[str, AfterValidator(_package_pattern)]
ServeEntry = Annotated[str, AfterValidator(_serve_entry)]
UrlPath = Annotated[str, AfterValidator(_matching(r"/[!-~]*", "a URL's path. Start it with /"))]
Severity = Annotated[
    str,
    AfterValidator(_matching("|".join(SEVERITIES), f"a severity. Choose from: {', '.join(SEVERITIES)}", lower=True)),
]
AdvisoryId = Annotated[str, AfterValidator(_matching(r"\w+-[\w.:-]+", "an advisory's id. Write it like CVE-2026-1234"))]
Reason = Annotated[str, AfterValidator(_reason)]
Day = Annotated[date, BeforeValidator(_day)]
