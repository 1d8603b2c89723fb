"""Layers by package, with the real engine and registry: each is built once anywhere."""

import hashlib
import os
import secrets
import shutil
import tarfile
from dataclasses import replace

import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from buildkit.images import image
from buildkit.images.layered import PROVENANCE_KEY
from buildkit.lock import files as lock_files
from buildkit.recipes.ray import wheel_groups
from buildkit.registry.compression import ZSTD_TYPE
from buildkit.state.archives import write_archive
from buildkit.state.fingerprint import inputs_of
from buildkit.util.arch import MACHINE
from tests.support import apt, images, layered, servers
from tests.support.hub import Hub
from tests.support.layered import Checkout, assert_plain_buildx_gives_the_same, files_of, paths_in
from tests.support.packages import Index, put, sdist
from tests.support.tools import run

LARGE = ["wheel-kernels", "wheel-tensors"]


def app_files(name):
    project = f'[project]\nname = "{name}"\nversion = "1.0"\ndependencies = ["tensors", "kernels", "tiny"]\n'
    return {f"{name}/pyproject.toml": project, f"{name}/main.py": "GREETING = 'hello'\n"}


def app_entry(name):
    return f'  {name}: {{project: {name}, ray: "2.61.0", python: "3.12"}}\n'


@pytest.fixture(scope="module")
def index(engine):
    """The builder's tools come from the real index."""
    upstream = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("PIP_INDEX_URL") or PYPI_SIMPLE_ENDPOINT
    with Index(layered.WHEELS, upstream=upstream) as running, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_BUILDKIT_PYTHON_INDEX", running.url)
        patch.setattr(wheel_groups, "LARGE_WHEEL_BYTES", layered.LARGE_WHEEL_BYTES)
        yield running


@pytest.fixture(scope="module")
def own_registry(tmp_path_factory):
    """These tests damage blobs, so they share their registry with no other."""
    with servers.registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture(scope="module")
def proxy(own_registry):
    with servers.Proxy(own_registry.host) as running:
        yield running


@pytest.fixture(scope="module")
def target(native):
    return f"app-first-{native}"


@pytest.fixture(scope="module")
def first(tmp_path_factory, index, proxy, native):
    """An app that was built cold and released."""
    matrix = f"registry: {proxy.host}/layers\narchitectures: [{native}]\napps:\n{app_entry('first')}"
    checkout = Checkout(put(tmp_path_factory.mktemp("first"), {"matrix.yaml": matrix, **app_files("first")}))
    checkout.release()
    return checkout


@pytest.fixture
def same_machine(first, tmp_path):
    """A copy of the project with its state."""
    return Checkout(shutil.copytree(first.folder, tmp_path / "copy"))


@pytest.fixture
def other_machine(first, tmp_path):
    """A copy of the project with no state, and with an edited line."""
    checkout = first.clone(tmp_path / "clone")
    checkout.edit("first/main.py", "hello", secrets.token_hex(4))
    return checkout


def release_under_new_tag(checkout, *arguments):
    return checkout.release("--tag", f"edit-{secrets.token_hex(4)}", *arguments)


def transferred(proxy, method, checkout, target):
    """The names of the layers whose bytes went through the proxy."""
    paths = " ".join(path for seen, path in proxy.seen if seen == method)
    return [layer.annotations["name"] for layer in checkout.receipt(target).layers if layer.digest[7:] in paths]


def test_each_large_wheel_is_a_layer_of_one_gzip_member_that_the_builder_never_installs(first, target):
    assert first.built(target) == ["system", "settings", "python", "dependencies", "ray", *LARGE, "extra-2", "app"]
    with tarfile.open(first.project.store.path(first.layer(target, "python").digest), "r|gz") as stream:
        assert sum(member.size for member in stream) > 20 << 20, "more than the first piece was read"
    with tarfile.open(first.project.store.path(first.layer(target, "wheel-tensors").digest), "r|gz") as stream:
        assert [member.name for member in stream][-1].endswith("/__init__.cpython-312.pyc")
    logs = "".join(path.read_text() for path in first.project.logs.glob("*.build.log"))
    assert ("requirements-ray.txt" in logs, "requirements-wheel-" in logs) == (True, False)


