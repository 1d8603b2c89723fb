"""A layer's fingerprint changes with all that decides its bytes, and with little else."""

import json
import shutil
from dataclasses import replace

import pytest

from buildkit import lock
from buildkit.images.layer_plan import plan_layers
from buildkit.images.stages import Stages
from buildkit.lock import files
from buildkit.lock.base import Base, Bases
from buildkit.registry.manifests import Descriptor
from buildkit.registry.reference import Reference
from buildkit.state.fingerprint import take
from buildkit.state.project import Project
from tests.support.tools import ROOT, as_if_locked_today

BASE = Base(Reference.parse("debian:trixie-slim"), False, Descriptor.of("list", b"base"))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A Ray image with torch, gcc and one file."""
    monkeypatch.setattr(Bases, "find", lambda *arguments: BASE)
    shutil.copytree(ROOT / "tests/data/format-4", tmp_path, dirs_exist_ok=True)
    (tmp_path / "notes.txt").write_text("one")
    with (tmp_path / "matrix.yaml").open("a") as matrix:
        matrix.write("  files: {notes.txt: /opt/notes.txt}\n")
    as_if_locked_today(Project(tmp_path / "matrix.yaml"))
    return tmp_path


def inputs_in(folder):
    project = Project(folder / "matrix.yaml")
    return take(project, project.plan.images[0])


def fingerprints(inputs, arch="amd64", compression="gzip", exporter="oci"):
    return {each.name: each.fingerprint for each in plan_layers(inputs, arch, compression, exporter)}


def changed(before, after):
    return {name for name in before if before[name] != after[name]}


def with_edited(inputs, name, edit=lambda text: text + "\n"):
    if name in inputs.lock.lists:
        lists = {**inputs.lock.lists, name: edit(inputs.lock.lists[name])}
        return replace(inputs, lock=replace(inputs.lock, lists=lists))
    generated = {**inputs.recipe.files, name: edit(inputs.recipe.files[name])}
    return replace(inputs, recipe=replace(inputs.recipe, files=generated))


def test_large_wheels_have_layers_of_their_own(folder):
    project = Project(folder / "matrix.yaml")
    (image,) = project.plan.images
    locked = lock.current(project, image)
    assert locked.wheel_sizes("amd64")["torch"] == 547194962
    layers = project.kind(image).recipe(project, image, locked).layers
    assert (layers[:6], layers[-7:-1]) == (
        ("system", "apt", "settings", "python", "dependencies", "ray"),
        ("wheel-torch", "wheel-triton", "extra-1", "extra-2", "extra-3", "extra-4"),
    )


def test_each_file_decides_the_layers_that_read_it(folder):
    inputs = inputs_in(folder)
    before = fingerprints(inputs)
    decides = {
        name: changed(before, fingerprints(with_edited(inputs, name)))
        for name in (*inputs.recipe.files, *inputs.lock.lists)
    }
    with_python = before.keys() - {"system", "apt", "settings", "files"}
    assert decides["requirements-wheel-torch.txt"] == {"wheel-torch"}
    assert decides["apt.txt"] == decides["steps/apt_layer.sh"] == {"apt"}
    assert decides["system.txt"] == {"system", "apt"}
    assert decides["conda.txt"] == decides["steps/bytecode.py"] == decides["steps/wheel_layer.py"] == with_python
    assert decides["steps/seal.py"] == decides["steps/tools.txt"] == before.keys()
    # No stage reads these two. They decide which lists the stages get.
    assert {name for name, layers in decides.items() if not layers} == {files.EXTRA, files.SIZES}


def test_the_base_the_architecture_and_the_export_decide_layers(folder):
    inputs = inputs_in(folder)
    before = fingerprints(inputs)
    other_base = replace(inputs, base=replace(BASE, root=Descriptor.of("list", b"other")))
    with_argument = replace(inputs, recipe=replace(inputs.recipe, arguments={"A": "b"}))
    for after in (
        fingerprints(other_base),
        fingerprints(with_argument),
        fingerprints(inputs, arch="arm64"),
        fingerprints(inputs, compression="zstd"),
    ):
        assert changed(before, after) == before.keys()
    small = {name for name in before if not name.startswith("wheel-")}
    assert changed(before, fingerprints(inputs, exporter="docker")) == small
    assert changed(before, fingerprints(replace(inputs, recipe=replace(inputs.recipe, sealed=True)))) == small


def test_a_users_file_or_setting_decides_its_own_layer_alone(folder):
    before = fingerprints(inputs_in(folder))
    (folder / "notes.txt").write_text("two")
    with (folder / "matrix.yaml").open("a") as matrix:
        matrix.write("  path: [/opt/tools]\n  env: {A: b}\n  labels: {team: search}\n")
    assert changed(before, fingerprints(inputs_in(folder))) == {"files", "settings"}


def test_nothing_is_reused_on_a_base_whose_digest_is_unknown(folder):
    inputs = replace(inputs_in(folder), base=replace(BASE, root=None))
    assert set(fingerprints(inputs).values()) == {None}


@pytest.mark.parametrize(
    "instruction", ["COPY . /a", "COPY *.txt /a", "COPY $NAME /a", "RUN --mount=target=/a true", 'ADD ["./", "/a"]']
)
def test_a_step_that_names_no_plain_path_reads_the_whole_folder(instruction):
    stages = Stages(f"FROM scratch AS one\n{instruction}\n", "amd64")
    assert stages.sources(stages.named["one"]).files(["b.txt", "steps/a"]) == ["b.txt", "steps/a"]


def test_a_stage_is_followed_through_its_parent_its_copies_and_its_mounts():
    stages = Stages(
        "FROM scratch AS wheel-amd64\nCOPY amd64.txt /\nFROM scratch AS wheel-arm64\nCOPY arm64.txt /\n"
        "FROM wheel-$TARGETARCH AS wheel\nFROM ${BASE} AS tools\nCOPY steps /steps/\nFROM scratch AS code\n"
        "FROM tools AS layer\nCOPY --from=code / /\n# A comment.\nRUN --mount=type=secret,id=ca \\\n"
        "    --mount=from=wheel,source=/other.txt,target=/w true\n",
        "arm64",
    )
    sources = stages.sources(stages.named["layer"])
    assert sources.stages.keys() == {"tools", "code", "wheel", "wheel-arm64"}
    assert sources.files(["amd64.txt", "arm64.txt", "other.txt", "steps/a", "steps.txt"]) == ["arm64.txt", "steps/a"]


def test_a_model_is_the_same_everywhere_and_a_compiled_package_is_made_from_the_layers_below(folder):
    project = Project(folder / "matrix.yaml")
    (image,) = project.plan.images
    locked = lock.current(project, image)
    pin = {"files": [{"name": "w.bin", "size": 1, "sha256": "a" * 64}], "huggingface": "a/b", "commit": "c" * 40}
    more = {files.MODELS: json.dumps({"/opt/tiny": pin}), files.SOURCE: "pure==1\n", files.COMPILED: "native==1\n"}
    locked = replace(locked, lists={**locked.lists, **more})
    inputs = replace(inputs_in(folder), lock=locked, recipe=project.kind(image).recipe(project, image, locked))
    before = fingerprints(inputs)

    def decided_by(name):
        return changed(before, fingerprints(with_edited(inputs, name)))

    assert decided_by("models/model-tiny.json") == decided_by("steps/model_layer.py") == {"model-tiny"}
    elsewhere = replace(inputs, base=replace(BASE, root=Descriptor.of("list", b"other")))
    assert before.keys() - changed(before, fingerprints(elsewhere, arch="arm64")) == {"model-tiny"}
    assert (decided_by(files.SOURCE), decided_by(files.COMPILED)) == ({"source"}, {"compiled"})
    assert decided_by(files.SYSTEM) == {"system", "apt", "compiled"}
    compiled = next(each for each in plan_layers(inputs, "amd64", "gzip", "oci") if each.name == "compiled")
    assert {"system", "python"} <= compiled.stages, "so these get no placeholder while it is built"
