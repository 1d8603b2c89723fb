"""Each remedy of `lock` fits its cause, and works when it is followed."""

import re

import pytest

from buildkit.errors import BadInput
from buildkit.lock import cuda, files
from buildkit.lock.python import advice
from buildkit.lock.python.ray_releases import RayIndex
from tests.support.packages import put, wheel
from tests.support.projects import entries_of, lock_packages, plan, pyproject, ray, sdist_that_runs, uv

RAY = "ray==2.61.0"


def refusal(call, *arguments, **options):
    with pytest.raises(BadInput) as refused:
        call(*arguments, **options)
    return refused.value


def project(folder, *lines):
    return put(folder, {"pyproject.toml": pyproject(list(lines))})


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("wbe>=1", "No index has a package named wbe. Correct"),
        ("wbe[fast]", "there is no such package. Correct"),
        ("web==9", "The index has no such version of web."),
        ("web>2", "The index has no such version of web."),
        ("intel-only", "leave arm64 out of 'architectures'"),
        ("click<8", "Ray 2.60.0 fits"),
        ("web==1.0 needs-web", "Loosen one of the requirements"),
    ],
)
def test_a_requirement_that_cannot_be_met_gets_the_remedy_for_its_cause(public, tmp_path, line, remedy):
    public.files |= wheel("intel-only", "1.0", machine="x86_64") | wheel("needs-web", "1.0", "web>=2")
    assert remedy in refusal(lock_packages, project(tmp_path, *line.split()), ray="2.61.0").remedy


def test_what_ray_itself_lacks_is_not_blamed_on_the_user(public, tmp_path):
    public.files |= ray("2.59.0", "click<7")
    assert refusal(lock_packages, project(tmp_path, "ray==2.59.0")).remedy.startswith(
        "These are the requirements of Ray"
    )


def require_wheels(public, folder, **entry):
    RayIndex(public.url).require(plan(folder, **entry)[1])


def test_a_pin_of_a_ray_that_is_too_old_must_be_raised_where_it_stands(public, tmp_path):
    public.files |= ray("1.4.0", python="3.8")
    project(tmp_path, "ray==1.4.0")
    error = refusal(require_wheels, public, tmp_path)
    assert "the project's own pin, ray==1.4.0, is older than any Ray that can be built" in error.cause
    assert error.remedy.endswith("Change that to ray==2.60.0 in pyproject.toml.")
    assert not re.search("python|architectures|ray:", error.remedy)
    assert refusal(lock_packages, tmp_path, ray="2.60.0").remedy == "Change that to ray==2.60.0 in pyproject.toml."

    project(tmp_path, "ray==2.60.0")
    require_wheels(public, tmp_path)


def test_only_a_python_and_an_architecture_that_have_a_wheel_are_offered(public, tmp_path):
    public.files |= ray("2.5.0", python="3.9", machines=["x86_64"])
    put(tmp_path, {"pyproject.toml": '[project]\nname = "demo"\nversion = "1"\ndependencies = ["ray"]'})
    remedy = refusal(require_wheels, public, tmp_path, ray="2.5.0").remedy
    assert 'Give the app:  ray: "2.60.0"' in remedy
    assert remedy.endswith('python: "3.9"  and  architectures: [amd64]')
    require_wheels(public, tmp_path, ray="2.5.0", python="3.9", architectures=["amd64"])


def test_only_a_package_that_a_missing_wheel_holds_back_is_far_behind(public, tmp_path):
    native = sdist_that_runs("native", "1.0", "import cython_like")
    public.files |= native | wheel("tool", "0.1") | wheel("tool", "2.0", "native") | wheel("capper", "1.0", "lib<2")
    public.files |= wheel("lib", "1.0") | wheel("lib", "3.0")
    project(tmp_path, RAY, "web==1.0", "web>=1", "tool", "tool>0", "lib", "capper")
    lock_packages(tmp_path)
    assert re.findall(r"(\w+) is locked at", lock_packages.said) == ["tool"]
    assert "compile: [native]" in lock_packages.said
    assert 'extra-build-dependencies = {native = ["cython_like"]}' in lock_packages.said
    assert entries_of(lock_packages(tmp_path, compile=["native"]))["tool"].version == "2.0"


