"""`check` reads what will run: the Serve config, the entrypoint, and settings with which Ray cannot start."""

import json
import textwrap

import pytest

from buildkit.kuberay.check import check_text
from buildkit.kuberay.check.images import Catalogue
from buildkit.registry.reference import Reference
from tests.support import images
from tests.support.own_manifests import JOB, SERVICE
from tests.support.ray_manifests import job, made

IMAGE = "r.example/ray:2.61.0"
ONE_APPLICATION = "      - name: shop\n        import_path: shop.api:app\n"
READ_ONLY = "securityContext: {readOnlyRootFilesystem: true}"


def found(text, catalogue=None):
    return check_text(text.replace("IMAGE", IMAGE), "f", catalogue or Catalogue(None), None)[1]


def serving(applications):
    return SERVICE.replace(ONE_APPLICATION, textwrap.indent(applications, " " * 6) + "\n")


def deployment(keys):
    return serving(f"- {{import_path: a.b, deployments: [{{name: D, {keys}}}]}}")


def container(keys, text=SERVICE):
    return text.replace("{name: ray,", f"{{name: ray, {keys},")


def store_of(size):
    text = container("resources: {limits: {memory: 8Gi}}")
    return text + f"      rayStartParams: {{object-store-memory: '{size}'}}\n"


@pytest.mark.parametrize(
    ("text", "status", "said"),
    [
        (serving("- {name: a, import_path: a.b}\n- {name: b, import_path: a.b}"), "failed", "share the route /"),
        (serving("- {import_path: a.b}\n- {import_path: a.b, route_prefix: /b}"), "failed", "share the name default"),
        (serving("- {import_path: shop}"), "failed", "not an import path"),
        (serving("- {import_path: a.b, port: 80}"), "failed", "Move it to http_options"),
        (serving("- {import_path: a.b, route_prefix: /a/}"), "failed", "not a route prefix"),
        (serving("- {import_path: a.b, runtime_env: {working_dir: .}}"), "failed", "the code is in the image"),
        (serving("- {import_path: a.b, num_replicas: 2}"), "warned", "Move it to a deployment"),
        (serving("- {import_path: a.b, routePrefix: /a}"), "warned", "Write route_prefix"),
        (deployment("autoscaling_config: {max_ongoing_requests: 2}"), "warned", "nothing inside autoscaling_config"),
        (deployment("num_gpus: 1"), "warned", "Move it to ray_actor_options"),
        (deployment("max_concurrent_queries: 1"), "warned", "Write max_ongoing_requests"),
        (deployment("num_replicas: 2, autoscaling_config: {max_replicas: 3}"), "failed", "fixed num_replicas"),
        (store_of(12_000_000_000), "failed", "12 GB, which does not fit its container's 8Gi"),
        (container(READ_ONLY), "failed", "nothing writable is mounted at /tmp"),
        (container(READ_ONLY + ", volumeMounts: [{mountPath: /tmp, readOnly: true}]"), "failed", "read-only"),
        (container(READ_ONLY + ", volumeMounts: [{mountPath: /tmp/r}]"), "failed", "read-only"),
    ],
)
def test_one_fault_gives_one_finding(text, status, said):
    (result,) = found(text)
    assert result.status == status
    assert said in f"{result.detail} {result.remedy}"


@pytest.mark.parametrize(
    "text",
    [
        serving("- {name: a, import_path: a.b, route_prefix: null}\n- {name: b, import_path: a.b, route_prefix: null}"),
        serving("- {import_path: a.b, args: {any: 1}, runtime_env: {working_dir: 's3://bucket/code.zip'}}"),
        serving("- {import_path: a.b, name: a, name: b}"),
        deployment("num_replicas: auto, autoscaling_config: {max_replicas: 3}, user_config: {any: 1}"),
        store_of(2_000_000_000),
        container(READ_ONLY + ", volumeMounts: [{name: tmp, mountPath: /tmp}]"),
        container(READ_ONLY + ", env: [{name: RAY_TMPDIR, value: /w}], volumeMounts: [{name: w, mountPath: /w}]"),
        f"image: {{repository: r.example/ray, tag: 2.58.2}}\nhead: {{{READ_ONLY}}}",
    ],
)
def test_a_sound_file_gives_none(text):
    assert found(text) == []


