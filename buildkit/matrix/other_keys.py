"""The keys that people bring from Dockerfiles, Kubernetes, cog, BentoML, Modal and Ray, and ours for each job."""

from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import BaseModel

from buildkit.errors import suggest
from buildkit.matrix import model


@dataclass(frozen=True)
class OurKey:
    """How a section of the matrix does a job that other tools have other keys for."""

    section: type[BaseModel]
    theirs: str
    """Those keys, with spaces between them."""
    job: str
    example: str


_ENV = "env_vars env_var envs environment environment_variables environ variables vars"
_COMMAND = "cmd args arguments entrypoint entry_point"
_PIP = "python_packages packages pip_packages pip_install uv_pip_install uv dependencies deps"
STEP = "run: [{name: stubs, command: python generate.py, inputs: [generate.py]}]"

KEYS = (
    OurKey(model.Contents, _PIP, "For Python packages", 'pip: ["pandas>=2"]'),
    OurKey(
        model.Contents,
        "python_requirements requirements_txt requirements_file pip_install_from_requirements pip_requirements",
        "For a file of requirements",
        "requirements: [requirements.txt]",
    ),
    OurKey(
        model.Contents,
        "system_packages apt_install apt_packages apt_get debian_packages os_packages packages",
        "For system packages",
        "apt: [libgl1]",
    ),
    OurKey(model.Contents, _COMMAND, "For the image's command and its arguments", "command: [python, main.py, --fast]"),
    OurKey(model.Contents, f"{_ENV} arg build_args", "For variables", "env: {LOG_LEVEL: info}"),
    OurKey(
        model.Contents,
        "copy add include add_local_file add_local_dir add_local_python_source py_modules mounts",
        "To copy files in",
        "files: {config.yaml: /etc/app/config.yaml}",
    ),
    OurKey(model.Contents, "exclude excludes dockerignore", "To leave files out", "ignore: [data/]"),
    OurKey(model.Contents, "working_dir working_directory cwd", "For the image's working folder", "workdir: /srv/app"),
    OurKey(model.Contents, "label annotations maintainer description", "For labels", "labels: {team: search}"),
    OurKey(
        model.Contents,
        "index_url extra_index_url extra_index_urls pip_index pip_extra_index_url",
        "For a further package index",
        'extra_indexes: {own: {url: "https://index.example/simple"}}',
    ),
    OurKey(
        model.Contents,
        "weights downloads download add huggingface unpack",
        "For a download",
        'models: {/opt/data: {url: "https://files.example/data.zip", unpack: true}}',
    ),
    OurKey(
        model.Contents,
        "certs certificates ca ca_certs ca_bundle cacerts trusted_host trusted_hosts",
        "To trust a CA",
        "ca_certificates: [certs/corp.crt]",
    ),
    OurKey(
        model.Contents,
        "tests pytest healthcheck smoke",
        "To test the image",
        "checks: [{name: suite, command: pytest -q}]",
    ),
    OurKey(
        model.Contents,
        "steps commands run_commands run_function setup_script post_install dockerfile_commands script",
        "For a build step, which has no network",
        STEP,
    ),
    OurKey(
        model.Contents,
        "conda_packages conda_install micromamba micromamba_install mamba channels conda_channels",
        "For packages from conda-forge",
        'conda: ["gdal>=3.8"]',
    ),
    OurKey(model.Flavor, "from image base_image from_registry image_uri distro", "For the base", "base: ubuntu:24.04"),
    OurKey(model.Ray, "ray ray_version version", "For Ray's versions", 'versions: ["2.61.0"]'),
    OurKey(model.Ray, "python_version python_versions add_python", "For Python's versions", 'python: ["3.12"]'),
    OurKey(model.Ray, "gpu cuda cuda_version flavor", "For images with CUDA wheels", "flavors: {gpu: {pip: [torch]}}"),
    OurKey(model.App, "ray_version versions", "For Ray's version", 'ray: "2.61.0"'),
    OurKey(model.App, "python_version add_python", "For Python's version", 'python: "3.12"'),
    OurKey(model.App, "gpu gpus cuda cuda_version", "For an image with CUDA wheels", "flavor: gpu"),
    OurKey(
        model.App,
        "context source src working_dir pyproject pip_install_from_pyproject uv_sync poetry_install_from_file",
        "For the folder of your code and its pyproject.toml",
        "project: .",
    ),
    OurKey(model.App, "environment_yml environment_file conda_env", "For a conda file", "environment: environment.yml"),
    OurKey(model.App, "groups dependency_groups", "For the project's dependency groups", "project_groups: [inference]"),
    OurKey(model.App, "optional_dependencies", "For the project's own extras", "project_extras: [inference]"),
    OurKey(model.App, "service predict import_path app", "For a Serve application", "serve: main:app"),
    OurKey(
        model.App,
        "args applications deployments route_prefix serve_config user_config",
        "What a Serve application is given goes in a Serve config. To name one",
        "serve: serve.yaml",
    ),
    OurKey(model.App, "job train entrypoint", "For a batch job", "jobs: {train: {entrypoint: python train.py}}"),
    OurKey(model.App, "name image", "For the name that the image is published under", "repository: search"),
    OurKey(model.App, "tag tags", "For the image's tag", 'version: "1.0.0"'),
    OurKey(model.App, "platform platforms arch", "For the CPUs", "architectures: [amd64]"),
    OurKey(model.App, "manifests chart helm values kustomize", "For your own manifests", "deploy: [deploy/]"),
    OurKey(model.Matrix, "platform platforms arch", "For the CPUs", "architectures: [amd64]"),
    OurKey(model.Matrix, "from base_image distro", "For the base", "base: ubuntu:24.04"),
    OurKey(model.Matrix, "image repository", "For where images go", "registry: registry.example/team"),
    OurKey(
        model.Matrix,
        "app applications services service build docker images",
        "For an image of your project",
        "apps: {search: {project: .}}",
    ),
    OurKey(model.Job, "command cmd args run script", "For a job's command line", "entrypoint: python train.py --fast"),
    OurKey(model.OwnCheck, f"{_COMMAND} run script test", "For a check's command line", "command: pytest -q"),
    OurKey(model.OwnCheck, f"{_PIP} requirements", "For Python packages that only this check has", "pip: [pytest]"),
    OurKey(model.OwnCheck, "group project_groups dependency_groups", "For a group of the project", "groups: [dev]"),
    OurKey(model.Step, f"{_COMMAND} run script commands", "For a step's command line", "command: python generate.py"),
    OurKey(model.Step, f"{_PIP} requirements", "For Python packages that only this step has", "pip: [grpcio-tools]"),
    OurKey(model.Step, "copy files mount mounts input", "For the files that a step reads", "inputs: [proto]"),
    OurKey(model.Step, "user sudo", "To run a step as root", "root: true"),
    OurKey(model.Model, "repo repo_id model model_id hf revision", "For a repository", "huggingface: owner/name@main"),
    OurKey(model.Model, "allow_patterns files", "To choose its files", 'include: ["*.json"]'),
    OurKey(model.Model, "extract unzip untar", "To unpack an archive", "unpack: true"),
    OurKey(model.Request, "json data payload", "For what to POST", "body: {text: hello}"),
    OurKey(model.Request, "url route endpoint", "For what to ask for", "path: /predict"),
)

