"""What the check `imports` loads, what it leaves alone, and what it says of a failure."""

from dataclasses import replace

import pytest

from buildkit.checks.smoke.app import imports as module
from buildkit.checks.smoke.app.imports import imports
from tests.support.applications import installed

BROKEN = "raise RuntimeError('it was run')"
NO_DRIVER = "raise ImportError('libcuda.so.1: cannot open shared object file: No such file or directory')"


def judged(shell):
    return imports.run(shell, "t", "native")


def test_direct_dependencies_the_apps_packages_and_its_scripts_are_loaded(shell):
    site = {
        **installed("Py-Fancy", {"fancy/__init__.py": "", "tests/__init__.py": BROKEN, "_private.py": BROKEN}),
        **installed("cloud-storage", {"cloud/storage/__init__.py": "", "cloud/_native/extra.py": BROKEN}),
        **installed("tidy", {"tidy.py": "", "tidy_plugin.py": BROKEN, "tidy.libs/libx.so": ""}),
        **installed("indirect", {"indirect.py": BROKEN}),
        **installed(
            "shop",
            {"shop/__init__.py": "", "shop/cli.py": "def main(): raise SystemExit(1)", "shop/api.py": "app = 1"},
            requires=["tidy>=1", "indirect; extra == 'dev'", "windows-only; os_name == 'nt'"],
            scripts="shop = shop.cli:main",
        ),
    }
    files = {"train.py": BROKEN, "helpers/__init__.py": "", "tests/__init__.py": "not Python"}
    result = judged(shell("pip: [py-fancy, 'cloud_storage[x]>=1']\nserve: shop.api.app", files, site))
    loaded = "cloud.storage, fancy, tidy, shop, shop.cli:main, helpers, shop.api:app"
    assert (result.status, result.detail) == ("passed", f"imported {loaded}; compiled 2 files of the project")


@pytest.mark.parametrize(("mode", "status"), [("native", "failed"), ("emulated", "passed")])
def test_only_under_emulation_are_the_packages_of_unchanged_layers_left_out(shell, mode, status):
    made = shell("pip: [dep]", {"helpers/__init__.py": ""}, installed("dep", {"dep.py": BROKEN}))
    scanned = made.loaded.scanned
    scanned.source = replace(scanned.source, packages_imported_on="sha256:earlier")
    result = judged(replace(made, loaded=replace(made.loaded, mode=mode)))
    assert result.status == status
    assert ("imported helpers" in result.detail and "sha256:earlier" in result.detail) == (status == "passed")


@pytest.mark.parametrize(
    ("code", "said", "remedy"),
    [
        ("import absent", "dep: ModuleNotFoundError: No module named 'absent'", "no module absent"),
        ("import os; os.environ['API_KEY']", "KeyError: 'API_KEY'", "test: {env: {API_KEY: VALUE}}"),
        ("import os; print('boom', flush=True); os.abort()", "boom | the process ended with status -6", "skip_imports"),
        ("raise SystemExit(0)", "SystemExit: 0", "skip_imports"),
        ("import ctypes; ctypes.CDLL('libabsent.so.7')", "libabsent.so.7", "`apt-file search libabsent.so.7`"),
        (NO_DRIVER.replace("libcuda.so.1", "libpq.so.5"), "libpq.so.5", "apt: [libpq5]"),
        ("raise OSError('Temporary failure in name resolution')", "name resolution", "'models'"),
    ],
)
def test_a_failure_gets_the_remedy_that_fits(shell, code, said, remedy):
    result = judged(shell("pip: [dep]", site=installed("dep", {"dep.py": code})))
    assert (result.status, said in result.detail, remedy in result.remedy) == ("failed", True, True), result
    assert not result.timed_out


def test_every_fault_is_named(shell):
    site = installed("shop", {"shop.py": ""}, scripts="shop = shop:gone")
    result = judged(shell("serve: 'api:app'", {"tools/old.py": "print 'hello'", "api.py": ""}, site))
    assert result.status == "failed"
    for part in ("shop:gone: AttributeError", "api:app: AttributeError", "tools/old.py: SyntaxError"):
        assert part in result.detail


def test_an_import_that_never_ends_fails(shell, monkeypatch):
    monkeypatch.setattr(module, "SECONDS_FOR_EACH", 0.2)
    result = judged(shell("pip: [dep]", site=installed("dep", {"dep.py": "import signal; signal.pause()"})))
    assert (result.status, "did not end" in result.detail, result.timed_out) == ("failed", True, True)


def test_a_module_is_not_blamed_for_one_that_was_imported_before_it(shell):
    site = installed("a", {"a.py": ""}) | installed("b", {"b.py": "import sys; assert 'a' not in sys.modules"})
    assert judged(shell("pip: [a, b]", site=site)).detail == "imported a, b"


def test_what_needs_a_gpu_driver_does_not_apply(shell):
    result = judged(shell("pip: [flash]", site=installed("flash", {"flash.py": NO_DRIVER}), cuda=True))
    assert (result.reason, result.detail) == ("does not apply", "does not apply without a GPU driver: flash")


@pytest.mark.parametrize(
    ("fallback", "said"),
    [("import cpu_backend", "No module named 'cpu_backend'"), ("assert False", ""), ("raise Unusable('no')", "")],
)
def test_a_broken_fallback_is_not_excused_by_the_driver_error_before_it(shell, fallback, said):
    code = f"class Unusable(Exception): pass\ntry:\n    {NO_DRIVER}\nexcept ImportError:\n    {fallback}"
    result = judged(shell("pip: [flash]", site=installed("flash", {"flash.py": code}), cuda=True))
    assert (result.status, said in result.detail) == ("failed", True), result


@pytest.mark.parametrize(("gpus", "status"), [(0, "failed"), (1, "passed")])
def test_without_cuda_a_missing_driver_is_excused_only_if_the_app_asks_for_a_gpu(shell, gpus, status):
    deployment = f"{{name: A, ray_actor_options: {{num_gpus: {gpus}}}}}"
    files = {"serve.yaml": f"applications: [{{import_path: 'api:app', deployments: [{deployment}]}}]"}
    result = judged(shell("serve: serve.yaml", files | {"api.py": NO_DRIVER}))
    assert (result.status, "num_gpus" in result.remedy) == (status, not gpus), result


@pytest.mark.parametrize(
    ("category", "text", "status", "remedy"),
    [
        ("RuntimeWarning", "Couldn't find ffmpeg or avconv", "warned", "apt: [ffmpeg]"),
        ("UserWarning", "Using the slow parser", "warned", "add it to the dependencies"),
        ("FutureWarning", "This will change", "passed", ""),
    ],
)
def test_the_warnings_of_an_import_are_shown(shell, category, text, status, remedy):
    site = installed("dep", {"dep.py": f"import warnings; warnings.warn({text!r}, {category})"})
    result = judged(shell("pip: [dep]", site=site))
    assert (result.status, remedy in result.remedy) == (status, True), result
    assert f"dep raised {category}: {text}" in result.detail


def test_skip_imports_takes_modules_packages_and_scripts(shell):
    site = installed("flash-attn", {"flash_attn/__init__.py": BROKEN}) | installed("Pillow", {"PIL.py": BROKEN})
    entry = "pip: [flash-attn, pillow]\ntest: {skip_imports: [flash_attn, pillow, legacy]}"
    result = judged(shell(entry, {"legacy/old.py": "print 'hello'", "main.py": ""}, site))
    assert (result.status, result.detail.endswith("skip_imports: PIL, flash_attn")) == ("passed", True), result
