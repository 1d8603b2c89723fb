"""`check` reads rayStartParams as bash and `ray start` will."""

import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from buildkit.kuberay.check import check_text
from buildkit.kuberay.check.images import Catalogue
from buildkit.kuberay.check.rules.start_params import words_of

CLUSTER = """\
kind: RayCluster
spec:
  rayVersion: STATED
  headGroupSpec:
    template: {spec: {containers: [{name: ray, image: 'IMAGE'}]}}
  workerGroupSpecs:
  - groupName: w
    template: {spec: {containers: [{name: ray, image: 'IMAGE'}]}}
    rayStartParams:
      PARAMS
"""


def results(text):
    return [each for each in check_text(text, "f", Catalogue(None), None)[1] if each.check == "start-params"]


def found(params, ray="2.58.2", repository="r.example/ray", text=CLUSTER):
    return results(text.replace("STATED", ray).replace("IMAGE", f"{repository}:{ray}").replace("PARAMS", params))


@pytest.mark.parametrize(
    ("params", "said"),
    [
        ("num-cpus: 500m", "a whole number for num-cpus"),
        ("num-gpus: '0.5'", "a whole number for num-gpus"),
        ("num-cpus: ''", "no value"),
        ("num-cpus: 'true'", "no value"),
        ("num-cpus: 2", "only text"),
        ("no-monitor: true", "only text"),
        ("no-monitor: 'yes'", "true or false"),
        ("memory: 2Gi", 'memory: "2147483648"'),
        ("log-style: plain", "auto, record, pretty"),
        ("num-gpu: '1'", "Write num-gpus"),
        ("num_cpus: '1'", "Write num-cpus"),
        ("--num-cpus: '1'", "Write num-cpus"),
        ("port: '6379'", "only for a head"),
        ("temp-dir: /my files", "not one word"),
        ("temp-dir: /my $FILES", "not one word"),
        ("resources: '[1]'", "a JSON object"),
        ("memory: |\n        5", "line break"),
    ],
)
def test_what_ray_start_refuses(params, said):
    (result,) = found(params)
    assert (result.status, result.target) == ("failed", "f:10")
    assert said in f"{result.detail} {result.remedy}"


@pytest.mark.parametrize("name", ["resources", "system-config"])
@pytest.mark.parametrize(
    "value", ["""'{"a": 1, "b": 2}'""", """'{"a":1,"b":2}'""", r"""'{\"a\":1,\"b\":2}'""", "{a: 1, b: 2}"]
)
def test_the_remedy_for_json_works(name, value):
    (result,) = found(f"{name}: {value}")
    corrected = result.remedy.partition(":  ")[2]
    assert found(corrected) == []
    (word,) = in_bash(corrected.partition(": ")[2].strip("'"))
    assert json.loads(word) == {"a": 1, "b": 2}


@pytest.mark.parametrize("password", ["open sesame", "open;sesame", "open'sesame", "open --sesame"])
def test_a_password_is_not_shown(password):
    (result,) = found(f'redis-password: "{password}"')
    assert "sesame" not in f"{result.detail} {result.remedy}"


@pytest.mark.parametrize(
    "params",
    [
        r'''resources: "'{\"a\": 1, \"b\": 2}'"''',
        r"""resources: '"{\"a\": $N}"'""",
        """resources: |\n        '{"a": 1}'""",
        "num-cpus: $(( $(nproc) - 1 ))",
        "num-cpus: ${CPUS:-1}",
        "num-cpus: '{{ .Values.cpus }}'",
        "num-cpus: 1 --num-gpus=1",
        "node-ip-address: $(hostname -i)",
        "worker-port-list: 1,2,3",
        "redis-password: a#b",
        "no-monitor: 'True'",
        "anything: 'false'",
        "block: ''",
        "num-cpus:",
    ],
)
def test_what_it_takes(params):
    assert found(params) == []


@pytest.mark.parametrize(
    ("name", "ray", "status"),
    [
        ("storage", "2.47.1", None),
        ("storage", "2.48.0", "failed"),
        ("redis-username", "2.40.0", "failed"),
        ("redis-username", "2.41.0", None),
        ("storage", "nightly", None),
        ("new-option", "2.61.0", "failed"),
        ("new-option", "2.70.0", "skipped"),
        ("old-option", "2.2.0", "skipped"),
    ],
)
def test_options_go_by_the_version(name, ray, status):
    assert [each.status for each in found(f"{name}: x", ray)] == ([status] if status else [])


def test_a_version_that_only_the_file_states_is_no_proof():
    assert [each.status for each in found("storage: x", repository="r.example/shop")] == ["warned"]


def test_a_command_of_ones_own_is_left_alone():
    assert found("num-cpus: x", text=CLUSTER.replace("name: ray,", "name: ray, args: [ray start --block],")) == []


@pytest.mark.parametrize(
    ("params", "count"),
    [("num-cpus: 2", 0), ("no-monitor: yes", 0), ("memory: '1000000'", 0), ("memory: 1000000", 1), ("num-cpus: x", 1)],
)
def test_helm_values(params, count):
    assert len(results(f"image: {{tag: 2.58.2}}\nhead: {{rayStartParams: {{{params}}}}}")) == count


def in_bash(line):
    done = subprocess.run(["bash", "-fc", f"printf '%s\\0' {line}"], capture_output=True, text=True, check=True)
    return done.stdout.split("\0")[:-1]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.text("a1 \"'\\{},:", max_size=10))
def test_the_words_are_those_of_bash(value):
    line = f"--option={value} "
    if (words := words_of(line)) is not None:
        assert words == in_bash(line)
