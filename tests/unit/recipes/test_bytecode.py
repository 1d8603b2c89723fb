"""The build step that shares bytecode between architectures."""

import importlib
import os
import py_compile
import shutil
import sys

import pytest

from tests.support.tools import ROOT


@pytest.fixture
def step(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(ROOT / "buildkit/recipes/steps")
    module = importlib.import_module("bytecode")
    monkeypatch.setattr(module, "OUT", tmp_path / "out")
    monkeypatch.setattr(module, "CACHE", tmp_path / "cache")
    yield module
    del sys.modules["bytecode"], sys.modules["seal"]


def test_kept_bytecode_is_restored_while_another_shard_makes_the_same_folder(step, monkeypatch):
    source, version = step.OUT / "lib/one.py", f"{sys.implementation.cache_tag} any"
    source.parent.mkdir(parents=True)
    source.write_text("ONE = 1\n")
    monkeypatch.setattr(step, "compile_shard", lambda _: py_compile.compile(source))
    step.compile_once(["/lib/one.py"], version)
    (compiled,) = step.OUT.glob("lib/__pycache__/*.pyc")
    first = compiled.read_bytes()
    shutil.rmtree(compiled.parent)

    def a_moment_too_late(*arguments, mkdir=os.mkdir):
        if not compiled.parent.exists() and str(arguments[0]) == str(compiled.parent):
            mkdir(compiled.parent)
        mkdir(*arguments)

    monkeypatch.setattr(os, "mkdir", a_moment_too_late)
    monkeypatch.setattr(step, "compile_shard", lambda _: pytest.fail("it was compiled again"))
    step.compile_once(["/lib/one.py"], version)
    assert compiled.read_bytes() == first
