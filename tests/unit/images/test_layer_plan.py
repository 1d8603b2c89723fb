"""A layer's fingerprint changes with all that decides its bytes, and with little else."""

import json
import re
import shutil
from dataclasses import replace

import pytest
from e2b_dockerfile_utils import parse_dockerfile_ast

from buildkit import lock, recipes
from buildkit.images.layer_plan import plan_layers
from buildkit.lock import files
from buildkit.lock.base import Base, Bases
from buildkit.recipes import tools
from buildkit.recipes.dockerfile import STEPS, Copy, Needs, Stage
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
    if name in inputs.recipe.steps:
        steps = {**inputs.recipe.steps, name: edit(inputs.recipe.steps[name])}
        return replace(inputs, recipe=replace(inputs.recipe, steps=steps))
    generated = {**inputs.recipe.files, name: edit(inputs.recipe.files[name])}
    return replace(inputs, recipe=replace(inputs.recipe, files=generated))


def test_large_wheels_have_layers_of_their_own(folder):
    project = Project(folder / "matrix.yaml")
    (image,) = project.plan.images
    locked = lock.current(project, image)
    assert locked.wheel_sizes("amd64")["torch"] == 547194962
    layers = recipes.recipe_of(project, image, locked).layers
    assert (layers[:6], layers[-7:-1]) == (
        ("system", "apt", "settings", "python", "dependencies", "ray"),
        ("wheel-torch", "wheel-triton", "extra-1", "extra-2", "extra-3", "extra-4"),
    )


def test_each_file_decides_the_layers_that_read_it(folder):
    inputs = inputs_in(folder)
    before = fingerprints(inputs)
    decides = {
        name: changed(before, fingerprints(with_edited(inputs, name)))
        for name in (*inputs.folder_files, *inputs.recipe.steps)
    }
    with_python = before.keys() - {"system", "apt", "settings", "files"}
    assert decides["requirements-wheel-torch.txt"] == {"wheel-torch"}
    assert decides["apt.txt"] == decides["apt_layer.sh"] == {"apt"}
    assert decides["system.txt"] == {"system", "apt"}
    assert decides["conda.txt"] == decides["bytecode.py"] == decides["wheel_layer.py"] == with_python
    assert decides["seal.py"] == decides["tools.txt"] == before.keys()
    # No stage reads these two. They decide which lists the stages get.
    assert {name for name, layers in decides.items() if not layers} == {files.EXTRA, files.SIZES}


