"""The parts of `run` and `serve` that need no engine."""

import os
import socket
import sys
from types import SimpleNamespace

import pytest
import requests

from buildkit.commands.local import edits, relay
from buildkit.commands.local.rollout import Rollout
from buildkit.state.project import Project
from buildkit.util import tasks
from tests.support import servers
from tests.support.checkouts import PYPROJECT, Warnings, app_matrix, write
from tests.support.places import ThisMachine
from tests.support.tools import cli_json

SERVED = "serve: 'shop:app'"
OTHER = "  other: {project: ., ray: 2.61.0, python: '3.12', serve: 'a:b'}\n"


@pytest.mark.parametrize(
    ("matrix", "arguments", "cause"),
    [
        (app_matrix(), ["serve"], "no app of the matrix has a Serve application"),
        (app_matrix() + OTHER, ["serve", "demo"], "app-demo has no Serve application"),
        (app_matrix(more=SERVED) + OTHER, ["serve"], "several apps can be served: app-demo, app-other"),
        (app_matrix(more=SERVED + ", test: {env: {A: {from_env: NOT_SET}}}"), ["serve"], "NOT_SET"),
        (app_matrix() + OTHER, ["run", "app-*"], "'app-*' matches app-demo, app-other"),
        (app_matrix(), ["run", "python"], "'python' matches no image"),
        (app_matrix(), ["run", "app-demo-amd64", "--arch", "arm64"], "is built for amd64, and not for arm64"),
        (app_matrix(), ["run", "-e", "NOT_SET"], "-e NOT_SET: there is no such variable"),
        (app_matrix(), ["run", "-e", "A\nB=c"], "cannot be the name of a variable"),
    ],
)
def test_bad_input_is_refused_before_any_work(tmp_path, matrix, arguments, cause):
    write(tmp_path, {"matrix.yaml": matrix, "pyproject.toml": PYPROJECT})
    assert cause in cli_json(*arguments, "-f", tmp_path / "matrix.yaml", status=2)["error"]["cause"]
    assert sorted(os.listdir(tmp_path)) == ["matrix.yaml", "pyproject.toml"]


def test_a_port_that_is_taken_is_refused_before_any_work(tmp_path):
    write(tmp_path, {"matrix.yaml": app_matrix(more=SERVED), "pyproject.toml": PYPROJECT})
    with relay.listen(0) as taken:
        arguments = ["serve", "--offline", "--port", taken.getsockname()[1], "-f", tmp_path / "matrix.yaml"]
        assert "--port" in cli_json(*arguments, status=3)["error"]["remedy"]


@pytest.mark.skipif(sys.platform != "linux", reason="the relay's script is for the bash of an image")
def test_the_relay_carries_connections_side_by_side_and_ends_them():
    body = os.urandom(3 << 20)
    with servers.Server(lambda request: request.answer(200, request.body)) as server, relay.listen(0) as listener:
        with relay.relaying(listener, [], int(server.host.partition(":")[2])):
            idle = socket.create_connection(listener.getsockname(), timeout=60)
            answers = tasks.each(lambda _: requests.post(relay.url_of(listener), body, timeout=60).content, range(4))
            assert answers == [body] * 4
        with idle:
            assert idle.recv(1) == b""
        assert listener.getsockname()[0] == "127.0.0.1"


@pytest.fixture
def watched(tmp_path):
    """A project, and what stands for its container: a copy of it, and its installed package."""
    code = {"lib/shop/__init__.py": "", "lib/shop/api.py": "one", "tests/__init__.py": "", "tool.py": "tool"}
    installed = {"shop/__init__.py": "", "shop/api.py": "one", "shop/_version.py": "made", "tool.py": "tool"}
    matrix = app_matrix("app", f"workdir: '{tmp_path / 'inside'}', ca_certificates: ca.crt")
    write(tmp_path, {"ca.crt": "", "app/conda.yaml": "channels: [conda-forge]\ndependencies: [gdal]\n"})
    write(tmp_path, {"matrix.yaml": matrix, "app/pyproject.toml": PYPROJECT, "app/.gitignore": ".env"})
    write(tmp_path / "app", code)
    write(tmp_path / "inside", code)
    about = {"METADATA": "Name: demo\nVersion: 1.0\n", "RECORD": "".join(f"{name},,\n" for name in installed)}
    write(write(tmp_path / "site", installed) / "demo-1.0.dist-info", about)

    project = Project(tmp_path / "matrix.yaml", progress=Warnings())
    watcher = edits.Watcher(project, project.plan.images[0], None)
    place = ThisMachine(tmp_path, {"PYTHONPATH": str(tmp_path / "site"), "TMPDIR": str(tmp_path)})
    return SimpleNamespace(look=lambda: watcher._copy_edits(place), said=project.progress.said)


