"""Whether the image has what a job's entrypoint runs."""

import pytest

from buildkit.checks.smoke.app import jobs
from buildkit.matrix.model import Job
from tests.support.applications import installed

FILES = {"job.py": "", "tools/run.py": "", "shop/__init__.py": "raise RuntimeError", "shop/batch.py": ""}


@pytest.mark.parametrize(
    ("entrypoint", "status", "said"),
    [
        ("LEVEL=debug python -u job.py --date today", "passed", "job.py"),
        ("python -m shop.batch", "passed", "the module shop.batch"),
        ("cd tools && python run.py | tee log", "passed", "tools/run.py"),
        ("python run.py", "failed", "needs the script"),
        ("python -m shop.gone", "failed", "needs the module shop.gone"),
        ("cd gone && ls", "failed", "needs the folder"),
        ("bash start.sh", "failed", "start.sh"),
        ("embed-batch --limit 10", "failed", "needs the program embed-batch"),
        ("./job.py", "failed", "needs the program ./job.py"),
        ("python 'job.py", "failed", "No closing quotation"),
        ("$RUNNER job.py", "failed", "only a shell can tell"),
        ("source env.sh; run", "failed", "only a shell can tell"),
    ],
)
def test_an_entrypoint_is_resolved_and_not_run(shell, entrypoint, status, said):
    result = jobs.resolve({"nightly": Job(entrypoint=entrypoint)}).run(shell(files=FILES), "t", "native")
    assert (result.status, said in result.detail) == (status, True), result


def test_what_only_a_shell_can_tell_is_left_to_the_jobs_test(shell):
    result = jobs.resolve({"nightly": Job(entrypoint="$RUNNER job.py", test="true")}).run(shell(), "t", "native")
    assert (result.status, result.detail) == ("passed", "nightly runs what the shell decides")


RAN = "open('ran', 'w')\n"
PROJECT = {
    "lib/__init__.py": RAN,
    "lib/sound.py": RAN + "import json\nfrom . import cycle",
    "lib/cycle.py": "from .sound import anything\nif __name__ == '__main__':\n    import rdkit",
    "lib/needy.py": RAN + "from .deep import thing",
    "lib/deep.py": "import rdkit",
    "lib/__main__.py": "import lib.needy",
    "plain/module.py": "",
    "vendor/extra.py": "import json",
    "tools/run.py": "import plain.module",
}
SITE = installed("dep", {"dep/__init__.py": "here = 1", "dep/broken.py": "import absent"})


def resolved(shell, script, entrypoint="python job.py", entry=""):
    place = shell(entry, PROJECT | {"job.py": RAN + script}, SITE)
    result = jobs.resolve({"chem": Job(entrypoint=entrypoint)}).run(place, "t", "native")
    assert not (place.container.folder / "ran").exists()
    return result


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("from rdkit import Chem", "`from rdkit import Chem` at job.py:2 (job chem): ModuleNotFoundError"),
        ("from lib import needy", "`import rdkit` at lib/deep.py:1"),
        ("import lib.gone", "No module named 'lib.gone'"),
        ("from plain import gone", "No module named 'plain.gone'"),
        ("from dep import gone", "cannot import name 'gone'"),
        ("import dep.broken", "No module named 'absent'"),
        ("from . import lib", "ImportError"),
        ("def main():\n    import rdkit\nif __name__ == '__main__':\n    raise SystemExit(main())", "job.py:3"),
        ("try:\n    import rdkit\nexcept KeyboardInterrupt:\n    pass", "rdkit"),
        ("print 'hello'", "SyntaxError"),
    ],
)
def test_a_script_that_cannot_import_is_rejected_and_not_run(shell, script, said):
    result = resolved(shell, script)
    assert (result.status, said in result.detail) == ("failed", True), result


@pytest.mark.parametrize(
    ("entrypoint", "said"),
    [
        ("python -m lib", "lib/deep.py:1"),
        ("python -m lib.cycle", "lib/cycle.py:3"),
        ("python -c 'import rdkit'", "rdkit"),
        ("python job.py && python -m lib.deep", "rdkit"),
        ("python tools/run.py", "No module named 'plain'"),
    ],
)
def test_imports_are_found_as_python_would_for_that_entrypoint(shell, entrypoint, said):
    result = resolved(shell, "", entrypoint)
    assert (result.status, said in result.detail) == ("failed", True), result


def test_guarded_and_skipped_imports_are_left_alone(shell):
    script = """
import contextlib, os.path, sys, typing
import lib.sound, plain.module, later.part
from dep import here
sys.path.insert(0, "vendor")
import extra
try:
    import rdkit
except (OSError, ImportError):
    rdkit = None
with contextlib.suppress(ImportError):
    import rdkit
if typing.TYPE_CHECKING:
    import rdkit
def unused():
    import rdkit
def main():
    if not sys.argv[1:]:
        return
    import rdkit
main()
"""
    result = resolved(shell, script, entry="test: {skip_imports: [later]}")
    assert (result.status, result.detail.endswith("imports that resolve: 6")) == ("passed", True), result