def test_the_base_the_architecture_and_the_export_decide_layers(folder):
    inputs = inputs_in(folder)
    before = fingerprints(inputs)
    other_base = replace(inputs, base=replace(BASE, root=Descriptor.of("list", b"other")))
    for after in (
        fingerprints(other_base),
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


def read_by(dockerfile):
    """For each layer, the stages and the files that an independent parser finds it to be made from."""
    stages = {}
    for instruction in parse_dockerfile_ast(dockerfile).instructions[1:]:
        if instruction.name == "FROM":
            current = stages.setdefault("".join(instruction.args[2:]), [])
        current.append(instruction)

    def origins(instruction):
        if instruction.name == "FROM":
            return [(instruction.args[0], [])]
        flags = dict(flag[2:].partition("=")[::2] for flag in instruction.flags)
        if instruction.name == "COPY":
            return [(flags.get("from"), instruction.args[:-1])]
        mounts = [dict(each.partition("=")[::2] for each in flag[8:].split(",")) for flag in instruction.flags]
        return [(mount.get("from"), [mount.get("source")]) for mount in mounts if "type" not in mount]

    def follow(instructions):
        found = set()
        for origin, paths in (pair for instruction in instructions for pair in origins(instruction)):
            found |= set(paths) if origin in (None, "steps") else set()
            found |= {f"stage {origin}", *follow(stages[origin])} if origin in stages else set()
        return found

    last = stages[""]
    return [
        follow([each] if each.name == "COPY" else last[: index + 1])
        for index, each in enumerate(last)
        if each.name in ("COPY", "RUN")
    ]


def test_a_fingerprint_covers_exactly_what_the_rendered_dockerfile_reads(with_everything):
    inputs = with_everything
    before = fingerprints(inputs)
    reads = dict(zip(before, read_by(inputs.recipe.dockerfile), strict=True))
    for name in (*inputs.folder_files, *inputs.recipe.steps):
        readers = {layer for layer in reads if name in reads[layer]}
        assert changed(before, fingerprints(with_edited(inputs, name))) == readers, name
    for stage in Needs.of(inputs.recipe.spec.stage_with(inputs.recipe.spec.layers)).stages.values():
        assert str(stage) in inputs.recipe.dockerfile
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(vars(stage), "instructions", [*stage.instructions, "ENV EDITED=1"])
            readers = {layer for layer in reads if f"stage {stage.name}" in reads[layer]}
            assert changed(before, fingerprints(inputs)) == readers != set(), stage.name


def test_images_that_differ_in_python_or_in_ray_share_the_layers_that_they_can(monkeypatch):
    monkeypatch.setattr(Bases, "find", lambda *arguments: BASE)
    project = Project(ROOT / "matrix.yaml")
    current = lock.current

    def with_system_pins(project, image):
        """The repository's locks leave them out, and no layer is reused that a lock does not decide."""
        locked = current(project, image)
        return replace(locked, lists={**locked.lists, files.SYSTEM: "pins"})

    assert fingerprints(take(project, project.plan.images[0]))["system"] is None
    monkeypatch.setattr(lock, "current", with_system_pins)
    found = {image.id: fingerprints(take(project, image)) for image in project.plan.images}
    first = found["ray-2.61.0-py312-cpu"]
    assert all(first.values())
    assert changed(first, found["ray-2.61.0-py311-cpu"]) == {"python", "dependencies", "ray"}
    assert {"ray"} <= changed(first, found["ray-2.58.2-py312-cpu"]) <= {"dependencies", "ray"}
    assert found["operator-v0.1.0"] == {"manager": None}


@pytest.fixture
def with_everything(folder):
    """The inputs of that image with a model, a pure source package and a compiled one."""
    project = Project(folder / "matrix.yaml")
    (image,) = project.plan.images
    locked = lock.current(project, image)
    pin = {"files": [{"name": "w.bin", "size": 1, "sha256": "a" * 64}], "huggingface": "a/b", "commit": "c" * 40}
    more = {files.MODELS: json.dumps({"/opt/tiny": pin}), files.SOURCE: "pure==1\n", files.COMPILED: "native==1\n"}
    locked = replace(locked, lists={**locked.lists, **more})
    return replace(inputs_in(folder), lock=locked, recipe=recipes.recipe_of(project, image, locked))


def test_a_model_is_the_same_everywhere_and_a_compiled_package_is_made_from_the_layers_below(with_everything):
    inputs = with_everything
    before = fingerprints(inputs)

    def decided_by(name):
        return changed(before, fingerprints(with_edited(inputs, name)))

    assert decided_by("models/model-tiny.json") == decided_by("model_layer.py") == {"model-tiny"}
    elsewhere = replace(inputs, base=replace(BASE, root=Descriptor.of("list", b"other")))
    assert before.keys() - changed(before, fingerprints(elsewhere, arch="arm64")) == {"model-tiny"}
    assert (decided_by(files.SOURCE), decided_by(files.COMPILED)) == ({"source"}, {"compiled"})
    assert decided_by(files.SYSTEM) == {"system", "apt", "compiled"}


def scripts_in(stage):
    inherited = scripts_in(stage.parent) if isinstance(stage.parent, Stage) else set()
    copies = (each for each in stage.instructions if isinstance(each, Copy) and each.origin is STEPS)
    return inherited.union(*(copy.sources for copy in copies))


def test_a_stage_has_every_script_that_its_scripts_import(with_everything):
    spec, texts = with_everything.recipe.spec, tools.scripts()
    stages = Needs.of(spec.stage_with(spec.layers)).stages
    assert "build_sources.py" in scripts_in(stages["compiled-built"])
    for stage in stages.values():
        held = scripts_in(stage)
        imported = {
            f"{module}.py" for name in held for module in re.findall(r"^(?:from|import) (\w+)", texts[name], re.M)
        }
        assert imported & set(texts) <= held, stage.name
