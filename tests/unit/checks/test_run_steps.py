"""The audit of what steps have written."""

import pytest

from buildkit.checks.audit import ImageSource, ScannedImage
from buildkit.checks.audit.run_steps import run_steps
from buildkit.checks.audit.secrets import secrets
from buildkit.matrix.model import Contents, Step
from tests.support.applications import installed
from tests.support.images import SITE, make, ray_layer

APP = "home/ray/app"
MARK = {"opt/ray/.steps/stubs": ""}
MADE = {f"{APP}/src/shop/made.py": "NEW = 1"}


def in_site(members):
    return {f"{SITE}/{path}": text for path, text in members.items()}


@pytest.fixture
def judged(store):
    def judged(*layers, check=run_steps, **keys):
        made = make(store, "amd64", ray_layer("amd64") | in_site(installed("lib", {"lib.py": "1"})), *layers)
        expected = Contents(run=[Step(name="stubs", command="make")], **keys)
        return check.run(ScannedImage(ImageSource("t", "amd64", store, made, expected, version="1")), "t", "static")

    return judged


@pytest.mark.parametrize(
    ("layers", "said"),
    [
        ([MADE], "no layer of the step stubs"),
        ([MARK | MADE, {f"{APP}/src/shop/made.py": "OLD = 1"}], "hides what a step wrote: /home/ray/app/src/shop/made"),
        ([MARK | in_site(installed("extra", {}))], "has installed extra-1.0"),
        ([in_site({"shop/__init__.py": ""}), MARK | MADE, {f"{APP}/src/shop/__init__.py": ""}], "package lacks"),
    ],
)
def test_a_step_whose_work_is_lost_or_unlocked_fails(judged, layers, said):
    result = judged(*layers)
    assert (result.status, said in result.detail) == ("failed", True), result


def test_the_same_file_and_an_empty_init_may_be_covered_and_a_patch_is_named(judged):
    step = MARK | MADE | {f"{APP}/src/shop/__init__.py": ""} | in_site({"lib.py": "2"})
    result = judged(step, MADE | {f"{APP}/src/shop/__init__.py": "NAME = 1"})
    assert (result.status, result.detail.endswith("they changed files of lib")) == ("passed", True), result


def test_a_key_that_a_step_wrote_is_found(judged):
    key = "-----BEGIN EC PRIVATE " + "KEY-----\n" + "A" * 64
    result = judged(MARK | {"etc/made.pem": key}, check=secrets)
    assert (result.status, "/etc/made.pem" in result.detail) == ("failed", True), result
