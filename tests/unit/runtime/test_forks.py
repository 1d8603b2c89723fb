"""A program is forked only where a fresh process would do the same. A stand-in for Ray says who imported it."""

import os
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from buildkit.runtime import forks, payload
from buildkit.runtime.payloads.first_import import part_of_ray
from buildkit.util import tasks
from tests.support.packages import put
from tests.support.places import ThisMachine

RAY = """
import os, helper
IMPORTER, COLOUR, LEVEL = os.getpid(), os.environ.get("COLOUR"), os.environ.get("RAY_LEVEL")
assert "BREAK" not in os.environ, "this Ray is broken"
"""
SHOW = """
import os, sys, helper
print("fresh" if ray.IMPORTER == os.getpid() else "fork", ray.COLOUR, ray.LEVEL, helper.NAME, "ray.data" in sys.modules)
"""
WORKER = """
import sys, types, ray
from ray._private.function_manager import FunctionActorManager
FunctionActorManager().get_execution_info(None, types.SimpleNamespace(module_name=sys.argv[1]))
print("ran", "ray.data" in sys.modules)
"""
SITE = {
    "helper.py": "NAME = 'installed'",
    "ray/__init__.py": RAY,
    "ray/data.py": "import warnings; warnings.warn('no fast reader')",
    "ray/_private/function_manager.py": "class FunctionActorManager: get_execution_info = load_actor_class = slice",
    "ray/_private/workers/default_worker.py": WORKER,
}


class Node:
    def __init__(self, top, aids):
        self.aids, self.site, self.app = (
            aids,
            put(top / "site", SITE),
            put(top / "app", {"show.py": f"import ray{SHOW}"}),
        )
        forks.install(ThisMachine(top), start=True, folder=str(aids))

    def place(self, **env):
        return ThisMachine(self.app, {"PYTHONPATH": f"{self.aids}:{self.site}", **env})

    def run(self, *words, stdin=b"", **env):
        return self.place(**env).execute(["python", *words], 60, stdin)

    def says(self, *words, **env):
        return self.run(*words, **env).output.strip()


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path, Path(tempfile.mkdtemp()))  # The path of a socket must be short.
    yield node
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd() == str(node.app):  # Only this test's warm interpreters run in that folder.
                process.kill()
    shutil.rmtree(node.aids)


def test_a_fork_has_the_programs_arguments_variables_input_and_status(node):
    code = (
        "import ray, os, sys\nprint(ray.IMPORTER, sys.argv, os.environ['RAY_JOB_ID'], input(), __name__)\nsys.exit(7)"
    )
    put(node.app, {"job.py": code, "killed.py": "import ray, os\nos.kill(os.getpid(), 15)"})
    first, second = (node.run("job.py", "a b", stdin=b"typed", RAY_JOB_ID=job) for job in "12")
    importer = first.output.split()[0]
    assert (second.code, second.output) == (7, f"{importer} ['job.py', 'a b'] 2 typed __main__\n")
    assert node.says("-m", "show") == "fork None None installed False"
    assert node.run("killed.py").code == -signal.SIGTERM


def test_other_variables_get_another_interpreter_or_a_fresh_process(node):
    assert node.says("show.py") == "fork None None installed False"
    assert node.says("show.py", COLOUR="red") == "fork red None installed False"
    assert node.says("show.py", RAY_LEVEL="3") == "fresh None 3 installed False"
    broken = node.run("show.py", BREAK="1")
    assert (broken.code, "this Ray is broken" in broken.output) == (1, True)


def test_a_module_that_shadows_a_warm_one_is_the_one_that_loads(node):
    assert node.says("show.py") == "fork None None installed False"
    other = put(node.app / "other", {"show.py": f"import ray{SHOW}", "helper.py": "NAME = 'own'"})
    assert node.says("other/show.py") == "fresh None None own False"
    assert node.says("show.py", PYTHONPATH=f"{other}:{node.aids}:{node.site}") == "fork None None own False"


def test_what_a_program_does_before_it_imports_ray_counts(node):
    put(node.app, {"late.py": f"import os\nos.environ['COLOUR'] = 'blue'\nimport ray{SHOW}"})
    assert node.says("late.py") == "fresh blue None installed False"


def test_an_image_with_code_for_each_start_gets_no_forks(node):
    put(node.site, {"sitecustomize.py": "import os, sys; os.environ['COLOUR'] = sys.argv[0]"})
    assert node.says("show.py") == "fresh show.py None installed False"


def test_a_worker_has_a_library_only_for_that_librarys_work(node):
    worker = str(node.site / "ray/_private/workers/default_worker.py")
    put(node.app, {"job.py": "import ray.data"})
    assert node.says(worker, "app") == "ran False"
    assert node.run("job.py", RAY_BUILDKIT_IN_JOB="1").code == 0
    assert node.says(worker, "ray.data.map") == "ran True"
    wrong = node.run(worker, "app")
    assert (wrong.code, wrong.output) == (1, "")
    assert node.says(worker, "app") == "ran False"


def test_a_fork_ends_with_its_stand_in(node):
    code = (
        "import ray, os, time\nprint(os.getpid(), flush=True)\nos.kill(int(os.environ['RAY_PID']), 9)\ntime.sleep(99)"
    )
    put(node.app, {"job.py": code})
    done = node.place().execute(["/bin/bash", "-c", f"RAY_PID=$$ exec {sys.executable} job.py"], 60)
    assert done.code == -signal.SIGKILL
    assert tasks.poll(lambda: not os.path.exists(f"/proc/{int(done.output)}"), 30, 0.1)


def test_the_check_of_imports_gives_a_module_only_what_it_imports_itself(node):
    packages = {"sound/__init__.py": "import ray.data", "lucky/__init__.py": "import ray\nray.data"}
    wanted = {"packages": [], "own": [], "folder": str(put(node.app, packages)), "import_paths": [], "skip": []}
    answer = payload.call(node.place(), "imports.load", 60, wanted=wanted | {"seconds": 60})
    assert (answer["modules"]["sound"], answer["warnings"]) == ("", {"sound": ["UserWarning: no fast reader"]})
    assert "has no attribute 'data'" in answer["modules"]["lucky"]


@pytest.mark.parametrize(
    ("code", "part"),
    [
        ('"""Text."""\nimport json\nfrom ray import serve', "ray.serve"),
        ("import sys\nfrom shop.batch import main", "ray.data"),
        ("import ray\nimport ray.data", "ray.data"),
        ("import ray\nimport native\nimport ray.data", "ray"),
        ("import ray.train\nimport ray.data", "ray"),
        ("import native\nimport ray", None),
        ("import csv\nimport ray", None),
        ("import absent\nimport ray", None),
        ("print()\nimport ray", None),
        ("import ray(", None),
    ],
)
def test_which_part_of_ray_a_program_starts_with(tmp_path, code, part):
    shop = {"__init__.py": "VERSION = 1", "batch.py": "from . import reading", "reading.py": "import ray.data"}
    put(tmp_path / "shop", shop)
    put(tmp_path, {"native.so": "", "csv.py": "print()"})
    assert part_of_ray(code.encode(), [str(tmp_path)]) == part
