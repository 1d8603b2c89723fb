"""What the machine or the emulator does is not held against the image, and excuses nothing else."""

from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from buildkit.checks.smoke import attempts, pressure
from buildkit.checks.smoke.suite import Definition, SuiteRun
from buildkit.docker.engine import EngineError
from buildkit.errors import NotReady
from buildkit.results import Result, not_run
from buildkit.runtime.logs import last_words, shows_timeout
from buildkit.util.progress import Progress

CALM, BUSY, STARVED = 0.5, 3.0, 10.0


class Scene:
    """A suite of two checks, on a machine whose load is on cue. A cue is the load, and a letter for each result.

    The letters are for `imports` and `node-start` on amd64, and then on arm64: passed, timed out, or a KeyError.
    """

    def __init__(self, monkeypatch, *cues, native="amd64"):
        self.cues, self.tried, self.is_alone, self.load, self.kept = list(cues), [], False, CALM, []
        monkeypatch.setattr(pressure, "now", lambda: self.load)
        monkeypatch.setattr(pressure.Gauge, "worst", property(lambda _: self.load))
        monkeypatch.setattr(attempts, "CALM_DOWN_SECONDS", 0)
        self.loaded = [
            SimpleNamespace(target=arch, emulated=arch != native, scanned=SimpleNamespace(arch=arch))
            for arch in ("amd64", "arm64")
        ]

    def suite(self, given):
        self.load, letters = self.cues.pop(0)
        self.tried.append(("+".join(sorted(given.tested)), len(given.loaded), self.is_alone))
        if letters is None:
            raise EngineError("the container is gone.")
        tested = [loaded for loaded in given.loaded if loaded.target in given.tested]
        for loaded, own in zip(tested, letters.split(), strict=True):
            for check, letter in zip(("imports", "node-start"), own, strict=True):
                status, mode = "passed" if letter == "p" else "failed", "emulated" if loaded.emulated else "native"
                yield Result(loaded.target, check, status, mode, 1, "its own words", timed_out=letter == "t")

    @contextmanager
    def alone(self):
        self.is_alone = True
        yield

    def judge(self):
        """Return the verdicts: passed, failed, or could not run."""
        lab = SimpleNamespace(clear=lambda: None, keep_logs=lambda: self.kept.append(lab.logs), logs=Path("logs"))
        given = SuiteRun(lab, self.loaded, {"amd64", "arm64"}, "standard", None, None, nullcontext)
        definition = Definition(holds_ray=True, run=lambda given: list(self.suite(given)))
        self.results = attempts.judge(definition, given, self.alone, Progress())
        assert self.cues == []
        letters = "".join((result.reason or result.status)[0] for result in self.results)
        return f"{letters[:2]} {letters[2:]}"


@pytest.mark.parametrize(
    ("cues", "verdicts"),
    [
        ([(CALM, "pt pt")], "pf pf"),
        ([(STARVED, "pp pp")], "pp pp"),
        ([(STARVED, "kp kt")], "fp fc"),
        ([(STARVED, "pt pt"), (CALM, "pp"), (CALM, "pp")], "pp pp"),
        ([(STARVED, "pt pt"), (CALM, "pp"), (CALM, "pt")], "pp pf"),
        ([(STARVED, "pt pt"), (STARVED, "pt")], "pc pc"),
        ([(STARVED, "pt pp"), (BUSY, "pt")], "pc pp"),
        ([(STARVED, "pt pp"), (STARVED, "kt")], "pc pp"),
        ([(STARVED, "pt pp"), (STARVED, "pk")], "pf pp"),
        ([(STARVED, "pt pp"), (STARVED, None)], "pc pp"),
        ([(STARVED, "pp pt"), (STARVED, "tt")], "pp pc"),
    ],
)
def test_load_excuses_only_a_timeout_and_loses_no_result_of_the_first_try(monkeypatch, cues, verdicts):
    scene = Scene(monkeypatch, *cues)
    assert scene.judge() == verdicts
    assert all("starved" in r.detail and "its own words" in r.detail and r.remedy for r in not_run(scene.results))
    assert len(set(scene.kept)) == len(scene.kept)


def test_the_second_try_is_alone_and_an_emulated_worker_keeps_its_native_head(monkeypatch):
    scene = Scene(monkeypatch, (STARVED, "pt pt"), (CALM, "pp"), (CALM, "pp"))
    scene.judge()
    assert scene.tried == [("amd64+arm64", 2, False), ("amd64", 1, True), ("arm64", 2, True)]


@pytest.mark.parametrize(("load", "error"), [(CALM, EngineError), (STARVED, NotReady)])
def test_an_engine_that_times_out_on_a_starved_machine_is_not_ready(monkeypatch, load, error):
    with pytest.raises(error, match="container is gone"):
        Scene(monkeypatch, (load, None)).judge()


def test_on_an_arm64_host_an_amd64_ray_that_hangs_has_no_verdict_and_one_that_raises_fails(monkeypatch):
    scene = Scene(monkeypatch, (CALM, "pt pt"), native="arm64")
    assert scene.judge() == "pc pf"
    assert "Rosetta" in scene.results[1].detail
    assert "release --stage" in scene.results[1].remedy
    assert Scene(monkeypatch, (CALM, "pk pp"), native="arm64").judge() == "pf pp"


STARTED = "INFO scripts.py:1156 -- This command will now block forever until terminated by a signal.\n"
TRACEBACK = 'Traceback (most recent call last):\n  File "app.py", line 1, in <module>\n    work()\n'


@pytest.mark.parametrize(
    ("output", "is_timeout"),
    [
        (f"{TRACEBACK}ray.exceptions.GetTimeoutError: no object\n", True),
        (f"{TRACEBACK}TimeoutError\n", True),
        (f"{TRACEBACK}Exception: The current node timed out during startup.\n", True),
        ("[2026-01-05 10:00:00,123 C 77 77] (raylet) main.cc:1: Check failed: Timed out waiting for file", True),
        (f"{TRACEBACK}KeyError: 'Timeout'\n", False),
        (f"{TRACEBACK}TimeoutError: slow\n\nDuring handling:\n\n{TRACEBACK}Unusable: no fallback\n", False),
        (f"a request timed out\n{TRACEBACK}ModuleNotFoundError: No module named 'async_timeout'\n", False),
        ("Segmentation fault", False),
        (f"{STARTED}--- ended with status 1\n", True),
        (f"{STARTED}--- ended with status 1\n{TRACEBACK}ModuleNotFoundError: No module named 'aiohttp'\n", False),
    ],
)
def test_a_programs_own_timeout_is_told_by_what_ended_it(output, is_timeout):
    assert shows_timeout(output) == is_timeout


def test_the_fatal_line_is_quoted_and_not_the_stack_after_it():
    fatal = "[2026-01-05 10:00:00,123 C 77 77] (raylet) node_manager.cc:3500:  "
    boilerplate = (
        "An unexpected system state has occurred. You have likely discovered a bug in Ray. Please report this "
        "issue and we'll work with you to fix it. "
    )
    log = "Some Ray subprocesses exited\n--- ended with status 1\n{}Check failed: no port file\n*** StackTrace\nmain\n"
    assert last_words(log.format(fatal + boilerplate)) == f"{fatal}Check failed: no port file"
    assert last_words(log.format("")) == "Some Ray subprocesses exited"
    assert last_words("starting\npanic: no CRDs\n\ngoroutine 1:\nmain.main()\n\tmain.go:9\n") == "panic: no CRDs"
