"""Projects for which CI files are written."""

from ruamel.yaml import YAML

from tests.support.git import commit
from tests.support.tools import run

SOURCE = f"git+https://git.example/tools/ray-buildkit.git@{'c' * 40}"
ECR = "123456789012.dkr.ecr.eu-west-1.amazonaws.com/team"
GAR = "europe-west4-docker.pkg.dev/project/team"
REGISTRIES = ["localhost:5000", "ghcr.io/team", "registry.gitlab.com/team", ECR, GAR, "registry.example/team"]
APP = "apps:\n  shop:\n    ray: 2.61.0\n"
RAY = "ray: {versions: 2.61.0, python: 3.12}\n"
EVERYTHING = f"""{RAY}operator: {{version: v1.0.0, source: operator}}
scan: {{fail_on: high}}
{APP}    architectures: amd64
    deploy: [deploy, values.yaml]
    extra_indexes:
      our-team: {{url: "https://pypi.example/simple"}}
      torch: {{url: "https://torch.example/whl/cpu"}}
    test: {{env: {{KEY: {{from_env: API_KEY}}, MODE: test}}}}
    models:
      /opt/a: {{huggingface: team/model}}
      /opt/b: {{url: "https://files.example/b?key=${{FILES_KEY}}"}}
"""


def project(folder, matrix=APP, registry="registry.example/team", remote=None):
    (folder / "deploy").mkdir(parents=True)
    (folder / "values.yaml").write_text("{}")
    (folder / "pyproject.toml").write_text('[project]\nname = "shop"\nversion = "1.0.0"\n')
    (folder / "matrix.yaml").write_text(f"registry: {registry}\n{matrix}")
    if remote:
        commit(folder)
        run("git", "-C", folder, "remote", "add", "origin", remote)
    return folder / "matrix.yaml"


def parsed(text):
    return YAML(typ="safe").load(text)
