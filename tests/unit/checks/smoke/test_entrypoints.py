"""Whether the image has what a job's entrypoint runs."""

import pytest

from buildkit.checks.smoke.app import jobs
from buildkit.matrix.model import Job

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
        ("$RUNNER job.py", "warned", "what the shell decides"),
        ("source env.sh; run", "warned", "what the shell decides"),
    ],
)
def test_an_entrypoint_is_resolved_and_not_run(shell, entrypoint, status, said):
    result = jobs.resolve({"nightly": Job(entrypoint=entrypoint)}).run(shell(files=FILES), "t", "native")
    assert (result.status, said in result.detail) == (status, True), result