def output_of(script, checkout, target, engine):
    name = f"ray-buildkit.invalid/layers:{secrets.token_hex(4)}"
    try:
        with engine.loading() as archive:
            write_archive(checkout.project.store, checkout.receipt(target).image, name, archive)
        return run("docker", "run", "--rm", "--network=none", name, "sh", "-c", script).stdout
    finally:
        engine.remove_image(name)


def test_the_files_are_those_of_a_plain_build(same_machine, target, engine, index, tmp_path):
    put(same_machine.folder, {"conf/shop.ini": "[shop]\n"})
    same_machine.edit("first/pyproject.toml", '"tiny"', '"tiny", "homemade", "big-one"')
    with Hub({}) as storage, pytest.MonkeyPatch.context() as patch:
        storage.plain["ranker.bin"] = secrets.token_bytes(1000)
        patch.setattr(index, "files", index.files | sdist("homemade", "1.0"))
        more = f'files: {{conf: /etc/shop}}, models: {{/opt/ranker.bin: {{url: "{storage.url}/files/ranker.bin"}}}}'
        same_machine.edit("matrix.yaml", '"3.12"}', f'"3.12", {more}}}')
        for command in ("lock", "render", "build"):
            same_machine.run(command)
        assert same_machine.built(target) == ["wheel-big-one", "source", "model-ranker-bin", "files", "app"]
        assert_plain_buildx_gives_the_same(same_machine, target, engine, tmp_path / "plain")
    found = files_of(same_machine.project.store, same_machine.receipt(target).image)
    site = "/opt/ray/lib/python3.12/site-packages"
    bytecode = f"{site}/acme/kernels/__pycache__/__init__.cpython-312.pyc"
    assert {bytecode, f"{site}/homemade.py", "/etc/shop/shop.ini", "/opt/ranker.bin"} <= found.keys()
    assert {"/opt/ray/bin/serve-big", f"{site}/big/__pycache__/cli.cpython-312.pyc"} <= found.keys()
    said = output_of(f"serve-big && sha256sum {site}/big/words.bin", same_machine, target, engine).split()
    assert said[:2] == ["served", hashlib.sha256(layered.EVERY_KIND["big/words.bin"]).hexdigest()]


def test_another_machine_builds_and_sends_only_the_app_and_gets_a_cold_builds_digest(other_machine, target, proxy):
    proxy.arm()
    release_under_new_tag(other_machine)
    assert other_machine.built(target) == transferred(proxy, "PUT", other_machine, target) == ["app"]
    assert not {"system", "python", *LARGE} & set(transferred(proxy, "GET", other_machine, target))
    origins = {layer["name"]: layer.get("reused_from") for layer in other_machine.provenance(target)[PROVENANCE_KEY]}
    assert (origins["wheel-tensors"], origins["app"]) == (f"{proxy.host}/layers/first", None)

    other_machine.run("prune")
    reused = other_machine.receipt(target)
    files = files_of(other_machine.project.store, reused.image)
    assert "/opt/ray/lib/python3.12/site-packages/acme/tensors/data.bin" in files, "it is downloaded when it is read"

    other_machine.run("build", "--force")
    assert len(other_machine.built(target)) == len(reused.layers) - 1, "--force reuses nothing"
    assert other_machine.receipt(target).image == reused.image


def test_a_small_package_and_a_second_app_upload_no_large_layer(same_machine, target, native, proxy):
    put(same_machine.folder, app_files("second"))
    same_machine.edit("second/pyproject.toml", '"tiny"', '"tiny", "humble"')
    same_machine.matrix.write_text(same_machine.matrix.read_text() + app_entry("second"))
    proxy.arm()
    same_machine.release()
    second = f"app-second-{native}"
    assert same_machine.built(second) == transferred(proxy, "PUT", same_machine, second) == ["extra-2", "app"]
    assert same_machine.layer(second, "wheel-tensors") == same_machine.layer(target, "wheel-tensors")


def test_a_layer_that_is_damaged_in_the_store_is_built_again(first, same_machine, target):
    path = same_machine.project.store.path(first.layer(target, "wheel-tensors").digest)
    path.write_bytes(path.read_bytes()[::-1])
    same_machine.edit("first/main.py", "hello", "goodbye")
    assert "is damaged in the local store" in same_machine.run("build").stderr
    assert same_machine.built(target) == ["wheel-tensors", "app"]
    assert same_machine.project.store.is_intact(first.layer(target, "wheel-tensors"))


