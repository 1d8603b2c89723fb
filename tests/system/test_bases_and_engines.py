"""Bases that bring their own Python and user, and an engine that remaps user ids."""

import json

import pytest

from buildkit.state.project import Project
from tests.support import apt, images
from tests.support.builds import need_sandbox, tiny_operator
from tests.support.images import Link
from tests.support.tools import COMMAND, ROOT, cli, cli_json, run

SANDBOX, REMAPPED = ROOT / "scripts/sandbox", {"RAY_BUILDKIT_SANDBOX_STORE": "remapped"}
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
RAY = "ray: {versions: 2.61.0, python: 3.12, extras: [default]}\n"


def derived_base(store, reference, arch, members, parent="debian:trixie-slim", **config):
    """Push a base with one more layer and other settings."""
    return images.push(store, reference, apt.derived(store, arch, members, parent, **config))


@pytest.mark.long
def test_the_build_tools_use_neither_the_bases_python_nor_its_user(tmp_path, store, prefix, native):
    members = {
        "usr/local/bin/python3": "#!/bin/sh\necho this Python cannot run pip >&2; exit 1\n",
        "usr/bin/python3": Link("/usr/local/bin/python3"),
        "etc/pip.conf": "[global]\nrequire-virtualenv = true\nuser = true\n",
    }
    env = [f"PATH={SYSTEM_PATH}", "PYTHONHOME=/usr/local", "PYTHONSAFEPATH=1", "PIP_CONSTRAINT=/absent"]
    odd = derived_base(store, f"{prefix}/base:odd", native, members, User="1001:1001", Env=env)
    digests = set()
    for name, base in (("plain", "debian:trixie-slim"), ("odd", odd)):
        matrix = tiny_operator(tmp_path / name, prefix, more=f"architectures: {native}\nbase: {base}\n")
        for command in ("lock", "render", "build"):
            cli(command, "-f", matrix)
        digests.add(Project(matrix).receipts.all()[0].layers[0].digest)
    assert len(digests) == 1


@pytest.mark.long
def test_ray_on_debian_12_with_a_newer_python3_and_a_user(tmp_path, engine, store, prefix, native):
    """As python:3.12-slim-bookworm is, with a USER line after it."""
    need_sandbox()
    bookworm = f"{prefix}/library/debian:bookworm-slim"
    run(ROOT / "scripts/base-image", prefix, "bookworm", native)
    engine.remove_image(f"{bookworm}-{native}")
    install = (
        "import asyncio, os, sys, rattler\n"
        "found = asyncio.run(rattler.solve(['conda-forge'], ['python 3.12.*'], "
        "virtual_packages=rattler.VirtualPackage.detect()))\n"
        "asyncio.run(rattler.install(found, sys.argv[1], alternative_target_prefix='/opt/python'))\n"
        "os._exit(0)"
    )
    run(COMMAND[0], "-c", install, tmp_path / "python")
    members = {"usr/local/bin/python3": Link("/opt/python/bin/python3.12")}
    for path in (tmp_path / "python").rglob("*"):
        name = f"opt/python/{path.relative_to(tmp_path / 'python')}"
        if path.is_symlink():
            members[name] = Link(str(path.readlink()))
        elif path.is_file() and not name.startswith(("opt/python/share", "opt/python/conda-meta")):
            members[name] = path.read_bytes()
    base = derived_base(store, f"{prefix}/python:3.12", native, members, bookworm, User="1001")
    (tmp_path / "matrix.yaml").write_text(f"registry: {prefix}\narchitectures: {native}\nbase: {base}\n{RAY}")
    record = cli_json("release", "-f", tmp_path / "matrix.yaml")
    assert record["images"][0]["targets"][0]["smoke"] == "passed standard (native)"


@pytest.mark.long
def test_ray_is_built_and_tested_by_an_engine_with_userns_remap(tmp_path, prefix, native):
    need_sandbox()
    (tmp_path / "matrix.yaml").write_text(f"registry: {prefix}\narchitectures: {native}\n{RAY}")

    def results(command):
        return json.loads(run(SANDBOX, "run", *COMMAND, command, "--json", env=REMAPPED, cwd=tmp_path).stdout)

    try:
        (target,) = results("release")["images"][0]["targets"]
        machine = {result["check"]: result["detail"] for result in results("doctor")["results"]}
    finally:
        run(SANDBOX, "stop", env=REMAPPED)
    assert target["smoke"] == "passed standard (native)"
    restricted = next(result["detail"] for result in target["results"] if result["check"] == "restricted")
    assert "54321:0" in restricted
    assert "remaps user ids" in restricted
    assert "54321" in machine["user-ids"]
