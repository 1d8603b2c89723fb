"""A team's own project, from its uv.lock to its tags."""

import gzip
import json
import re
import secrets
import shutil
import sys
import tomllib
from contextlib import contextmanager

import pytest

from buildkit.lock.python.interpreter import interpreter
from buildkit.registry.registry import Registries
from buildkit.state.project import Project
from buildkit.util.arch import MACHINE
from tests.support import images
from tests.support.git import commit
from tests.support.packages import Index, put, sdist, source_tree, wheel
from tests.support.tools import COMMAND, ROOT, cli, cli_json, crane_list, edit, run

USER, PASSWORD = "me@corp.example", "hun#ter/2-of-the-index"
BACKEND = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
MODULES = ["greeter", "shared", "acme_lib", "acme_core", "from_git", "pure", "native", "by_path"]


@contextmanager
def workspace(folder, registry, architectures, monkeypatch):
    """The example as a member of a workspace, with one dependency of every kind."""
    private = wheel("acme-lib", "1.0", "acme-core") | wheel("acme-core", "1.0") | sdist("pure", "1.0")
    commit(upstream := put(folder.with_name("upstream"), source_tree("from-git", "1.0")))
    shutil.copytree(ROOT / "examples/app/src", folder / "services/greeter/src")
    needs = ["ray[serve]==2.61.0", "inflection", "shared", "acme-lib", "pure", "native", "from-git", "by-path"]
    with Index(private | sdist("native", "1.0", native=True), (USER, PASSWORD)) as team:
        root = f"""
            [tool.uv]
            workspace.members = ["services/*", "libs/*"]
            environments = ["sys_platform == 'linux'"]
            exclude-newer-package.inflection = "2020-07-01"
            index = [{{name = "team", url = "{team.url}"}}]
            [tool.uv.sources]
            shared.workspace = true
            from-git = {{git = "{upstream.as_uri()}", branch = "trunk"}}
            by-path.path = "vendor/by_path-1.0-py3-none-any.whl"
        """
        head = '[project]\nname = "{}"\nversion = "1.4.2"\nrequires-python = "==3.12.*"\ndependencies = {}\n'
        app = {
            "project": "services/greeter",
            "serve": "greeter.api:app",
            "extra_indexes": {"team": {"url": team.url, "packages": ["acme-*", "pure", "native"]}},
            "compile": "native",
            "path": "/home/ray/app/my bin",
            "checks": {
                "name": "mine",
                "imports": MODULES,
                "command": 'hello && bash -lc hello && test "$PWD" = ~/app && touch new && ! command -v gcc',
            },
        }
        tree = {
            "pyproject.toml": root,
            ".gitignore": ".env\n",
            "services/greeter/.env": "TOKEN=1",
            "services/greeter/my bin/hello": "#!/bin/sh\n",
            "services/greeter/pyproject.toml": head.format("greeter", needs)
            + BACKEND
            + '[dependency-groups]\ndev = ["six"]',
            "libs/shared/pyproject.toml": head.format("shared", []) + BACKEND,
            "libs/shared/shared/__init__.py": "",
            "matrix.yaml": json.dumps({"registry": registry, "architectures": architectures, "apps": {"greeter": app}}),
        }
        put(put(folder, tree) / "vendor", wheel("by-path", "1.0"))
        (folder / "services/greeter/my bin/hello").chmod(0o755)
        monkeypatch.setenv("UV_INDEX_TEAM_USERNAME", USER)
        monkeypatch.setenv("UV_INDEX_TEAM_PASSWORD", PASSWORD)
        monkeypatch.chdir(folder)
        run(sys.executable, "-m", "uv", "lock", "--python", interpreter("3.12"))
        yield


def results_of(record, check):
    (image,) = record["images"]
    return {t["platform"][6:]: next(r for r in t["results"] if r["check"] == check) for t in image["targets"]}


def assert_as_locked(project, folder):
    locked = {each["name"]: each["version"] for each in tomllib.loads((folder / "uv.lock").read_text())["package"]}
    for receipt in project.receipts.all():
        installed = images.scanned(project.store, receipt.image).packages
        assert installed.pop("pip")
        assert installed.items() <= locked.items()
        assert installed["inflection"] == "0.5.0"  # not the newest
        assert {module.replace("_", "-") for module in MODULES} <= installed.keys()


def assert_no_password(folder):
    written = [
        path for name in ("dockerfiles", ".ray-buildkit") for path in (folder / name).rglob("*") if path.is_file()
    ]
    assert len(written) > 30
    for path in written:
        data = path.read_bytes()
        assert b"2-of-the-index" not in (gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data), path