def test_a_finding_has_the_line_of_the_file():
    results = found(serving("- name: a\n  importPath: a.b"))
    assert [(result.target, result.status) for result in results] == [("f:7", "failed"), ("f:8", "warned")]
    assert "importPath for import_path" in results[0].detail


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (SERVICE, None),
        (serving("- {import_path: main.app}"), None),
        (serving("- {import_path: lib.app}"), None),
        (serving("- {import_path: 'gone:app'}"), "no module gone, and no runtime_env"),
        (serving("- {import_path: shop.gone.app}"), "no module shop.gone"),
        (serving("- {import_path: gone.app, runtime_env: {pip: [gone]}}"), None),
        (container("workingDir: /c, volumeMounts: [{mountPath: /c}]", serving("- {import_path: gone.app}")), None),
        (job("A=1 python -u main.py --date today"), None),
        (job("cd /x && gone"), None),
        (job("python -m shop.api"), None),
        (job("python -m gone"), "no module gone"),
        (job("python gone.py"), "no /app/gone.py"),
        (job("python gone.py", "working_dir: https://files.example/code.zip"), None),
        (job("uv run main.py", "working_dir: https://files.example/code.zip"), "`pip: [uv]`"),
        (job("uv run main.py", "pip: [uv]"), None),
    ],
)
def test_what_runs_must_be_in_the_image(store, text, said):
    catalogue = Catalogue(None)
    catalogue.add(Reference.parse(IMAGE), store, {"amd64": made(store)})
    results = found(text, catalogue)
    assert [said in f"{each.detail} {each.remedy}" for each in results] == ([True] if said else [])
    assert found(text) == []


@pytest.mark.parametrize(
    ("text", "has_launcher", "status", "said"),
    [
        (job("uv run --frozen --extra fast main.py"), True, None, ""),
        (job("uv run gone.py", "working_dir: https://files.example/code.zip"), True, None, ""),
        (job("uv run gone.py"), True, "failed", "no /app/gone.py"),
        (job("uv run -m gone"), True, "failed", "no module gone"),
        (job("uv run --locked gone --help"), True, "failed", "needs gone"),
        (job("uv run --extra slow main.py"), True, "warned", "the extra slow is not among"),
        (job("uv run --with torch main.py"), True, "warned", "the option --with"),
        (job("uv run main.py"), False, "warned", "was not built for `uv run`"),
    ],
)
def test_what_uv_runs_must_be_in_the_image_too(store, text, has_launcher, status, said):
    record = json.dumps({"name": "shop", "extras": ["fast"], "groups": []})
    files = {"opt/ray/bin/uv": "", "app/pyproject.toml": ""}
    files |= {"opt/ray/uv-run/project.json": record} if has_launcher else {}
    catalogue = Catalogue(None)
    catalogue.add(Reference.parse(IMAGE), store, {"amd64": images.make(store, "amd64", files, parent=made(store))})
    assert [(each.status, said in each.detail) for each in found(text, catalogue)] == (
        [(status, True)] if status else []
    )


@pytest.mark.parametrize(("files", "status"), [({"usr/bin/ship": ""}, "failed"), ({"usr/bin/ray": ""}, "warned")])
def test_a_first_container_that_is_seen_to_lack_ray_fails(store, files, status):
    catalogue = Catalogue(None)
    first = images.make(store, "amd64", files, Env=["PATH=/usr/bin"])
    catalogue.add(Reference.parse("r.example/first:1"), store, {"amd64": first})
    text = JOB.replace("ENTRYPOINT", "exit 0").replace(
        "{name: ray,", "{name: a, image: 'r.example/first:1'}, {name: b,"
    )
    assert [(each.check, each.status) for each in found(text, catalogue)] == [("container-order", status)]
