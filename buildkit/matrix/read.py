"""Read a matrix file, and report what is wrong with it by file and line."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from buildkit.errors import BadInput
from buildkit.matrix import model, other_keys, values
from buildkit.util import yamlfile

_EXAMPLE = "example-operator"
_PLAIN_WORDS = {
    "missing": "this key is required. Add it.",
    "too_short": "this is empty. Give at least one value.",
    "string_type": "expected a single value here, not a list or mapping.",
    "model_type": "expected 'key: value' lines here.",
    "dict_type": "expected 'key: value' lines here.",
}


@dataclass(frozen=True)
class MatrixFile:
    """A matrix, with the document that knows each key's line."""

    path: Path
    matrix: model.Matrix
    document: Any
    tags: tuple[str, ...] = ()
    """What apps are published as, instead of their version and `latest`."""

    def error(self, key: tuple[str | int, ...], cause: str, remedy: str) -> BadInput:
        return BadInput(f"{self.path}:{yamlfile.line_of(self.document, key)}: {cause}.", remedy)


def load(path: Path, overrides: Mapping[str, str] | None = None) -> MatrixFile:
    """`overrides` replaces values by dotted key, like `registry` or `operator.source`. `tags` holds those of --tag."""
    if not path.exists():
        raise BadInput(f"{path} does not exist.", "Run `ray-buildkit init` to write one, or name it with -f.")
    return loads(yamlfile.read_text(path), path, overrides)


def loads(text: str, path: Path, overrides: Mapping[str, str] | None = None) -> MatrixFile:
    """As `load`, from text."""
    documents = yamlfile.parse(text, str(path))
    if len(documents) > 1:
        line = yamlfile.line_of(documents[1])
        raise BadInput(f"{path}:{line}: a second YAML document starts here.", "Remove the '---' above it.")
    document = documents[0] if documents else yamlfile.Map()
    if not isinstance(document, yamlfile.Map):
        raise BadInput(f"{path}:1: expected 'key: value' lines.", "`ray-buildkit init` writes an example.")
    stated = str(document.get("version"))
    if stated.isdecimal() and len(stated) < 9 and int(stated) > model.FORMAT:
        raise BadInput(
            f"{path}:{yamlfile.line_of(document, ['version'])}: this release reads matrix version "
            f"{model.FORMAT}, not {stated}.",
            "Upgrade ray-buildkit.",
        )
    overrides = dict(overrides or {})
    tags = _tags(overrides.pop("tags", None))
    try:
        matrix = model.Matrix.model_validate(_overridden(document, overrides))
    except ValidationError as error:
        raise BadInput("\n".join(_explain_all(error, document, path, overrides))) from None
    return MatrixFile(path, matrix, document, tags)


def _tags(given: str | None) -> tuple[str, ...]:
    try:
        return () if given is None else tuple(dict.fromkeys(map(values.tag, given.split("\n"))))
    except ValueError as error:
        raise BadInput(f"--tag: {error}") from None


def _overridden(document: Mapping[str, Any], overrides: Mapping[str, str]) -> dict[str, Any]:
    merged = dict(document)
    operator = merged.get("operator")
    if "operator.source" in overrides and isinstance(operator, dict) and operator.get("repository") == _EXAMPLE:
        merged["operator"] = {**operator, "repository": None}  # another controller must not take the example's name
    for dotted, value in overrides.items():
        key, _, inner = dotted.partition(".")
        if not inner:
            merged[key] = value
        elif isinstance(section := merged.get(key) or {}, dict):
            merged[key] = {**section, inner: value}
    return merged


def _explain_all(error: ValidationError, document: Any, path: Path, overrides: Mapping[str, str]) -> list[str]:
    problems = error.errors()
    # A list whose entries are wrong also counts as empty, which would only confuse.
    parents = {problem["loc"][:-1] for problem in problems}
    lines = []
    for problem in sorted(problems, key=lambda each: each["type"] != "extra_forbidden")[:20]:
        if problem["type"] == "too_short" and problem["loc"] in parents:
            continue
        key = ".".join(part for part in problem["loc"] if isinstance(part, str) and part != "[key]")
        where = "command line" if key in overrides else f"{path}:{yamlfile.line_of(document, problem['loc'])}"
        lines.append(f"{where}: {key}: {_explain(problem)}")
    return lines


def _sections_in(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [section for inner in get_args(annotation) for section in _sections_in(inner)]


def _section_at(keys: Sequence[str | int]) -> type[BaseModel]:
    """Follow a path of keys through the model."""
    section: type[BaseModel] = model.Matrix
    is_users_name = False
    for key in keys:
        field = None if is_users_name else section.model_fields.get(str(key))
        is_users_name = field is not None and get_origin(field.annotation) is dict
        section = next(iter(_sections_in(field and field.annotation)), section)
    return section


def _explain(problem: ErrorDetails) -> str:
    if problem["type"] == "model_type" and issubclass(_section_at(problem["loc"]), model.Step):
        return f"a step is more than its command. Write:  {other_keys.STEP}"
    if problem["type"] != "extra_forbidden":
        return _PLAIN_WORDS.get(problem["type"]) or problem["msg"].removeprefix("Value error, ")
    *parents, key = problem["loc"]
    return f"unknown key. {other_keys.advice(_section_at(parents), str(key))}"