@pytest.mark.parametrize("which", ["native", pytest.param("both", marks=pytest.mark.long)])
def test_a_workspace_from_its_lock_to_its_tags(tmp_path, prefix, proxy, native, monkeypatch, which):
    folder, architectures = tmp_path / "mon dépôt", [native] if which == "native" else ["amd64", "arm64"]
    suffix = "-aarch64" if architectures == ["arm64"] else ""
    with workspace(folder, f"{proxy.host}/{prefix.partition('/')[2]}", architectures, monkeypatch):
        record = cli_json("release")
        assert {result["status"] for result in results_of(record, "own-mine").values()} == {"passed"}
        for arch, result in results_of(record, "app-serves").items():
            assert f'"Hello, World!","machine":"{MACHINE[arch]}"' in result["detail"]
        assert list(crane_list(f"{prefix}/greeter:1.4.2{suffix}")) == architectures
        project = Project(folder / "matrix.yaml")
        assert_as_locked(project, folder)
        assert_no_password(folder)

        source = folder / "services/greeter/src/greeter/api.py"
        greeting = f"Howdy {secrets.token_hex(8)}"  # or the builder would have this edit from an earlier run
        edit(source, "Hello", greeting)
        repository = Registries().repository(f"{prefix}/greeter")
        loaded = cli_json("build", "--load")["loaded"]
        try:
            said = run("docker", "run", "--rm", "--network=none", loaded[0], "cat", "src/greeter/api.py").stdout
        finally:
            run("docker", "image", "rm", *loaded)
        assert (greeting in said, len(loaded)) == (True, 2 * len(architectures))
        assert cli_json("check", ".ray-buildkit/release/rayservice-app-greeter.yaml")["results"] == []
        for receipt in project.receipts.all():
            assert [layer.annotations["name"] for layer in receipt.layers if not repository.has_blob(layer)] == ["app"]
            log = (project.logs / f"{receipt.target}.build.log").read_text()
            assert steps_that_ran(log) == {"app", "app-built"}
        cli("release", "--level", "quick", "--tag", "3f2a9c1")

        pyproject = folder / "libs/shared/pyproject.toml"
        original = pyproject.read_text()
        pyproject.write_text(original.replace("dependencies = []", 'dependencies = ["tomli"]'))
        assert "uv.lock is out of date" in cli("release", status=2).stderr
        pyproject.write_text(original)

    proxy.arm()
    done = run(*COMMAND, "release", "--level", "quick", "--tag", "main", env={"DOCKER_HOST": f"unix://{tmp_path}/none"})
    assert "built and tested already" in done.stderr
    assert {path.rpartition("/")[2] for _, path in proxy.writes if "/manifests/" in path} <= {"main", "main-aarch64"}
    assert crane_list(f"{prefix}/greeter:main{suffix}") == crane_list(f"{prefix}/greeter:3f2a9c1{suffix}")
    assert crane_list(f"{prefix}/greeter:main{suffix}") != crane_list(f"{prefix}/greeter:latest{suffix}")


def test_init_in_a_folder_of_scripts_gives_an_image_and_its_secret_holds_the_tags(
    tmp_path, prefix, native, monkeypatch
):
    """As `uv init` and `uv add` leave it: no build system, and a lock of its own."""
    pyproject = '[project]\nname = "scripts"\nversion = "0.3.0"\nrequires-python = ">=3.12"\ndependencies = ["tomli"]\n'
    monkeypatch.chdir(put(tmp_path, {"pyproject.toml": pyproject, "main.py": "", ".env": "TOKEN=1"}))
    run(sys.executable, "-m", "uv", "lock", "--python", interpreter("3.12"))
    cli("init", "--registry", prefix, "--arch", native)
    assert "failed secrets: anyone who can pull it can read /home/ray/app/.env" in cli("release", status=1).stderr

    run("git", "init")
    put(tmp_path, {".gitignore": ".env\n"})
    assert ": .gitignore, main.py, pyproject.toml, uv.lock.\n" in cli("release", status=2).stderr
    run("git", "add", ".gitignore", "main.py", "pyproject.toml", "uv.lock")
    cli("release", "--level", "quick")
    project = Project(tmp_path / "matrix.yaml")
    scanned = images.scanned(project.store, project.receipts.all()[0].image)
    assert ("tomli" in scanned.packages, scanned.setting("WorkingDir")) == (True, "/home/ray/app")
    held = set(scanned.fs.names("/home/ray/app")) - {"__pycache__"}
    assert held == {".gitignore", "main.py", "pyproject.toml", "uv.lock"}


def steps_that_ran(log):
    """The stages with a RUN that did not come from the cache."""
    runs = dict(re.findall(r"^(#\d+) \[(?:linux/\S+ )?([\w-]+) +\d+/\d+\] RUN", log, re.M))
    return {stage for number, stage in runs.items() if f"\n{number} CACHED" not in log}


@pytest.mark.long
def test_the_example_is_released_for_both_architectures(tmp_path, prefix, engine, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/app", tmp_path / "app"))
    served = results_of(cli_json("release", "--registry", prefix), "app-serves")
    assert {arch: f'"machine":"{MACHINE[arch]}"' in each["detail"] for arch, each in served.items()} == dict.fromkeys(
        MACHINE, True
    )
    assert list(crane_list(f"{prefix}/greeter:latest-aarch64")) == ["arm64"]
