"""What an app says about its tests: variables, requests and the Serve config."""

import json

import pytest

from buildkit import matrix
from buildkit.errors import BadInput
from buildkit.kuberay import serve_config
from buildkit.matrix.model import Request
from buildkit.matrix.plan import environment
from buildkit.matrix.plan.requests import PlannedRequest, application_at, requests_for
from buildkit.matrix.planner import make_plan
from buildkit.util import redact, yamlfile
from tests.support.packages import put

TWO_APPS = """\
applications:
  - {name: a, route_prefix: /a, import_path: "shop:build", args: {size: 1, fast: yes, code: "007", rate: 1e-3}}
  - {name: b, route_prefix: /a/b, import_path: "shop:build"}
  - {name: hidden, route_prefix: null, import_path: "shop:build"}
"""
NO_ROUTE = "Path '/x' not found. Ping http://.../-/routes for available routes."


@pytest.fixture
def app(tmp_path):
    def app(entry, config=TWO_APPS):
        project = '[project]\nname = "shop"\nversion = "1"\ndependencies = ["ray==2.61.0"]\n'
        put(tmp_path, {"matrix.yaml": f"apps:\n  shop:\n    {entry}\n", "pyproject.toml": project})
        (tmp_path / "serve.yaml").write_bytes(config if isinstance(config, bytes) else config.encode())
        return make_plan(matrix.load(tmp_path / "matrix.yaml")).select(["app-*"])[0].image

    return app


def test_a_body_in_yaml_has_real_numbers_and_booleans(app):
    body = "{n: 3, x: -0.5, ok: true, none: null, country: no, zip: '01234', day: 2026-01-01, l: [1, '1', !!str 2]}"
    (request,) = app(f"{{serve: serve.yaml, test: {{requests: [{{body: {body}}}]}}}}").application.requests
    expected = {"n": 3, "x": -0.5, "ok": True, "none": None, "country": "no", "zip": "01234", "day": "2026-01-01"}
    assert request.body == json.dumps(expected | {"l": [1, "1", "2"]})


def test_a_body_in_text_and_the_old_key_are_sent_as_they_are(app):
    entry = """{serve: 'shop:app', serve_request: {path: /old, body: '{"a":1}'}, test: {requests: [{body: {}}]}}"""
    application = app(entry).application
    sent = requests_for(application.requests, serve_config.routes(application.config))
    assert [(str(request), request.body) for request in sent] == [("POST /old", '{"a":1}'), ("POST /", "{}")]


def test_requests_need_something_to_be_sent_to(app):
    with pytest.raises(BadInput, match=r"matrix.yaml:3: .* no Serve application"):
        app("test: {requests: [{path: /a}]}")


@pytest.mark.parametrize("saved", [TWO_APPS, TWO_APPS.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_serve_config_is_read_as_kubernetes_reads_it(app, saved):
    config = app("serve: serve.yaml", saved).application.config
    assert json.dumps(config["applications"][0]["args"]) == '{"size": 1, "fast": true, "code": "007", "rate": 0.001}'
    assert serve_config.routes(config) == {"a": "/a", "b": "/a/b"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "one YAML mapping"),
        ("import_path: shop:app", "no list of 'applications'"),
        ("kind: RayService\nspec: {}", "a Kubernetes manifest"),
        ("applications:\n- import_path: a:b\n- name: x", "serve.yaml:3: this application has no 'import_path'"),
    ],
)
def test_a_file_that_is_no_serve_config_is_refused(app, text, said):
    with pytest.raises(BadInput, match=said):
        app("serve: serve.yaml", text)


def test_a_serve_config_that_is_missing_is_named(app):
    with pytest.raises(BadInput, match=r"matrix.yaml:3: .*other.yml does not exist"):
        app("serve: other.yml")


def test_each_application_gets_a_request():
    routes = {"root": "/", "a": "/a", "b": "/a/b"}
    assert [application_at(path, routes) for path in ("/ab", "/a?x=/b", "/a/b/c")] == ["root", "a", "b"]
    sent = requests_for([Request(path="/a/b/c", body="1")], routes)
    assert [str(request) for request in sent] == ["POST /a/b/c", "GET /", "GET /a"]