def withdraw(public, name):
    public.files = {file: data for file, data in public.files.items() if not file.startswith(f"{name}-")}
    public.files |= wheel(name, "0.0.1", code="somebody else's")


def test_no_command_steps_down_to_a_strangers_release_of_a_withdrawn_package(public, tmp_path, monkeypatch):
    old = lock_packages(project(tmp_path, RAY, "web"))
    monkeypatch.setattr(files, "read", lambda folder: (old, ""))
    withdraw(public, "web")
    for kept in (old, None):  # `lock --upgrade` keeps nothing
        remedy = refusal(lock_packages, tmp_path, kept).remedy
        assert "may have passed to somebody else" in remedy
        assert "ask for web==0.0.1 by that version, and run `ray-buildkit lock --upgrade app-demo`" in remedy
    assert entries_of(lock_packages(project(tmp_path, RAY, "web==0.0.1")))["web"].version == "0.0.1"


def test_a_projects_own_lock_is_not_sent_there_either(public, tmp_path):
    uv(project(tmp_path, RAY, "web"), "lock")
    withdraw(public, "web")
    remedy = refusal(lock_packages, tmp_path).remedy
    assert "may have passed to somebody else" in remedy
    assert "--upgrade-package" not in remedy


def test_a_cuda_extension_is_compiled_only_with_torch_and_nvcc(public, tmp_path, monkeypatch):
    public.files |= wheel("torch", "2.8.0") | sdist_that_runs("flash-attn", "2.8.3", "import torch")
    monkeypatch.setattr(cuda, "_variables_of_base", lambda *_: {})
    remedy = refusal(lock_packages, project(tmp_path, RAY, "torch", "flash-attn==2.8.3")).remedy
    assert "flash-attn needs torch and nvcc while it builds" in remedy

    def require_tools(**entry):
        lock = lock_packages(tmp_path, compile=["flash-attn"], **entry)
        lock.resolved["base_digest"] = None
        advice.require_tools_to_compile(None, plan(tmp_path, **entry)[1], lock)
        return lock

    assert refusal(require_tools).cause.endswith("would have no torch and no nvcc.")
    put(tmp_path, {"uv.toml": re.search(r"extra-build-dependencies = .*", remedy)[0]})
    assert refusal(require_tools).cause.endswith("would have no nvcc.")
    lock = require_tools(base=re.search(r"base: (\S+)", remedy)[1])
    assert "torch==2.8.0" in entries_of(lock)["flash-attn"].origin["build"]


@pytest.mark.parametrize("has_own_lock", [False, True])
def test_a_cuda_extension_that_builds_without_its_kernels_is_not_pure_python(public, tmp_path, has_own_lock):
    public.files |= sdist_that_runs("flash-attn", "2.8.3", "pass")
    project(tmp_path, RAY, "flash-attn==2.8.3")
    if has_own_lock:
        uv(tmp_path, "lock")
    assert "flash-attn needs torch and nvcc while it builds" in refusal(lock_packages, tmp_path).remedy


def test_a_torch_that_was_built_for_numpy_1_keeps_it_unless_the_user_says_otherwise(public, tmp_path):
    public.files |= wheel("torch", "2.2.2") | wheel("torch", "2.3.0") | wheel("numpy", "1.26.4") | wheel("numpy", "2.2")

    def numpy(*lines):
        return lock_packages(project(tmp_path, RAY, *lines)).pins().get("numpy"), "needs numpy<2" in lock_packages.said

    assert numpy("torch==2.2.2", "numpy") == ("1.26.4", False)
    assert numpy("torch==2.2.2") == (None, False)
    assert numpy("torch", "numpy") == ("2.2", False)
    assert numpy("torch==2.2.2", "numpy>=2") == ("2.2", True)

    uv(project(tmp_path, RAY, "torch==2.2.2", "numpy"), "lock")
    assert lock_packages(tmp_path).pins()["numpy"] == "2.2"
    assert "but torch 2.2.2 needs numpy<2" in lock_packages.said

    uv(project(tmp_path, RAY, "torch==2.2.2"), "lock")
    assert lock_packages(tmp_path, pip=["numpy"]).pins()["numpy"] == "1.26.4"
