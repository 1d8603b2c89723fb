"""What can be built from the released project: the same layers again, one more, and an image on top."""

import json
import secrets
import shutil

from buildkit.state.project import Project
from buildkit.util import settings
from tests.support.builds import RAY, need_sandbox, without_qemu
from tests.support.tools import cli, edit, program, run


def build_options(engine):
    bundle = settings.ca_bundle()
    return [*([] if engine.has_bridge else ["--network=host"]), *([f"--secret=id=ca,src={bundle}"] if bundle else [])]


def test_one_more_package_is_one_more_layer_and_needs_no_qemu(released, foreign, tmp_path):
    project = shutil.copytree(released.project.root, tmp_path / "copy", ignore=shutil.ignore_patterns(".ray-buildkit"))
    matrix = project / "matrix.yaml"
    edit(matrix, "pip: []", "pip: [tomli]")
    cli("lock", "-f", matrix)
    cli("render", "-f", matrix)
    with without_qemu(foreign):
        cli("build", "-f", matrix, "--arch", foreign, "--no-cache", RAY)
        assert "QEMU" in cli("smoke", "-f", matrix, "--arch", foreign, RAY, status=3).stderr
    # No layer came from the cache, so this also shows that the others are reproducible.
    after = json.loads((project / f".ray-buildkit/receipts/{RAY}-{foreign}.json").read_text())["layers"]
    before = released.project.receipts.get(f"{RAY}-{foreign}").layers
    assert [layer["digest"] for layer in after[:-1]] == [layer.digest for layer in before]
    assert after[-1]["annotations"]["name"] == "extra-1"


def test_a_generated_folder_builds_with_plain_buildx(released, engine, foreign, tmp_path):
    project = released.project
    base = project.bases.find(project.matrix.base).pinned
    arguments = [f"--platform=linux/{foreign}", f"--build-arg=BASE={base}", "--build-arg=SOURCE_DATE_EPOCH=946684800"]
    run(
        "docker",
        "buildx",
        "build",
        *build_options(engine),
        *arguments,
        f"--build-context=steps={project.steps_folder}",
        "--output=type=cacheonly",
        project.dockerfiles / RAY,
    )


def test_a_derived_image_can_install_system_packages_and_compile_an_extension(released, engine, native, tmp_path):
    (tmp_path / "twice.c").write_text(
        '#include <Python.h>\nstatic PyModuleDef module = {PyModuleDef_HEAD_INIT, "twice"};\n'
        "PyMODINIT_FUNC PyInit_twice(void) { return PyModule_Create(&module); }\n"
    )
    (tmp_path / "setup.py").write_text(
        'from setuptools import *\nsetup(name="twice", ext_modules=[Extension("twice", ["twice.c"])])'
        f"\n# {secrets.token_hex()}\n"  # or the builder would have the last steps from an earlier run
    )
    (tmp_path / "Dockerfile").write_text(
        f"FROM {released.project.matrix.registry}/ray:2.61.0\nUSER root\n"
        'RUN test -z "$(dpkg --audit)" && apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev\n'
        "USER 1000\nCOPY --chown=1000 . twice\n"
        "RUN --mount=type=secret,id=ca,mode=0444 if [ -s /run/secrets/ca ]; then export PIP_CERT=/run/secrets/ca; fi; "
        "pip install ./twice && pip check && cd / "
        "&& python -c 'import twice, ssl, sqlite3, lzma, ctypes, readline, curses, venv'\n"
        "USER 12345:54321\nRUN touch ~/anyone && echo $HOME is writable\n"
    )
    built = run(
        "docker", "buildx", "build", *build_options(engine), "--progress=plain", "--output=type=cacheonly", tmp_path
    )
    assert "Successfully installed twice" in built.stderr


def test_a_shared_cache_holds_the_layers_as_exported_and_changes_no_digest(released, native, prefix, tmp_path):
    need_sandbox()
    copy = shutil.copytree(released.project.root, tmp_path / "copy", ignore=shutil.ignore_patterns(".ray-buildkit"))
    cli("build", RAY, "--arch", native, "--force", "--cache", f"{prefix}/cache", "-f", copy / "matrix.yaml")
    receipt = Project(copy / "matrix.yaml").receipts.get(f"{RAY}-{native}")
    assert receipt.image.digest == released.half(native).digest
    cached = json.loads(run(program("crane"), "manifest", f"{prefix}/cache:{RAY}-{native}").stdout)["layers"]
    assert receipt.layers[0].digest in {layer["digest"] for layer in cached}, "the base's layer is unchanged"
    assert max(cached, key=lambda layer: layer["size"])["mediaType"].endswith("+zstd")
