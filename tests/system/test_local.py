"""`run` and `serve` with the real engine and Ray. Ray is started only with no route out."""

import json
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
import requests

from buildkit.commands.local.container import LABEL
from buildkit.util import tasks
from buildkit.util.arch import MACHINE
from tests.support.checkouts import write
from tests.support.tools import COMMAND, ROOT, edit, interruptible, run

MATRIX = """
apps:
  greeter:
    project: .
    ray: "2.61.0"
    python: "3.12"
    serve: serve.yaml
    test: {env: {API_KEY: {from_env: MY_KEY}}}
"""
CONFIG = """
http_options: {host: 0.0.0.0, port: 9999}
applications:
  - {name: greeter, import_path: "greeter.api:app", route_prefix: /hello}
"""
GREEDY = """
import os
from ray import serve

@serve.deployment(num_replicas=3, ray_actor_options={"num_gpus": 1})
class Greedy:
    def __call__(self, request):
        print("my key is", os.environ["API_KEY"])
        return {"key": os.environ["API_KEY"], "ignored_file": os.path.exists("/home/ray/app/.env")}

app = Greedy.bind()
"""
# The toolkit as on an engine that has a default network. With NO_ROUTE_OUT, the container's own network is closed.
WITH_BRIDGE = """
import os
from buildkit.__main__ import run
from buildkit.docker.engine import Engine

if not Engine().has_bridge:
    os.environ.setdefault("RAY_BUILDKIT_BUILD_NETWORK", "host")
Engine.has_bridge, create = True, Engine.create_network
if "NO_ROUTE_OUT" in os.environ:
    Engine.create_network = lambda engine, name, labels, route_out: create(engine, name, labels)
run()
"""
KEY = "not-a-real-key-0123456789"


@pytest.fixture(scope="module")
def app(tmp_path_factory, engine, registry):
    folder = tmp_path_factory.mktemp("local")
    shutil.copytree(ROOT / "examples/app/src", folder / "src")
    shutil.copy(ROOT / "examples/app/pyproject.toml", folder)
    matrix = f"registry: {registry.host}/local{MATRIX}"
    yield write(folder, {"matrix.yaml": matrix, "serve.yaml": CONFIG, ".gitignore": ".env\n"})
    run(*COMMAND, "prune", cwd=folder)


def containers(engine):
    return engine.labelled("container", LABEL)


def images(kind="local"):
    return set(run("docker", "image", "ls", "--format={{.Tag}}", f"ray-buildkit.invalid/{kind}").stdout.split())


@pytest.fixture(autouse=True)
def _nothing_is_left_behind(engine):
    before = containers(engine), images()
    yield
    assert (containers(engine), images()) == before


@contextmanager
def running(app, log, *arguments, command=COMMAND):
    with log.open("w") as errors:
        process = interruptible([*command, *arguments], cwd=app, stdout=subprocess.PIPE, stderr=errors, text=True)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(120)
        print(log.read_text())


def test_run_builds_and_passes_on_streams_variables_and_status(app):
    script = 'cat; printf "%s|%s|%s" "$A" "$LINES_OF_TEXT" "$PATH"; /opt/ray/bin/python -c "import greeter"; exit 7'
    variables = ["-e", "A= a=b #c", "-e", "LINES_OF_TEXT", "-e", "PATH=/bin"]
    arguments = [*COMMAND, "run", *variables, "--", "sh", "-c", script, "--json"]
    done = run(*arguments, cwd=app, input="in|", env={"LINES_OF_TEXT": "x\ny"}, status=7)
    assert done.stdout == "in| a=b #c|x\ny|/bin"
    assert "Traceback" not in done.stderr

    shell = run(*COMMAND, "run", "greeter", "--json", cwd=app, input="echo from $0")
    assert json.loads(shell.stdout)["status"] == 0
    assert "from /bin/bash" in shell.stderr


def test_the_engine_keeps_the_last_image_that_ran_until_an_edit_or_prune(app, native):
    def ran(command):
        said = run(*COMMAND, "run", "--", "sh", "-c", command, cwd=app).stdout
        (tag,) = (path.name for path in (app / ".ray-buildkit/loaded").iterdir())
        assert tag in images("kept")
        return said, tag

    _, before = ran("true")
    write(app, {"src/greeter/added.py": "print('edited')"})
    said, after = ran("python -m greeter.added")
    assert (said, before in images("kept")) == ("edited\n", False)
    assert json.loads(run(*COMMAND, "prune", "--json", cwd=app).stdout)["unloaded"] == [f"app-greeter-{native}"]
    assert after not in images("kept")


def test_a_signal_ends_run(app, tmp_path):
    with running(app, tmp_path / "log", "run", "--", "sh", "-c", "echo started; sleep 600") as process:
        assert process.stdout.readline() == "started\n"
        process.send_signal(signal.SIGTERM)
        assert process.wait(120) == 130


def network_of(engine):
    """Docker's description of the one network that the running container is on."""
    (container,) = containers(engine)
    (name,) = json.loads(run("docker", "inspect", container).stdout)[0]["NetworkSettings"]["Networks"]
    return json.loads(run("docker", "network", "inspect", name).stdout)[0]


def is_gone(network):
    return network["Id"] not in run("docker", "network", "ls", "--quiet", "--no-trunc").stdout