_IN_THE_MANIFEST = "An image does not decide that. Set it in the manifest that deploys the image."
_WITHOUT_A_KEY = {
    "user expose port ports volume volumes resources memory cpu cpus num_cpus num_gpus replicas": _IN_THE_MANIFEST,
    "secret secrets env_file": (
        "An image holds no secret. Give it in the manifest, and to tests with:  test: {env: {NAME: {from_env: NAME}}}"
    ),
    "dockerfile dockerfile_template": "The Dockerfile is generated. A file under templates/ can add to it.",
    "runtime_env build docker": "Write what it holds directly here, under keys such as 'pip', 'apt' and 'env'.",
}


def _answers(section: type[BaseModel], key: str) -> Iterator[str]:
    for each in KEYS:
        if issubclass(section, each.section) and key in each.theirs.split():
            yield f"{each.job}, write:  {each.example}"
    if issubclass(section, model.Contents):
        yield from (answer for theirs, answer in _WITHOUT_A_KEY.items() if key in theirs.split())


def advice(section: type[BaseModel], unknown: str) -> str:
    """Say which key does the job of one that this section does not have."""
    key = unknown.lower().replace("-", "_")
    if key in section.model_fields:
        return f"Did you mean '{key}'?"
    if answers := list(_answers(section, key)):
        return "\n  ".join(answers)
    if section is model.Matrix:
        if key in model.Ray.model_fields:
            app = " An entry of 'apps' takes it too." if key in model.App.model_fields else ""
            return f"Did you mean to indent it under 'ray'?{app}"
        if key in model.App.model_fields:
            return "Did you mean to indent it under an entry of 'apps'?"
        if answers := list(_answers(model.App, key)):
            return "\n  ".join(["That job is done under an entry of 'apps'.", *answers])
    elif issubclass(section, model.Contents) and key in model.Matrix.model_fields:
        return "Did you mean to write it at the top level, with no indent?"
    return suggest(unknown, section.model_fields)
