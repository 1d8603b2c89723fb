"""Run a GitLab pipeline here: the jobs that its rules choose, in order, with their artifacts.

Jobs run on this machine and use its engine, instead of their image and its Docker service.
"""

import re
import shutil
from pathlib import Path
from string import Template

from ruamel.yaml import YAML

from tests.support.forge import TOKEN
from tests.support.tools import run


def _merged(first, second):
    both = {key: _merged(first[key], value) for key, value in second.items() if isinstance(first.get(key), dict)}
    return first | second | both


def _extended(document, name):
    parents, job = document[name].get("extends", []), {}
    for parent in [parents] if isinstance(parents, str) else parents:
        job = _merged(job, _extended(document, parent))
    return _merged(job, document[name])


def _holds(condition, variables):
    python = re.sub(r"(\$\w+) =~ /(.*?)/", r"re.search('\2', \1)", condition).replace("&&", "and").replace("||", "or")
    return eval(re.sub(r"\$(\w+)", lambda found: repr(variables.get(found[1], "")), python))


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    elif source.exists():
        shutil.copy(source, target)


def _put_the_jobs_token_into_urls(forge, folder):
    """Runners do so from 18.6 on. That token may not push."""
    with_token = forge.url.replace("://", "://gitlab-ci-token:job-token@")
    run("git", "-C", folder, "config", f"url.{with_token}.insteadOf", forge.url)


def _downloads_stall(job, arch):
    """The network of GitLab.com's arm64 runners has smaller packets than Docker assumes."""
    return arch == "arm64" and any("--mtu=1400" not in str(service) for service in job.get("services", ()))


def run_pipeline(forge, sha, source, **given) -> dict[str, Path]:
    """Return the folder of artifacts of each job that ran. A manual job does not run."""
    document, artifacts = YAML(typ="safe").load(forge.work / ".gitlab-ci.yml"), {}
    variables = {"CI_PIPELINE_SOURCE": source, "CI_COMMIT_SHA": sha, "CI_DEFAULT_BRANCH": "trunk"}
    variables |= {"CI_COMMIT_REF_PROTECTED": "true", **given}
    variables |= {"CI_PROJECT_URL": forge.url, "GITLAB_USER_NAME": "test", "GITLAB_USER_EMAIL": "test@example.invalid"}
    for name in (name for name in document if not name.startswith(".")):
        job = _extended(document, name)
        rule = next((rule for rule in job["rules"] if _holds(rule["if"], variables)), None)
        if rule is None or rule.get("when") == "manual":
            continue
        own = job.get("variables", {}) | rule.get("variables", {})
        env = {key: Template(value).substitute(variables) for key, value in own.items() if "DOCKER_" not in key}
        env |= variables | {"RAY_BUILDKIT_SOURCE": "this-checkout"}
        if "environment" in job and variables["CI_COMMIT_REF_PROTECTED"] == "true":
            env["PROPOSAL_TOKEN"] = TOKEN
        artifacts[name], kept = forge.new_folder(), job.get("artifacts", {})
        for arch in job["parallel"]["matrix"][0]["ARCH"] if "parallel" in job else [""]:
            folder = forge.new_folder()
            forge.clone(folder, sha)
            _put_the_jobs_token_into_urls(forge, folder)
            assert not _downloads_stall(job, arch), f"{name} has run out of time"
            for needed in job.get("needs", ()):
                _copy(artifacts[needed], folder)
            forge.shell("\n".join(job.get("before_script", []) + job["script"]), folder, env | {"ARCH": arch})
            for path in (*kept.get("paths", ()), *kept.get("reports", {}).values()):
                _copy(folder / path, artifacts[name] / path)
    return artifacts
