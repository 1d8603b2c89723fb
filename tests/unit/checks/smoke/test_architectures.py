"""The native verdict is shown while the emulated test still runs, and a native failure ends that test."""

import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from buildkit.checks.smoke.architectures import side_by_side
from buildkit.results import Check, failed, passed, too_slow
from buildkit.runtime.lab import Lab

CHECK = Check("task", "", passed)


@pytest.mark.parametrize(
    ("native", "notes", "emulated"),
    [
        (passed, ["amd64 has passed. arm64 is still being tested, under emulation."], "passed"),
        (failed, ["amd64 failed task, so the test of arm64 ends here."], "could not run"),
        (too_slow, [], "passed"),
    ],
)
def test_the_native_verdict_comes_first(native, notes, emulated):
    running, said, has_node, may_go_on = set(), [], threading.Event(), threading.Event()
    engine = SimpleNamespace(
        start=lambda name, image, *_, **__: running.add(name),
        remove=lambda kind, names: (running.difference_update(names), names and may_go_on.set()),
    )
    lab = Lab(engine, Path())
    lab._name = "lab"

    def test(own, loaded):
        if not loaded.emulated:
            has_node.wait()
            return [CHECK.result(native(""), loaded.target, loaded.mode)]
        own.part().start("node", "image", [])
        has_node.set()
        may_go_on.wait(30 if notes else 0.5)
        own.start("second node", "image", [])
        return [CHECK.run("", loaded.target, loaded.mode)]

    def note(text):
        said.append(text)
        if native is passed:
            may_go_on.set()

    both = [
        SimpleNamespace(target=target, mode=mode, emulated=mode == "emulated")
        for target, mode in (("amd64", "native"), ("arm64", "emulated"))
    ]
    first, second = side_by_side(lab, both, test, [CHECK], note)
    assert (said, first.status, second.reason or second.status) == (notes, native("").status, emulated)
    assert len(running) == (2 if second.settles else 0)
    lab.clear()
    assert running == set()
