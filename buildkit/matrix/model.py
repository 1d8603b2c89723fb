"""The keys of matrix.yaml, their defaults, and the JSON Schema made from them."""

import json
import re
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    TypeAdapter,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)

from buildkit.kuberay.deploy_entries import Chart, Entry
from buildkit.matrix import values as v
from buildkit.matrix.values import Many
from buildkit.util import yamlfile

FORMAT = 1
DEFAULT_REGISTRY = "localhost:5000"
_LONGEST_SCRIPT = 10_000  # Escaped, it must still fit the 64 KiB that a line of a Dockerfile may have.


class Section(BaseModel):
    """A mapping in the matrix."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        """An empty key means its default. Keys that start with `x-` only hold anchors."""
        if not isinstance(data, dict):
            return {} if data is None else data
        return {
            key: value
            for key, value in data.items()
            if not key.startswith("x-") and (value is not None or key not in cls.model_fields)
        }


def _as_json(body: Any) -> Any:
    """Text is sent as it is. A mapping or a list becomes JSON."""
    return json.dumps(yamlfile.typed(body), allow_nan=False) if isinstance(body, dict | list) else body


Body = Annotated[str, BeforeValidator(_as_json), WithJsonSchema({"type": ["string", "object", "array"]})]


class FromEnv(Section):
    """A value that is taken from the environment in which the tests are started."""

    from_env: v.Variable = Field(description="The name of the variable.")


class Test(Section):
    """Settings for tests alone. None of them enters the image, its labels or a deploy file."""

    env: dict[v.Variable, FromEnv | v.Value] = Field({}, description="Environment variables that only tests get.")
    skip_imports: Many[v.Line] = Field((), description="Modules that the smoke test does not import.")


class Request(Section):
    """An HTTP request to a Serve application, and the answer that it must get."""

    path: v.UrlPath = Field("/", description="The path, with its query.")
    body: Body | None = Field(None, description="JSON to POST, as text or as YAML. Without it, the request is a GET.")
    status: int | None = Field(None, ge=100, le=599, description="The answer's status. The default is any below 400.")
    contains: str | None = Field(None, description="A text that the answer must contain.")


class AppTest(Test):
    """The same for an application, which can also be sent requests."""

    requests: Many[Request] = Field((), description="The default is a GET of each route prefix.")


class Job(Section):
    """A batch job that runs in an application's image."""

    entrypoint: v.Line = Field(min_length=1, description="The command of its RayJob.")
    test: v.Line | None = Field(None, description="The command that the smoke test submits.")


def _hub_name(text: str) -> str:
    text = text.strip()
    if not re.fullmatch(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}(@\w[\w./+-]*)?", text, re.ASCII) or ".." in text:
        raise ValueError("this is not the name of a model. Write OWNER/NAME or OWNER/NAME@REVISION, and no URL.")
    return text


class Model(Section):
    """Where the files of a model come from."""

    huggingface: Annotated[str, AfterValidator(_hub_name)] | None = Field(
        None, description="A repository on Hugging Face, as OWNER/NAME[@REVISION]."
    )
    include: Many[v.Line] = Field((), description="Globs of the files to take from it. The default is all of them.")
    url: v.Url | None = Field(None, description="The URL of a single file.", repr=False)
    unpack: bool = Field(False, description="Unpack that file, a zip or tar archive, into a folder at the path.")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.huggingface) == bool(self.url):
            raise ValueError("a model needs exactly one source. Give it 'huggingface' or 'url'.")
        if self.url and self.include:
            raise ValueError("'include' chooses files on Hugging Face, and a 'url' is one file. Remove 'include'.")
        if self.unpack and not self.url:
            raise ValueError("'unpack' is for the archive at a 'url'. Remove it, or give the archive's own URL.")
        return self

    @property
    def repository(self) -> str:
        """The OWNER/NAME of `huggingface`."""
        return (self.huggingface or "").partition("@")[0]

    @property
    def revision(self) -> str | None:
        """The branch, tag or commit of `huggingface`. None means the default branch."""
        return (self.huggingface or "").partition("@")[2] or None


def _stage_name(text: str) -> str:
    """Docker takes the name of a stage, or of a build context, for that of an image."""
    if not re.fullmatch(r"[a-z0-9]+([._-][a-z0-9]+)*", text):
        raise ValueError(f"{text!r} needs a letter or a digit after each '.', '_' and '-'. Rename it.")
    return text