def test_an_edit_reaches_the_apps_folder_and_its_installed_package(watched, tmp_path):
    assert watched.look() == []
    write(tmp_path, ["site/shop/__pycache__/api.cpython-312.pyc"])
    changes = {"lib/shop/api.py": "two", "lib/shop/new/data.txt": "new", "tests/__init__.py": "test"}
    write(tmp_path / "app", changes | {".env": "secret"})
    (tmp_path / "app/tool.py").unlink()
    assert watched.look() == [*changes, "tool.py"]

    def content(folder):
        return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}

    assert content(tmp_path / "inside") == changes | {"lib/shop/__init__.py": ""}
    expected = {"__init__.py": "", "api.py": "two", "_version.py": "made", "new/data.txt": "new"}
    assert content(tmp_path / "site/shop") == expected
    assert not (tmp_path / "site/tool.py").exists()

    write(tmp_path / "app", {"lib/shop/api.py": "three"})
    assert (watched.look(), watched.look(), watched.said) == (["lib/shop/api.py"], [], [])
    assert (tmp_path / "site/shop/api.py").read_text() == "three"


@pytest.mark.parametrize("name", ["matrix.yaml", "app/pyproject.toml", "app/conda.yaml", "ca.crt"])
def test_an_edit_that_needs_a_build_is_a_warning(watched, tmp_path, name):
    with (tmp_path / name).open("a") as out:
        out.write("# more\n")
    watched.look()
    (warning,) = watched.said
    assert f"{os.path.basename(name)} changed. That takes effect only with a build" in warning


class ScriptedNode:
    def __init__(self):
        self.configs, self.next = [], None

    def deploy(self, config):
        self.configs.append(config)

    def report(self):
        return self.next

    def runs(self, runtime_env, **options):
        deployment = {"name": "A", "ray_actor_options": {"runtime_env": runtime_env, **options}}
        state = {"status": "RUNNING", "message": "", "settled": True, "deployments": [deployment]}
        self.next = {"applications": {"default": state}}


def test_a_rollout_waits_for_the_new_code_and_then_scales_what_that_asks_for():
    node = ScriptedNode()
    rollout = Rollout(node, {"applications": [{"import_path": "a:b", "runtime_env": {"env_vars": {"MINE": "1"}}}]})
    runtime_env = node.configs[0]["applications"][0]["runtime_env"]
    assert runtime_env["env_vars"]["MINE"] == "1"

    node.runs({"env_vars": {"MINE": "1"}})
    rollout.advance()
    assert not rollout.is_running

    node.runs(runtime_env, num_gpus=1)
    rollout.advance()
    assert (rollout.is_running, rollout.changes) == (False, ("default/A: without num_gpus=1",))
    assert "num_gpus" not in node.configs[1]["applications"][0]["deployments"][0]["ray_actor_options"]

    node.runs(runtime_env)
    rollout.advance()
    assert (rollout.is_running, len(node.configs)) == (True, 2)


@pytest.mark.parametrize(("is_emulated", "timeouts"), [(False, []), (True, [600])])
def test_only_an_emulated_replica_gets_more_time_for_its_health_checks(is_emulated, timeouts):
    node = ScriptedNode()
    rollout = Rollout(node, {"applications": [{"import_path": "a:b"}]}, is_emulated=is_emulated)
    node.runs(node.configs[0]["applications"][0]["runtime_env"])
    rollout.advance()
    listed = node.configs[-1]["applications"][0].get("deployments", [])
    assert [each["health_check_timeout_s"] for each in listed] == timeouts
    rollout.advance()
    assert rollout.is_running
