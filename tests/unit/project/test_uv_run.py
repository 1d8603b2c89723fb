"""The launcher of `uv run`, with the real uv, in an environment that stands for an image's."""

import json
import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from uv import find_uv_bin

from buildkit.project import uv_run
from buildkit.recipes.ray import uv_launcher
from buildkit.runtime import payload
from tests.support import applications
from tests.support.packages import put, wheel
from tests.support.places import ThisMachine
from tests.support.tools import run
from tests.support.uv_projects import PYTHON, on_disk, pyproject

MORE = """
[project.optional-dependencies]
fast = []
slow = []

[tool.uv]
no-index = true
find-links = ["wheels"]
"""
# It tells where it runs, and the words of the uv that has started it, from which Ray makes a worker's command.
JOB = """
import json, os, sys, dep, shop
parent = open(f"/proc/{os.getppid()}/cmdline").read().split("\\0")[:-1]
print(json.dumps({"prefix": sys.prefix, "dep": dep.V, "code": shop.WHOSE, "parent": parent, "given": sys.argv[1:]}))
"""


@dataclass
class Image:
    prefix: Path
    project: Path
    workdir: Path

    def uv(self, *words, cwd=None, status=0, **variables):
        path = f"{self.prefix}/uv-run:{self.prefix}/bin:{os.defpath}"
        env = {"PATH": path, "UV_OFFLINE": "1", "UV_CACHE_DIR": str(self.prefix.parent / "cache"), **variables}
        before = on_disk(self.prefix)
        done = run("env", "-i", *map("=".join, env.items()), *words, cwd=cwd or self.workdir, status=status)
        assert on_disk(self.prefix) == before
        return json.loads(done.stdout or "{}"), done.stderr

    def submitted(self, folder):
        shutil.copytree(self.project, folder / "job")
        return put(folder / "job", {"src/shop/__init__.py": "WHOSE = 'submitted'"})


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    top = tmp_path_factory.mktemp("uv-run").resolve()
    made = Image(top / "opt", top / "project", top / "app")
    wheels = {**wheel("dep", "1.0", code="V = 1"), **wheel("dep", "2.0", code="V = 2")}
    files = {"pyproject.toml": pyproject("shop", "dep==1.0", more=MORE), "job.py": JOB}
    files |= {"src/shop/__init__.py": "WHOSE = 'image'", **{f"wheels/{name}": data for name, data in wheels.items()}}
    put(made.project, files)
    run(find_uv_bin(), "lock", "--offline", "--python", sys.executable, cwd=made.project)
    entry = f"workdir: {made.workdir}\nray: 2.61.0\nproject_extras: fast\njobs: {{a: {{entrypoint: uv run job.py}}}}"
    record = uv_launcher.listings(applications.planned(made.project, entry, files))[uv_launcher.LISTING]
    shutil.copytree(made.project, made.workdir)

    run(sys.executable, "-m", "venv", "--without-pip", made.prefix)
    (made.prefix / "bin/uv").symlink_to(find_uv_bin())
    site = {"dep.py": "V = 1", **applications.installed("shop", {"shop/__init__.py": "WHOSE = 'image'"})}
    put(made.prefix / f"lib/python{PYTHON}/site-packages", site)
    launcher = Path(uv_run.__file__).read_text().replace("/opt/ray", str(made.prefix))
    put(made.prefix / "uv-run", {"uv": launcher, uv_run.RECORD: record})
    (made.prefix / "uv-run/uv").chmod(0o755)
    run(made.prefix / "bin/python", "-m", "compileall", "-q", made.prefix / "lib")
    return made


@pytest.fixture(autouse=True)
def _only_on_linux():
    if sys.platform != "linux":
        pytest.skip("the job reads /proc")


@pytest.mark.parametrize(
    "words",
    [
        "job.py --with x",
        "--isolated --frozen --extra=fast python job.py --with x",
        f"--locked -p {PYTHON} --package shop -m job --with x",
        "--directory src --no-dev -- ../job.py --with x",
    ],
)
def test_the_images_own_project_runs_in_the_images_environment(image, words):
    said, complaints = image.uv("uv", "run", *words.split())
    assert (said["prefix"], said["code"], complaints) == (str(image.prefix), "image", "")
    assert said["given"] == ["--with", "x"]
    assert os.path.basename(said["parent"][0]) != "uv"  # so Ray starts its workers as it always does
    assert not (image.workdir / ".venv").exists()


@pytest.mark.parametrize(
    "words", ["-qq run job.py", "--directory src --color=never run ../job.py", "--project . run job.py"]
)
def test_options_may_stand_before_run(image, words):
    said, complaints = image.uv("uv", *words.split())
    assert (said["prefix"], said["code"], complaints) == (str(image.prefix), "image", "")
    assert not (image.workdir / ".venv").exists()


def test_run_is_found_behind_every_option_of_the_real_uv():
    options = re.findall(r"^ +(?:-\w, )?(--[\w-]+)( <)?", run(find_uv_bin(), "--help").stdout, re.M)
    assert ("--directory", " <") in options
    for name, has_value in options:
        before = [name, "run"] if has_value else [name]
        assert uv_run.words_of_run([*before, "run", "a.py"]) == [*before, "a.py"]
        assert uv_run.words_of_run([*before, "tool", "run", "a"]) is None
        assert uv_run.is_used_by(" ".join(["uv", *before, "run", "a.py"]))


