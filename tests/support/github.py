"""Run a GitHub workflow here: its jobs in order, with their conditions, outputs and artifacts.

Checkouts and artifacts are imitated. The actions that set up Docker or log in do nothing.
"""

import json
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from ruamel.yaml import YAML

from tests.support.forge import TOKEN

_TOKENS = re.compile(r"'[^']*'|[A-Za-z_][\w.-]*|&&|\|\||!=|!")
_OPERATORS = {"&&": " and ", "||": " or ", "!": " not ", "!=": "!="}
_FUNCTIONS = {"format": str.format, "fromJSON": json.loads, "cancelled": lambda: False, "failure": lambda: False}


def _evaluate(expression, context):
    def python(token):
        word = token[0]
        if word.startswith("'") or word in _FUNCTIONS:
            return word
        if word in _OPERATORS:
            return _OPERATORS[word]
        value = context
        for key in word.split("."):
            value = value.get(key, "") if value else ""
        return repr(value)

    return eval(_TOKENS.sub(python, expression).strip(), dict(_FUNCTIONS))


def _filled(text, context):
    return re.sub(r"\$\{\{(.*?)\}\}", lambda found: str(_evaluate(found[1], context)), str(text))


def _bare(expression):
    return expression.removeprefix("${{").removesuffix("}}")


def _is_wanted(part, context):
    return "if" not in part or _evaluate(_bare(part["if"]), context)


@dataclass
class Run:
    artifacts: Path
    outputs: dict = field(default_factory=dict)
    """By job, for those that ran."""
    runners: list = field(default_factory=list)
    summary: str = ""


def _action(step, context, forge, folder, artifacts):
    name = step["uses"].partition("@")[0]
    given = {key: _filled(value, context) for key, value in step.get("with", {}).items()}
    if name == "actions/checkout":
        forge.clone(folder, context["github"]["sha"])
    elif name == "actions/upload-artifact":
        shutil.copytree(folder / given["path"], artifacts / given["name"])
    elif name == "actions/download-artifact" and "name" in given:
        shutil.copytree(artifacts / given["name"], folder / given["path"])
    elif name == "actions/download-artifact":
        for each in artifacts.glob(given["pattern"]):
            shutil.copytree(each, folder / given["path"] / each.name)


def _job(workflow, job, context, forge, result):
    temp = forge.new_folder()
    folder, output, summary = temp / "workspace", temp / "output", temp / "summary"
    context = context | {"steps": {}, "runner": {"temp": str(temp)}}
    result.runners.append(_filled(job["runs-on"], context))
    folder.mkdir()
    summary.touch()
    (temp / "path").touch()
    for step in job["steps"]:
        if not _is_wanted(step, context):
            continue
        if "uses" in step:
            _action(step, context, forge, folder, result.artifacts)
            continue
        env = {"RUNNER_TEMP": temp, "GITHUB_OUTPUT": output, "GITHUB_STEP_SUMMARY": summary}
        env["GITHUB_PATH"] = temp / "path"
        env |= workflow["env"] | job.get("env", {}) | step.get("env", {})
        output.write_text("")
        filled = {name: _filled(value, context) for name, value in env.items()}
        forge.shell(step["run"], folder, filled, path=env["GITHUB_PATH"].read_text().splitlines())
        context["steps"][step.get("id")] = {
            "outputs": dict(line.split("=", 1) for line in output.read_text().splitlines())
        }
    result.summary += summary.read_text()
    return {name: _filled(value, context) for name, value in job.get("outputs", {}).items()}


def cancelled_runs(path, events):
    """Return the events whose runs GitHub cancels, if they all arrive while the first one runs.

    Each event is a `github` context. Without `queue: max`, a group keeps only the newest of its waiting runs.
    """
    rules, groups = YAML(typ="safe").load(path)["concurrency"], {}
    for event in events:
        groups.setdefault(_filled(rules["group"], {"github": event}), []).append(event)
    if rules.get("queue") == "max":
        return []
    first_cancelled = 0 if rules.get("cancel-in-progress") else 1
    return [event for group in groups.values() for event in group[first_cancelled:-1]]


def run_workflow(forge, path, sha, event, ref="heads/trunk", inputs=None, protected=True, **variables):
    """A step that fails ends the run with an AssertionError."""
    workflow, result = YAML(typ="safe").load(forge.work / ".github/workflows" / path), Run(forge.new_folder())
    assert event in workflow["on"]
    context = {
        "github": {
            "sha": sha,
            "event_name": event,
            "event": {"repository": {"default_branch": "trunk"}},
            "ref": f"refs/{ref}",
            "ref_name": ref.partition("/")[2],
            "ref_type": "tag" if ref.startswith("tags/") else "branch",
            "ref_protected": protected,
            "token": TOKEN,
        },
        "vars": {"RAY_BUILDKIT_SOURCE": "this-checkout", **variables},
        "inputs": inputs or {},
        "needs": {},
    }
    for name, job in workflow["jobs"].items():
        if not _is_wanted(job, context):
            continue
        cells = _evaluate(_bare(job["strategy"]["matrix"]), context)["include"] if "strategy" in job else [{}]
        for cell in cells:
            result.outputs[name] = _job(workflow, job, context | {"matrix": cell}, forge, result)
        context["needs"][name] = {"result": "success", "outputs": result.outputs[name]}
    return result
