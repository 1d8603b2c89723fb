"""Releases over a network that drops connections."""

import re
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import apt, images, relays, servers
from tests.support.builds import tiny_operator
from tests.support.relays import IndexRelay, Relay
from tests.support.tools import ROOT, cli, cli_json, crane_list, edit, run

MODULE = "github.com/valyala/fastrand"
APP = """[project]
name = "tiny"
version = "1.0"
description = "A test"
dependencies = ["ray[default]", "inflection"]

[build-system]
requires = ["flit-core"]
build-backend = "flit_core.buildapi"
"""


def operator_with_a_dependency(folder, registry, more):
    """The module is one of the example's, whose hashes are at hand."""
    matrix = tiny_operator(folder, registry, "println(fastrand.Uint32())", more)
    sums = [line for line in (ROOT / "examples/operator/go.sum").read_text().splitlines() if line.startswith(MODULE)]
    (folder / "src/go.sum").write_text("\n".join(sums) + "\n")
    edit(folder / "src/go.mod", "go 1.22\n", f"go 1.22\n\nrequire {MODULE} {sums[0].split()[1]}\n")
    edit(folder / "src/main.go", 'import "runtime"', f'import "runtime"\nimport "{MODULE}"')
    return matrix


def go_program():
    """scripts/builder-image installs Go into the sandbox's cache."""
    command = f'. "{ROOT}/scripts/lib/common.sh" && echo "$cache/go/bin/go"'
    return shutil.which("go") or run("bash", "-c", command).stdout.strip()


@pytest.mark.long
def test_a_cold_release_passes_although_every_server_drops_the_first_connections(
    tmp_path, store, registry, prefix, native, container_builder, monkeypatch, report
):
    sources = images.read(store, apt.derived(store, native, {"tmp/empty": ""}), "/etc/apt/sources.list").decode()
    mirror = re.search(r"https?://\S+", sources)[0]
    with ExitStack() as running:
        # The numbers outlast what pip, uv, rattler, apt, Go and BuildKit try by themselves.
        python = running.enter_context(IndexRelay(relays.python_index(), drops=6))
        conda = running.enter_context(Relay(relays.conda_channel(), drops=1))
        debian = running.enter_context(Relay(mirror, drops=8))
        go = running.enter_context(Relay(relays.go_proxy(go_program()), drops=2))
        bases = running.enter_context(Relay(f"http://{registry.host}", drops=3))

        own_sources = "".join(f"{line}\n" for line in sources.splitlines() if f"{mirror} " in line)
        base = apt.derived(store, native, {"etc/apt/sources.list": own_sources.replace(mirror, debian.url)})
        name = images.push(store, f"{prefix}/base:1", base).replace(registry.host, bases.host)
        more = f"base: {name}\narchitectures: {native}\nray: {{versions: 2.61.0, python: 3.12}}\n"
        more += "apps: {tiny: {project: app, ray: 2.61.0, python: 3.12}}\n"
        monkeypatch.chdir(operator_with_a_dependency(tmp_path / "project", prefix, more).parent)
        Path("app").mkdir()
        Path("app/pyproject.toml").write_text(APP)
        Path("app/tiny.py").write_text("import inflection\n")
        for variable, value in {
            "RAY_BUILDKIT_PYTHON_INDEX": python.url,
            "RAY_BUILDKIT_CONDA_CHANNEL": conda.url,
            "RAY_BUILDKIT_GO_PROXY": go.url,
            "BUILDX_BUILDER": container_builder,
            "UV_CACHE_DIR": tmp_path / "uv",
            "RATTLER_CACHE_DIR": tmp_path / "rattler",
        }.items():
            monkeypatch.setenv(variable, str(value))

        def clients(relay):
            """Those that lost all the connections that the relay drops, and were served after that."""
            lost = {client: sum(paths.values()) for client, paths in relay.dropped.items()}
            report(f"{relay.url}: dropped {lost}, served {dict(relay.served)}")
            return " ".join(client or "nameless" for client in relay.served if lost[client] >= relay.drops)

        # The base's apt answers from inside the builder, which pulls the base for that. The rest is asked by the host.
        python.drops = 4
        cli("lock")
        assert {"uv", "ray-buildkit"} <= set(clients(python).split())
        assert {"buildkit", "ray-buildkit"} <= set(clients(bases).split())
        assert clients(conda)
        assert clients(debian)

        # With the locks current, only the builder downloads packages.
        python.drops = 6
        for relay in (python, conda, debian):
            relay.arm()
        record = cli_json("release", "--level", "quick", "--builder", container_builder)
        assert {"pip", "uv"} <= set(clients(python).split())
        assert all([clients(conda), clients(debian), clients(go)])

    assert len(record["images"]) == 3
    for image in record["images"]:
        assert image["targets"][0]["smoke"].startswith("passed quick")
    assert list(crane_list(f"{prefix}/operator:v1.0.0")) == [native]


def test_a_go_proxy_that_is_down_is_not_blamed_on_the_source(tmp_path, prefix, native, monkeypatch):
    matrix = operator_with_a_dependency(tmp_path, prefix, f"architectures: {native}\n")
    # No builder has this version in its cache, since it does not exist.
    for name in ("go.mod", "go.sum"):
        path = tmp_path / "src" / name
        path.write_text(re.sub(r" v1\.\d+\.\d+", " v1.999.0", path.read_text()))
    monkeypatch.setenv("RAY_BUILDKIT_GO_PROXY", f"http://127.0.0.1:{servers.free_port()}")
    said = cli("release", "-f", matrix, status=3).stderr
    assert "the network failed while operator" in said
    assert "does not compile" not in said

    asked = []
    with servers.Server(lambda request: asked.append(request.path) or request.answer(404)) as proxy:
        monkeypatch.setenv("RAY_BUILDKIT_GO_PROXY", f"http://{proxy.host}")
        said = cli("release", "-f", matrix, status=1).stderr
    assert "The Go proxy does not give a module" in said
    assert asked
    assert "tried again" not in said