def test_run_has_a_network_of_its_own_with_a_route_out(app, engine, tmp_path):
    arguments = ("run", "--", "sh", "-c", "echo started; sleep 600")
    with running(app, tmp_path / "log", *arguments, command=[sys.executable, "-c", WITH_BRIDGE]) as process:
        assert process.stdout.readline() == "started\n"
        network = network_of(engine)
        assert network["Name"].startswith("ray-buildkit-")
        assert (network["Driver"], network["Internal"], len(network["Containers"])) == ("bridge", False, 1)
    assert is_gone(network)


def announced(process):
    """The JSON document, which ends with a line of its own."""
    text = ""
    while (line := process.stdout.readline()) not in ("}\n", ""):
        text += line
    return json.loads(text + line)


def get(url, **options):
    with requests.Session() as session:
        session.trust_env = False
        return session.get(url, timeout=300, **options)


def listening_addresses(engine):
    (container,) = containers(engine)
    table = engine.execute(container, ["cat", "/proc/net/tcp", "/proc/net/tcp6"], 60).output
    return [row[1] for row in map(str.split, table.splitlines()) if row[3] == "0A"]


def not_on_loopback(engine):
    """The kernel writes an address backwards. Docker's name server, at 127.0.0.11, is on loopback too."""
    hosts = (address.partition(":")[0] for address in listening_addresses(engine))
    return [host for host in hosts if not host.endswith("00007F")]


def test_serve_follows_edits_until_ctrl_c(app, engine, tmp_path, monkeypatch, report):
    monkeypatch.setenv("MY_KEY", KEY)
    log, source = tmp_path / "log", app / "src/greeter/api.py"
    with running(app, log, "serve", "--watch", "--offline", "--port=0", "--json") as process:
        serving = announced(process)
        url, built = serving["url"], log.read_text()
        assert (url.startswith("http://127.0.0.1:"), serving["routes"]) == (True, {"greeter": "/hello"})
        assert "Hello, Ada!" in get(f"{url}/hello/?name=ada").text

        started = time.monotonic()
        edit(source, "Hello,", "Howdy,")
        assert tasks.poll(lambda: "Howdy, World!" in get(f"{url}/hello/").text, 120, 0.2)
        report(f"an edited line answered after {time.monotonic() - started:.1f} s")

        jobs = f"{serving['dashboard']}/api/jobs/"
        assert get(jobs).status_code == 401
        assert get(jobs, headers={"Authorization": f"Bearer {serving['token']}"}).status_code == 200
        assert len(listening_addresses(engine)) > 10
        # Each replica has a gRPC port whose address Ray does not let us choose. The old one ends a moment later.
        assert tasks.poll(lambda: len(not_on_loopback(engine)) == 1, 60), not_on_loopback(engine)

        edit(source, "import platform", "import platfrom")
        assert tasks.poll(lambda: "Waiting for an edit." in log.read_text(), 240)
        assert "No module named 'platfrom'" in log.read_text()

        write(app, {"greedy.py": GREEDY, ".env": "x", "requirements.txt": ""})
        edit(source, "import platfrom", "import platform")
        write(app, {"serve.yaml": CONFIG + "  - {name: greedy, import_path: 'greedy:app', route_prefix: /greedy}\n"})
        assert tasks.poll(lambda: "greedy/Greedy: 1 replica instead of 3, without num_gpus=1" in log.read_text(), 240)
        assert get(f"{url}/greedy").json() == {"key": KEY, "ignored_file": False}
        assert tasks.poll(lambda: "my key is" in log.read_text(), 60)
        assert KEY not in log.read_text()
        assert "requirements.txt changed. That takes effect only with a build" in log.read_text()
        assert "build app-greeter" not in log.read_text().removeprefix(built)

        process.send_signal(signal.SIGINT)
        assert (process.wait(120), process.stdout.read()) == (0, "")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))
    for name in ("greedy.py", "requirements.txt"):
        (app / name).unlink()
    write(app, {"serve.yaml": CONFIG})
    edit(source, "Howdy,", "Hello,")


def test_serve_has_a_network_of_its_own_until_ctrl_c(app, engine, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    monkeypatch.setenv("NO_ROUTE_OUT", "1")
    command = [sys.executable, "-c", WITH_BRIDGE]
    with running(app, tmp_path / "log", "serve", "--port=0", "--json", command=command) as process:
        assert "Hello, Ada!" in get(f"{announced(process)['url']}/hello/?name=ada").text
        network = network_of(engine)
        assert (network["Name"].startswith("ray-buildkit-"), len(network["Containers"])) == (True, 1)
        assert len(not_on_loopback(engine)) == 1  # the replica's gRPC port
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 0
    assert is_gone(network)


@pytest.mark.long
def test_an_app_that_cannot_start_fails_serve(app, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    write(app, {"serve.yaml": CONFIG.replace("api:app", "api:missing")})
    try:
        done = run(*COMMAND, "serve", "--offline", "--port=0", "--json", cwd=app, status=1, timeout=600)
    finally:
        write(app, {"serve.yaml": CONFIG})
    assert "has no attribute 'missing'" in json.loads(done.stdout)["error"]["cause"]


@pytest.mark.long
def test_the_other_architecture_is_served_under_emulation(app, foreign, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    with running(app, tmp_path / "log", "serve", "--offline", "--port=0", "--json", "--arch", foreign) as process:
        assert get(f"{announced(process)['url']}/hello/").json()["machine"] == MACHINE[foreign]