def test_a_layer_that_is_gone_from_the_registry_or_damaged_there_is_built_again(
    first, other_machine, target, own_registry, engine
):
    gone, damaged = (own_registry.blob_file(first.layer(target, name).digest) for name in LARGE)
    kept = {path: path.read_bytes() for path in (gone, damaged)}
    other_machine.run("render")
    project = other_machine.project
    try:
        gone.unlink()
        damaged.write_bytes(kept[damaged][::-1])
        options = image.ReuseOptions(from_registry=True, download=True)
        (planned,) = project.plan.images
        image.build(project, engine, planned.targets[0], inputs_of(project, planned), options)
    finally:
        for path, content in kept.items():
            path.write_bytes(content)
    assert other_machine.built(target) == [*LARGE, "app"]
    assert all(project.store.is_intact(first.layer(target, name)) for name in (*LARGE, "python"))


def test_apt_packages_are_reused_too_and_a_zstd_image_runs(first, tmp_path, target, engine):
    checkout = first.clone(tmp_path / "clone")
    checkout.edit("matrix.yaml", '"3.12"}', '"3.12", apt: [tree]}')
    checkout.edit("matrix.yaml", "apps:", "compression: zstd\napps:")
    for command in ("lock", "render", "build"):
        checkout.run(command)
    cold = checkout.receipt(target)
    assert {layer.media_type for layer in cold.layers[1:]} == {ZSTD_TYPE}

    checkout.project.receipts.remove(target)
    checkout.run("build")
    assert (checkout.built(target), checkout.receipt(target).image) == (["app"], cold.image)

    script = "tree --version && python -c 'from acme.tensors import *; print(NAME)'"
    assert "\ntensors\n" in output_of(script, checkout, target, engine)


def test_a_wheel_for_the_other_architecture_is_left_out_and_an_own_template_is_built_whole(
    same_machine, target, foreign
):
    folder = same_machine.folder / "dockerfiles/app-first"
    locked, _ = lock_files.read(folder)
    marked = f'kernels==1.0 ; platform_machine == "{MACHINE[foreign]}"'
    lists = {**locked.lists, lock_files.EXTRA: locked.lists[lock_files.EXTRA].replace("kernels==1.0", marked)}
    lock_files.write(folder, replace(locked, lists=lists))
    for command in (["render"], ["build"], ["smoke", "--level", "quick"]):
        same_machine.run(*command)
    store, by_layer = same_machine.project.store, same_machine.receipt(target)
    assert [layer.annotations["name"] for layer in by_layer.layers][-4:] == ["ray", "wheel-tensors", "extra-2", "app"]

    template = '{% extends "ray-buildkit/ray.Dockerfile.j2" %}\n{% block user %}\nENV OWN=yes\n{% endblock %}\n'
    put(same_machine.folder, {"templates/ray.Dockerfile.j2": template})
    for command in ("render", "build"):
        same_machine.run(command)
    assert same_machine.built(target)[-5:] == ["ray", *LARGE, "extra-2", "app"]
    assert files_of(store, same_machine.receipt(target).image) == files_of(store, by_layer.image)


@pytest.mark.long
def test_a_base_with_no_history_is_built_on_and_one_with_too_much_is_refused(
    same_machine, target, native, store, own_registry
):
    def build_on_base(steps, status=0):
        base = apt.derived(store, native, {"etc/issue": "ours"}, history=[{"created_by": "ADD rootfs.tar /"}] * steps)
        images.push(store, f"{own_registry.host}/base:1", base)
        same_machine.run("lock", "--upgrade")
        same_machine.run("render")
        return same_machine.run("build", status=status)

    same_machine.edit("matrix.yaml", "apps:", f"base: {own_registry.host}/base:1\napps:")
    build_on_base(steps=0)
    content = {
        "wheel-tensors": "/opt/ray/lib/python3.12/site-packages/acme/tensors/data.bin",
        "python": "/opt/ray/bin/python3.12",
        "app": "/home/ray/app/main.py",
    }
    for name, path in content.items():
        assert path in paths_in(same_machine.project.store, same_machine.layer(target, name))

    assert "more steps than the image has layers" in build_on_base(steps=3, status=1).stderr