def _script(text: str) -> str:
    if not text.strip() or re.search("[\x00\r\ud800-\udfff]", text) or len(text.encode()) > _LONGEST_SCRIPT:
        raise ValueError(
            f"this is empty, holds a control character, or has more than {_LONGEST_SCRIPT} bytes. "
            "Write a bash command, which may run a script that is among the step's 'inputs'."
        )
    return text.strip()


class Step(Section):
    """A build step. It runs on the target platform with no network, and what it writes is a layer."""

    name: Annotated[v.Name, AfterValidator(_stage_name)] = Field(description="The step's name in layers and logs.")
    command: Annotated[str, AfterValidator(_script)] = Field(description="A bash command that must exit 0.")
    inputs: Many[v.CopySource] = Field((), description="Files or folders that it sees in the working folder.")
    pip: Many[v.PipEntry] = Field((), description="Python requirements for this step alone.")
    root: bool = Field(False, description="Run it as root, and not as the image's user.")


class AppStep(Step):
    """The same for an application. Its inputs are relative to the project, and not to the matrix."""


class OwnCheck(Section):
    """A smoke check of the user's own."""

    name: v.Name = Field(description="The check's name in results.")
    command: str | None = Field(None, description="A bash command that must exit 0.")
    imports: Many[v.Module] = Field((), description="Python modules that must import.")
    groups: Many[v.Name] = Field((), description="The project's dependency groups, for this check alone.")
    pip: Many[v.PipEntry] = Field((), description="Python requirements for this check alone.")
    timeout: int = Field(900, ge=1, le=86400, description="The seconds that it may take natively. Emulation gets more.")

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if not ((self.command or "").strip() or self.imports):
            raise ValueError("this check does nothing. Give it 'command' or 'imports'.")
        if self.groups or self.pip:
            _stage_name(self.name)
        return self


class ExtraIndex(Section):
    """A further Python package index."""

    url: v.Url = Field(description="Its simple API. The login comes from UV_INDEX_<NAME>_USERNAME and _PASSWORD.")
    packages: Many[v.PackagePattern] = Field((), description="It serves these alone, and they come from nowhere else.")


class Contents(Section):
    """What `ray` puts in every image, and a flavor adds to its own."""

    pip: Many[v.PipEntry] = Field((), description="Further Python requirements.")
    requirements: Many[v.Line] = Field((), description="Files of further Python requirements.")
    conda: Many[v.CondaEntry] = Field((), description="Further packages from conda-forge.")
    apt: Many[v.AptEntry] = Field((), description="Further system packages.")
    env: dict[v.Variable, v.EnvValue] = Field({}, description="Environment variables. $$ is a dollar sign.")
    labels: dict[v.LabelKey, v.Value] = Field({}, description="Image labels, taken literally.")
    files: dict[v.CopySource, v.CopyDestination] = Field({}, description="Files or folders to copy in.")
    ca_certificates: Many[v.CopySource] = Field((), description="Files of CAs that the system and Python also trust.")
    run: Many[Step] = Field((), description="Build steps, in order.")
    checks: Many[OwnCheck] = Field((), description="Smoke checks of your own.")
    allow_foreign: Many[v.Line] = Field((), description="Globs of paths that may be for another CPU.")
    size_budget_mb: PositiveFloat | None = Field(None, description="Largest compressed size allowed.")
    extras: Many[v.Name] = Field((), description="More of Ray's extras.")
    extra_indexes: dict[v.Name, ExtraIndex] = Field({}, description="Further package indexes, by name.")
    compile: Many[v.PackagePattern] = Field((), description="Packages with native code, built on the target platform.")
    build_apt: Many[v.AptEntry] = Field((), description="System packages for that step alone.")
    ignore: Many[v.Line] = Field((), description="What not to copy, in .gitignore's syntax.")
    path: Many[v.ImageFolder] = Field((), description="Folders to put before PATH, under every kind of shell.")
    libpython: bool = Field(False, description="Keep Python's shared library, for programs that embed Python.")
    workdir: v.ImageFolder | None = Field(None, description="The working folder.")
    command: Many[v.Line] = Field((), description="The image's CMD, as a list of words.")
    models: dict[v.ImageFolder, Model] = Field({}, description="Model files, by their path in the image.")
    test: Test = Field(Test.model_construct(), description="Settings for tests alone.")