@pytest.mark.parametrize(
    ("planned", "status", "text", "problem"),
    [
        (PlannedRequest("/x", is_default=True), 404, '{"detail": "Not Found"}', None),
        (PlannedRequest("/x", is_default=True), 404, NO_ROUTE, "reached no application"),
        (PlannedRequest("/x", is_default=True), 500, "oops", "answered with 500: oops"),
        (PlannedRequest("/x"), 404, "", "answered with 404"),
        (PlannedRequest("/x", status=401), 401, "", None),
        (PlannedRequest("/x", status=200), 201, "", "201 instead of 200"),
        (PlannedRequest("/x", contains="end"), 200, "-" * 9000 + "end", None),
        (PlannedRequest("/x", contains="end"), 200, "start", "does not contain 'end': start"),
    ],
)
def test_answers_are_judged(planned, status, text, problem):
    found = planned.problem(status, text)
    assert found is None if problem is None else problem in found


def test_a_value_from_the_environment_is_required_and_hidden(app, monkeypatch):
    image = app("test: {env: {PLAIN: 3.10, TOKEN: {from_env: SHOP_TOKEN}}}")
    monkeypatch.setenv("SHOP_TOKEN", "")
    with pytest.raises(BadInput, match="export SHOP_TOKEN="):
        environment.require([image])
    monkeypatch.setenv("SHOP_TOKEN", "first-line\nsecond-line")
    assert environment.resolve(image.contents.test) == {"PLAIN": "3.10", "TOKEN": "first-line\nsecond-line"}
    assert redact.redact("got second-line") == "got ***"
    assert environment.as_setting(image.contents.test) == {"PLAIN": "3.10", "TOKEN": ["SHOP_TOKEN"]}


def test_scaling_down_keeps_what_the_application_is_given():
    text = """
    target_capacity: 50
    applications:
    - import_path: shop:app
      args: {size: 2}
      deployments:
      - {name: Big, num_replicas: 8, user_config: {k: 5}, max_replicas_per_node: 1,
         ray_actor_options: {num_gpus: 1, num_cpus: 4, runtime_env: {env_vars: {A: b}}}}
      - {name: Auto, autoscaling_config: {min_replicas: 0, max_replicas: 9, target_ongoing_requests: 3}}
    """
    config = serve_config.parse(text, "serve.yaml")
    in_code = {"name": "Coded", "num_replicas": 3, "ray_actor_options": {"num_cpus": 1.0, "resources": {"TPU": 1}}}
    scaled = serve_config.scale_down(config, {"default": [in_code]})
    one = {"min_replicas": 1, "initial_replicas": 1, "max_replicas": 1}
    options = {"runtime_env": {"env_vars": {"A": "b"}}, "num_cpus": 0}
    deployments = [
        {"name": "Big", "num_replicas": 1, "user_config": {"k": 5}, "ray_actor_options": options},
        {"name": "Auto", "autoscaling_config": {"target_ongoing_requests": 3, **one}},
        {"name": "Coded", "num_replicas": 1, "ray_actor_options": {"num_cpus": 0}},
    ]
    assert scaled.config == {
        "applications": [{"import_path": "shop:app", "args": {"size": 2}, "deployments": deployments}]
    }
    assert scaled.changes == (
        "default/Big: 1 replica instead of 8, without max_replicas_per_node and num_gpus=1 and num_cpus=4",
        "default/Auto: 1 replica instead of autoscaling",
        "default/Coded: 1 replica instead of 3, without resources",
        "target_capacity is left out",
    )
    assert config == serve_config.parse(text, "serve.yaml")


def test_a_repeated_key_is_refused_unless_it_is_allowed():
    assert yamlfile.parse("a: 1\na: 2", "f", allow_repeated_keys=True) == [{"a": "2"}]
    with pytest.raises(yamlfile.NotYaml) as caught:
        yamlfile.parse("a: 1\na: 2", "f")
    assert caught.value.line == 2


def test_autoscaling_and_a_placement_group_in_code_are_scaled_down():
    config = {"applications": [{"import_path": "a:b", "deployments": [{"name": "A", "num_replicas": 3}]}]}
    in_code = {"name": "A", "autoscaling_config": True, "placement_group_bundles": [{"GPU": 8}]}
    (deployment,) = serve_config.scale_down(config, {"default": [in_code]}).config["applications"][0]["deployments"]
    assert "num_replicas" not in deployment
    assert deployment["autoscaling_config"]["max_replicas"] == 1
    assert deployment["placement_group_bundles"] == [{"CPU": 0.001}]