def test_a_submitted_project_with_the_same_lock_runs_its_own_code_there(image, tmp_path):
    folder = image.submitted(tmp_path)
    for name in ("uv.lock", "pyproject.toml"):
        (folder / name).write_bytes((folder / name).read_bytes().replace(b"\n", b"\r\n"))
    put(folder, {"pyproject.toml": (folder / "pyproject.toml").read_text() + "[tool.ruff]\nline-length = 99\n"})
    driver, complaints = image.uv("uv", "run", "job.py", cwd=folder)
    assert (driver["prefix"], driver["code"], complaints) == (str(image.prefix), "submitted", "")

    copy, as_worker = image.submitted(tmp_path / "node"), driver["parent"]
    assert (os.path.basename(as_worker[0]), as_worker[1]) == ("uv", "run")
    assert image.uv(*as_worker, cwd=copy) == (driver, "")
    put(copy, {"uv.lock": ""})
    assert "This worker's image cannot run the driver's project" in image.uv(*as_worker, cwd=copy, status=1)[1]


def test_a_project_with_another_lock_gets_its_own_environment_and_is_told(image, tmp_path):
    folder = image.submitted(tmp_path)
    put(folder, {"pyproject.toml": pyproject("shop", "dep==2.0", more=MORE)})
    variables = {"UV_PROJECT_ENVIRONMENT": str(image.prefix), "VIRTUAL_ENV": str(image.prefix), "PYTHONPATH": "src"}
    said, complaints = image.uv("uv", "run", "--active", "job.py", cwd=folder, **variables)
    assert (said["prefix"], said["dep"]) == (str(folder / ".venv"), 2)
    assert f"because {folder}/pyproject.toml is not the one that the image was built from" in complaints


@pytest.mark.parametrize(
    ("words", "changes", "reason"),
    [
        ("--with dep job.py", {}, "the option --with"),
        ("--extra slow job.py", {}, "the extra slow is not among"),
        ("--all-extras job.py", {}, "the extra slow is not among"),
        ("--group lint job.py", {}, "the group lint is not among"),
        ("--package other job.py", {}, "the image holds shop, and not other"),
        ("--python 3.8 job.py", {}, "and not 3.8"),
        ("own.py", {"own.py": "# /// script\r\n# dependencies = []\r\n# ///\r\n"}, "lists dependencies of its own"),
        ("--project tool job.py", {"tool/pyproject.toml": pyproject("tool")}, "and not the project in"),
        ("job.py", {"uv.lock": "version = 1\n"}, "uv.lock is not the one that the image was built from"),
        ("job.py", {"src/shop": None}, "shop is neither in"),
    ],
)
def test_whatever_else_asks_for_other_packages_is_named(image, tmp_path, words, changes, reason):
    folder = image.submitted(tmp_path)
    for name, content in changes.items():
        put(folder, {name: content}) if content else shutil.rmtree(folder / name)
    _, complaints = image.uv("uv", "run", *words.split(), cwd=folder, status=None, UV_NO_SYNC="1")
    assert "This is not run in the image's environment, because" in complaints
    assert reason in complaints.splitlines()[0]


def test_the_check_of_a_jobs_entrypoint_asks_the_launcher(image):
    given = ["--frozen job.py", "gone.py", "--directory src -m gone", "--extra slow job.py"]
    place = ThisMachine(image.workdir, {"PATH": f"{image.prefix}/uv-run:{image.prefix}/bin:{os.defpath}"})
    entrypoints = {words: f"uv run {words}" for words in given}
    entrypoints |= {"before": "uv -q --directory src run gone.py", "no run": "uv pip list"}
    answers = payload.call(place, "entrypoints.resolve", 60, entrypoints=entrypoints, own=[], skip=[], seconds=30)
    sound, no_script, no_module, other = (answers[words] for words in given)
    assert sound["runs"] == f"the script {image.workdir}/job.py"
    assert "`import shop` at job.py:2" in sound["imports"][0]["modules"]
    assert (no_script["lacks"], no_module["lacks"]) == (f"the script {image.workdir}/gone.py", "the module gone")
    assert "uv would install packages at every start, because the extra slow" in other["problem"]
    assert answers["before"]["lacks"] == f"the script {image.workdir}/src/gone.py"
    assert answers["no run"]["runs"].endswith("/uv")


@pytest.mark.parametrize(
    ("entry", "has_it"),
    [
        ("jobs: {a: {entrypoint: cd x && uv run a.py}}", True),
        ("jobs: {a: {entrypoint: python a.py, test: uv run a.py}}", True),
        ("command: [uv, run, a.py]", True),
        ("command: [uv, -q, --directory, my jobs, run, a.py]", True),
        ("command: [sh, -c, \"uv --project='a b' run a.py\"]", True),
        ("command: [uv, -q, tool, run, a]", False),
        ("serve: serve.yaml", True),
        ("pip: ['uv>=0.9']", True),
        ("pip: [uvicorn]\njobs: {a: {entrypoint: python luv run}}", False),
    ],
)
def test_an_app_that_uses_it_gets_uv_and_the_launcher(tmp_path, entry, has_it):
    config = "applications:\n  - {import_path: a.b, runtime_env: {py_executable: uv run}}\n"
    contents = applications.planned(tmp_path, entry, {"serve.yaml": config}).contents
    assert (uv_run.FOLDER in contents.path, "uv" in contents.pip) == (has_it, has_it)
