"""Which of Ray's commands the launcher in our images keeps from loading Serve."""

import sys

import pytest

from tests.support.tools import ROOT, run

# As Ray's own command line does, this goes on without the commands that it cannot import.
SCRIPTS = """
def main():
    try:
        import ray.serve.scripts
    except ImportError:
        print("without Serve")
    else:
        print("with Serve")
"""


@pytest.mark.parametrize(
    ("words", "said"),
    [(["health-check"], "without"), (["start", "--head"], "without"), (["serve", "start"], "with"), ([], "with")],
)
def test_only_what_every_pod_runs_is_lean(tmp_path, words, said):
    for name, text in {"scripts": SCRIPTS, "serve": ""}.items():
        (tmp_path / "ray" / name).mkdir(parents=True)
        (tmp_path / "ray" / name / "scripts.py").write_text(text)
    done = run(sys.executable, ROOT / "buildkit/recipes/steps/launcher.py", *words, env={"PYTHONPATH": str(tmp_path)})
    assert done.stdout == f"{said} Serve\n"