class Flavor(Contents):
    """A variant of each Ray image."""

    base: v.ImageName | None = Field(None, description="This flavor's base image.")


class Exclude(Section):
    """Cells to leave out; a key that is not given matches all."""

    ray: v.RayVersion | None = None
    python: v.PythonVersion | None = None
    flavor: v.Name | None = None
    arch: v.Arch | None = None


def _named_flavors(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    is_list = isinstance(names, list) and all(isinstance(name, str) for name in names)
    return (dict.fromkeys(names) if is_list else value) or {"cpu": None}


class Ray(Contents):
    """The Ray images."""

    repository: v.Repository = Field("ray", description="The repository's name under the registry.")
    versions: Many[v.RayVersion] = Field(min_length=1, description="Ray versions.")
    python: Many[v.PythonVersion] = Field(min_length=1, description="Python versions.")
    default_python: v.PythonVersion | None = Field(None, description="The one that tags may leave out.")
    extras: Many[v.Name] = Field(("default",), description="Ray's extras. KubeRay needs 'default'.")
    flavors: Annotated[dict[v.Name, Flavor], BeforeValidator(_named_flavors)] = Field(
        {"cpu": Flavor.model_construct()}, description="Variants of each image, by name."
    )
    default_gpu: v.Name | None = Field(None, description="The flavor that also answers to 'gpu'.")
    exclude: Many[Exclude] = Field((), description="Cells to leave out.")
    resolve_as_of: date | None = Field(None, description="Resolve Ray's dependencies as of this day.")
    java: bool = Field(False, description="Keep Ray's jar, which only Java workers need.")
    wheels: dict[v.RayVersion, Many[v.CopySource]] = Field(
        {}, description="For a version: local wheel files, or folders of them, to use instead of a release."
    )


class Operator(Section):
    """The operator's image."""

    repository: v.Repository = Field("operator", description="The repository's name under the registry.")
    version: v.OperatorVersion = Field(description="The image's tag.")
    source: v.Line = Field(min_length=1, description="A folder, or a git URL as URL#ref:subfolder.")
    main: v.GoPackage | None = Field(None, description="The main package, if it is not found by itself.")
    labels: dict[v.LabelKey, v.Value] = Field({}, description="Image labels, taken literally.")
    size_budget_mb: PositiveFloat | None = Field(None, description="Largest compressed size allowed.")


class ServeRequest(Section):
    """What the smoke test asks of a Serve application."""

    path: v.UrlPath = Field("/", description="The path, with its query.")
    body: Body | None = Field(None, description="JSON to POST. Without it, the request is a GET.")


class OwnChart(Section):
    """A Helm chart of your own, as one release installs it."""

    chart: v.Line = Field(min_length=1, description="The chart's folder.")
    values: Many[v.Line] = Field((), description="Its values files, in Helm's order. `pin` writes into the last.")


def _deploy_entry(value: Any, _: Any) -> Any:
    """Choose the form first, so that an error is not reported once for each form."""
    return OwnChart.model_validate(value) if isinstance(value, dict) else TypeAdapter(v.Line).validate_python(value)


DeployEntry = Annotated[v.Line | OwnChart, WrapValidator(_deploy_entry)]


class App(Flavor):
    """A Python project's image."""

    repository: v.Repository | None = Field(None, description="The repository's name. The default is the app's key.")
    project: v.Line = Field(".", min_length=1, description="The folder of the Python project.")
    environment: v.Line | None = Field(
        None, min_length=1, description="Its conda file, its pixi environment, or 'none'. A single one is found."
    )
    project_extras: Many[v.Name] = Field((), description="The project's optional dependencies to install.")
    project_groups: Many[v.Name] = Field((), description="The project's dependency groups to install.")
    version: v.OperatorVersion | None = Field(None, description="The image's tag. The default is the project's.")
    ray: v.RayVersion | None = Field(None, description="The default is the project's, else the matrix's highest.")
    python: v.PythonVersion | None = Field(None, description="The default is the project's, else the matrix's.")
    flavor: v.Name | None = Field(None, description="The flavor whose base and contents it starts from.")
    architectures: Many[v.Arch] = Field((), description="The default is the matrix's.")
    run: Many[AppStep] = Field((), description="Build steps, in order, after those of `ray` and the flavor.")
    serve: v.ServeEntry | None = Field(None, description="A Serve config file, or an application's import path.")
    serve_request: ServeRequest | None = Field(None, description="What to ask of it, if not GET /.")
    jobs: dict[v.Name, Job] = Field({}, description="Batch jobs, by name.")
    test: AppTest = Field(AppTest.model_construct(), description="Settings for tests alone.")
    deploy: Many[DeployEntry] = Field((), description="Your own manifests, Helm values, charts or kustomize folders.")
    todo: Many[v.Line] = Field(
        (), description="What `init` could not carry over. `lock` refuses while it has an entry."
    )

    @property
    def requests(self) -> tuple[Request, ...]:
        """Those under `test.requests`. `serve_request` is another way to write the first."""
        first = self.serve_request
        return (*([Request(path=first.path, body=first.body or None)] if first else ()), *self.test.requests)

    def deploy_entries(self, root: Path) -> tuple[Entry, ...]:
        """The entries under `deploy`, with their paths joined to the matrix's folder."""
        return tuple(
            root / entry
            if isinstance(entry, str)
            else Chart((root / entry.chart).resolve(), tuple(root / path for path in entry.values))
            for entry in self.deploy
        )


class Indexes(Section):
    """Mirrors of the package indexes."""

    python: v.Url | None = Field(None, description="A mirror of the Python package index.")
    conda: v.Url | None = Field(None, description="A mirror of the conda-forge channel.")
    go: v.Url | None = Field(None, description="A Go module proxy.")
    apt_snapshot: v.Url | None = Field(None, description="A mirror of the distribution's snapshot service.")


class ScanException(Section):
    """A finding that is accepted for a time."""

    id: v.AdvisoryId = Field(description="The advisory, by its id or an alias.")
    reason: v.Reason = Field(description="Why it is accepted.")
    until: v.Day = Field(description="The last day on which it is, in UTC.")
    package: v.Line | None = Field(None, description="Only in this package.")
    images: Many[v.Line] = Field((), description="Only in the images or targets that these globs match.")


class Scan(Section):
    """Which known vulnerabilities fail a scan."""

    fail_on: v.Severity = Field("high", description="The lowest severity that fails.")
    fail_unfixed: bool = Field(True, description="Whether a finding fails although it has no fix.")
    max_database_age_days: int = Field(5, ge=1, le=36500, description="With an older database, a scan cannot run.")
    exceptions: Many[ScanException] = Field((), description="Findings that are accepted for a time.")


class Matrix(Section):
    """The whole file."""

    version: int = Field(FORMAT, ge=1, description="The format of this file.")
    registry: v.Registry = Field(DEFAULT_REGISTRY, description="The prefix of every repository.")
    architectures: Many[v.Arch] = Field(("amd64", "arm64"), min_length=1, description="amd64, arm64.")
    base: v.ImageName = Field("debian:trixie-slim", description="A Debian or Ubuntu image.")
    compression: Literal["gzip", "zstd"] = Field("gzip", description="zstd needs containerd 1.5.")
    provenance: bool = Field(True, description="Keep build provenance in the manifest lists.")
    indexes: Indexes = Field(Indexes.model_construct(), description="Mirrors of the package indexes.")
    ray: Ray | None = Field(None, description="The Ray images.")
    apps: dict[v.Name, App] = Field({}, description="Application images, by name.")
    operator: Operator | None = Field(None, description="The operator image.")
    scan: Scan = Field(Scan.model_construct(), description="Which known vulnerabilities fail a scan.")


def json_schema() -> dict[str, Any]:
    """The schema for editors, as forgiving as the reader: single values, empty keys, `x-` keys."""
    schema = Matrix.model_json_schema()
    for section in (schema, *schema["$defs"].values()):
        section["patternProperties"] = {"^x-": {}}
        section["type"] = ["object", "null"]
        for key, field in section["properties"].items():
            field.pop("title", None)
            notes = {name: field.pop(name) for name in ("description", "default") if name in field}
            forms = field.get("anyOf") or [field, *([field["items"]] if "items" in field else [])]
            if key not in section.get("required", ()) and {"type": "null"} not in forms:
                forms.append({"type": "null"})
            section["properties"][key] = {**notes, "anyOf": forms}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
