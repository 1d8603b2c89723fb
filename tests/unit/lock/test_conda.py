"""Locking conda packages for both architectures, against a mock channel and a mock index."""

import pytest
from ruamel.yaml import YAML

from buildkit import api
from buildkit.errors import BadInput
from buildkit.lock import files
from buildkit.state.project import Project
from tests.support.conda import PLACEHOLDER, locking_against, native, package, pixi_lock, python_files
from tests.support.packages import Index, put, wheel
from tests.support.projects import PYTHON, plan, public_files, pyproject, uv

SITE = f"lib/python{PYTHON}/site-packages"
ACTIVATE = "etc/conda/activate.d"
MAP_SCRIPT = f"""
export _CONDA_SET_MAP_DATA=$MAP_DATA
if [ -f "$CONDA_PREFIX/share/map/map.db" ]; then export MAP_DATA={PLACEHOLDER}/share/map; fi
if [ -d "$CONDA_PREFIX/Library" ]; then export ON_WINDOWS=1; fi
export PATH="$CONDA_PREFIX/map/bin:$PATH" MAP_PRICE='$5 "net"' LEAK=${{SECRET_OF_THE_MACHINE:-none}}
"""


def arrays(version, **more):
    own = python_files("arrays", version, "tzdata", "web>=2; extra == 'fast'", site=SITE)
    return native("py-arrays", version, "python", files=own, **more)


def with_script(name, script):
    return native(name, "1.0", files={f"{ACTIVATE}/{name}.sh": script, f"bin/{name}": ""})


PACKAGES = {
    **native("python", f"{PYTHON}.1", "libz", "tk", build="0_cpython"),
    **native("python", f"{PYTHON}.2", "libz", "tk", build="0_cpython", subdirs=["linux-64"]),
    **native("libz", "1.0"),
    **native("tk", "8.6"),
    **package("pip", "24.0", "python", files=python_files("pip", "24.0")),
    **arrays("1.0"),
    **arrays("1.5"),
    **arrays("2.0", subdirs=["linux-64"]),
    **native(
        "libmap",
        "1.0",
        "__glibc >=2.28",
        files={
            f"{ACTIVATE}/map.sh": MAP_SCRIPT,
            f"{ACTIVATE}/map.fish": "exit 1",
            "etc/conda/env_vars.d/map.json": '{"MAP_MODE": "flat"}',
            "share/map/map.db": "",
        },
    ),
    **native("libmap", "2.0", "__glibc >=2.99"),
    **package("atlas", "1.0", "python", "libmap", "py-arrays", files=python_files("atlas", "1.0")),
    **package("on-ray", "1.0", "ray-serve >=2.50"),
    **native("solver", "1.0", build="cpu_0"),
    **native("solver", "1.0", "__cuda >=12", "cuda-version", build="cuda_0", build_number=200),
    **package("cuda-version", "12.6"),
    **package("icons", "1.0", files={"bin/.icons-post-link.sh": ""}),
    **native("libdb", "3.0", files={"lib/libdb.so": "new"}),
    **native("libdb", "4.0", files={"lib/libdb.so": "newest"}),
    **native("db", "1.0", files={"lib/libdb.so": "old"}),
    **native("db", "3.0", "libdb ==3.0"),
    **native("db-patched", "1.0", "libdb", files={"lib/libdb.so": "patched"}),
    **with_script("compiler", "export CC=SUBDIR-cc"),
    **with_script("asker", "export ANSWER=$(asker --home)"),
    **with_script("quitter", "exit 0"),
    **package("garbled", "1.0", files={"etc/conda/env_vars.d/garbled.json": "A=1"}),
}
WHEELS = {
    **wheel("arrays", "3.0"),
    **wheel("frames", "1.0", "arrays>=1"),
    **wheel("frames", "2.0", "arrays>=3"),
    **wheel("quick", "1.0", "arrays[fast]"),
}


@pytest.fixture(autouse=True)
def channel(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "conda-cache"))
    with locking_against(PACKAGES, WHEELS) as channel:
        yield channel


def stored(folder):
    return files.read(folder / "dockerfiles/app-demo")[0]


def locked(folder, top=None, **entry):
    project, _ = plan(folder, top, **{"version": "1", "ray": "2.61.0", **entry})
    api.lock(project)
    api.render(project)
    return stored(folder)


def refused(folder, said, top=None, **entry):
    with pytest.raises(BadInput, match=said) as error:
        locked(folder, top, **entry)
    return error.value.remedy


def stems(lock, arch="amd64", names=(files.CONDA_PACKAGES,)):
    return {each.stem for each in lock.conda_packages(names) if each.arch == arch}


def dockerfile(folder):
    return (folder / "dockerfiles/app-demo/Dockerfile").read_text()


def yml(folder, text):
    return put(folder, {"environment.yml": text})


def test_both_architectures_get_the_same_python_and_packages_and_no_wheel_of_them(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET_OF_THE_MACHINE", "leaked")
    lock = locked(tmp_path, conda=["conda-forge::atlas"], pip=["frames", "quick"], env={"MAP_MODE": "round"})
    for arch in ("amd64", "arm64"):
        assert stems(lock, arch) == {"atlas-1.0-0", "libmap-1.0-0", "py-arrays-1.5-0", "tk-8.6-0"}
        assert stems(lock, arch, [files.CONDA]) == {f"python-{PYTHON}.1-0_cpython", "libz-1.0-0"}
        assert lock.supplied_by_conda(arch) == {"arrays": "1.5", "atlas": "1.0"}
    assert lock.pins() == {
        "click": "8.0",
        "pip": "25.0",
        "ray": "2.61.0",
        "frames": "1.0",
        "quick": "1.0",
        "web": "2.0",
    }
    assert not [name for name, text in lock.lists.items() if "://" in text or "127.0.0.1" in text]
    assert lock.resolved["activation"] == {
        "LEAK": "none",
        "MAP_DATA": "/opt/ray/share/map",
        "MAP_MODE": "flat",
        "MAP_PRICE": '$$5 "net"',
        "PATH": "/opt/ray/map/bin:$PATH",
    }
    text = dockerfile(tmp_path)
    for line in ('MAP_DATA="/opt/ray/share/map"', r'MAP_PRICE="\$5 \"net\""', 'PATH="/opt/ray/map/bin${PATH:+:$PATH}"'):
        assert line in text
    assert "flat" not in text and "python_layer.py --whole" in text and "python_layer.py --lean" not in text
    assert "export PATH=/opt/ray/map/bin" in text


def test_a_bound_of_pip_holds_condas_package_and_a_conflict_names_conda(tmp_path):
    assert "py-arrays-1.0-0" in stems(locked(tmp_path, conda=["atlas"], pip=["arrays<1.2"]), "arm64")
    refused(tmp_path, "arrays>=3 is asked for, but the conda package py-arrays", conda=["atlas"], pip=["arrays>=3"])
    assert "conda: [" in refused(tmp_path, "conda supplies arrays", conda=["atlas"], pip=["frames>=2"])


def test_conda_follows_a_uv_lock_and_replaces_its_wheel(tmp_path, channel):
    with Index(public_files() | wheel("arrays", "1.0")) as index, pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_BUILDKIT_PYTHON_INDEX")
        patch.setenv("UV_DEFAULT_INDEX", index.url)
        uv(put(tmp_path, {"pyproject.toml": pyproject(["ray==2.61.0", "arrays"])}), "lock")
        lock = locked(tmp_path, conda=["atlas"])
    assert lock.supplied_by_conda("arm64")["arrays"] == "1.0" and "arrays" not in lock.pins()


def test_pins_stay_until_they_are_named_or_patched(tmp_path, channel):
    locked(tmp_path, conda=["atlas"])
    channel.packages |= arrays("1.7") | native("libmap", "1.1") | native("libz", "1.1")
    assert {"py-arrays-1.5-0", "libmap-1.0-0", "db-3.0-0"} <= stems(locked(tmp_path, conda=["atlas", "db"]))
    project = Project(tmp_path / "matrix.yaml")
    moved = api.lock(project, upgrade_packages=["conda:arrays"]).moved["app-demo"]
    assert moved == {"conda:arrays": ("1.5", "1.7"), "conda:py-arrays": ("1.5 0", "1.7 0")}
    expected = {"conda:libmap": ("1.0 0", "1.1 0"), "conda:libz": ("1.0 0", "1.1 0")}
    assert api.outdated(project).moved["app-demo"] == expected and "libmap-1.0-0" in stems(stored(tmp_path))
    assert api.patch(project).revisions == {"app-demo": 1} and "libmap-1.1-0" in stems(stored(tmp_path))
    assert "MAP_DATA" not in dockerfile(tmp_path)


def test_cuda_comes_from_the_matrix_and_never_from_the_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", "12.6")
    assert "solver-1.0-cpu_0" in stems(locked(tmp_path / "cpu", conda=["solver"]))
    assert "cuda-version=" in refused(tmp_path / "gpu", "solver without CUDA", conda=["solver"], flavor="gpu")
    for name, entry in {"spec": {"conda": ["solver", "cuda-version=12.6"]}, "flavor": {"flavor": "cu126"}}.items():
        lock = locked(tmp_path / name, **{"conda": ["solver"], **entry})
        assert "solver-1.0-cuda_0" in stems(lock, "arm64") and lock.resolved["nvidia_driver"]


def test_ray_comes_from_its_wheel(tmp_path):
    lock = locked(yml(tmp_path, "dependencies: [ray-serve==2.60.0, on-ray, pip]"), ray=None)
    assert stems(lock) == {"on-ray-1.0-0", "pip-24.0-0", "tk-8.6-0"}
    assert lock.pins() == {"click": "8.0", "ray": "2.60.0", "web": "2.0"}
    assert "extras: [serve]" in refused(tmp_path / "lacking", "parts of Ray", conda=["on-ray"])
    refused(tmp_path / "other", "does not meet the conda package ray-core", conda=["ray-core=2.9"])


def test_an_environment_of_python_and_pip_alone_keeps_the_small_python(tmp_path):
    lock = locked(yml(tmp_path, f"dependencies: [python={PYTHON}, pip, {{pip: [arrays]}}]"))
    assert (stems(lock), lock.pins()["arrays"], lock.pins()["pip"]) == (set(), "3.0", "25.0")
    assert "python_layer.py --lean" in dockerfile(tmp_path)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("channels: [conda-forge, defaults]\ndependencies: [atlas]", "names the conda channel defaults"),
        ("channels: [pytorch, conda-forge, nvidia]\ndependencies: [atlas]", "the conda channels pytorch, nvidia"),
        ("channels: [https://me:secret@corp.example/conda-forge]\ndependencies: [atlas]", "channel https://corp.ex"),
        ("dependencies: [python, 'bioconda::atlas']", "atlas is asked of the conda channel .*bioconda"),
        ("platforms: [linux-64]\ndependencies: [python, atlas]", "is not for linux-aarch64"),
        ("dependencies: [python, py-arrays=2]", "app-demo-arm64: its conda packages cannot be solved"),
        ("dependencies: [python, libmap=2]", "__glibc"),
        ("dependencies: [python, quitter]", "ends the shell"),
        ("dependencies: [python, garbled]", "not a table of variables"),
    ],
)
def test_what_cannot_be_followed_is_refused(tmp_path, text, said):
    refused(yml(tmp_path, text), said)


@pytest.mark.parametrize(("name", "variable"), [("compiler", "CC"), ("asker", "ANSWER")])
def test_a_variable_with_no_one_value_must_be_given(tmp_path, name, variable):
    assert "'env'" in refused(tmp_path, f"sets {variable}, and no one value", conda=[name])
    locked(tmp_path, conda=[name], env={variable: "mine"})
    assert f'{variable}="mine"' in dockerfile(tmp_path)


def test_an_environment_of_python_alone_keeps_its_variables(tmp_path):
    locked(yml(tmp_path, "dependencies: [python, pip]\nvariables: {THREADS: 0}"))
    assert 'THREADS="0"' in dockerfile(tmp_path)


@pytest.mark.parametrize(("name", "value"), [("HF_TOKEN", "hunter2"), ("DB", "postgres://me:hunter2@db.example/a")])
def test_a_secret_among_an_environments_variables_is_refused(tmp_path, name, value):
    yml(tmp_path, f"dependencies: [python]\nvariables: {{{name}: '{value}'}}")
    assert "'env'" in refused(tmp_path, f"sets {name}. That may be a secret")
    locked(tmp_path, env={name: "public"})
    assert "hunter2" not in dockerfile(tmp_path)


def test_a_link_script_is_refused_by_name_until_a_step_runs_it(tmp_path):
    remedy = refused(tmp_path, "link script.*: icons", conda=["icons"])
    locked(tmp_path, conda=["icons"], **YAML().load(remedy.partition("\n")[2]))
    assert "bash /opt/ray/bin/.icons-post-link.sh" in dockerfile(tmp_path)
    with pytest.raises(BadInput, match="link script"):
        api.render(plan(tmp_path, version="1", ray="2.61.0", conda=["icons"])[0])


def test_packages_that_share_a_file_are_avoided_or_installed_together(tmp_path):
    assert {"db-3.0-0", "libdb-3.0-0"} <= stems(locked(tmp_path / "split", conda=["libdb", "db"]))
    locked(tmp_path, conda=["db-patched"])
    together = (tmp_path / "dockerfiles/app-demo/conda-1.layer.txt").read_text()
    assert "/libdb-4.0" in together and "over:libdb" in together


PIXI = f"""
[workspace]
name = "demo"
channels = ["conda-forge"]
platforms = ["linux-64"]
[dependencies]
python = "{PYTHON}.*"
atlas = "*"
ray-core = "*"
[activation.env]
MAP_DATA = "$MAP_DATA/fine"
PYTHONPATH = "$PIXI_PROJECT_ROOT/src:$PYTHONPATH"
"""
PINNED = [f"linux-64/python-{PYTHON}.2-0_cpython", "linux-64/py-arrays-1.0-0", "noarch/atlas-1.0-0"]
PINNED += ["linux-64/libz-1.0-0", "linux-64/tk-8.6-0", "linux-64/libmap-1.0-0"]


def pixi_project(folder, channel="https://mirror.example/conda-forge", **changed):
    records = {f"{path}.tar.bz2": PACKAGES[f"{path}.tar.bz2"][0] | changed for path in PINNED}
    records["linux-64/ray-core-2.60.0-0.conda"] = {"sha256": "ab" * 32, "depends": ["python"]}
    return put(folder, {"pixi.toml": PIXI, "pixi.lock": pixi_lock("linux-64", records, channel)})


def test_a_projects_lock_is_installed_as_it_is(tmp_path):
    entry, exactly = {"ray": None, "architectures": ["amd64"]}, {path.partition("/")[2] for path in PINNED}
    lock = locked(pixi_project(tmp_path), **entry)
    assert stems(lock, names=(files.CONDA, files.CONDA_PACKAGES)) == exactly and lock.resolved["ray"] == "2.60.0"
    assert f"python-{PYTHON}.1-0_cpython" in stems(lock, "arm64", [files.CONDA])
    assert 'MAP_DATA="/opt/ray/share/map/fine"' in dockerfile(tmp_path)
    assert 'PYTHONPATH="/home/ray/app/src${PYTHONPATH:+:$PYTHONPATH}"' in dockerfile(tmp_path)
    project = Project(tmp_path / "matrix.yaml")
    with pytest.raises(BadInput, match=r"takes py-arrays from its project's .*pixi\.lock"):
        api.lock(project, upgrade_packages=["conda:py-arrays"])
    lock = locked(tmp_path, conda=["db"], **entry)
    assert stems(lock, names=(files.CONDA, files.CONDA_PACKAGES)) == {*exactly, "db-3.0-0", "libdb-3.0-0"}
    refused(tmp_path, "cannot be solved", conda=["py-arrays>=1.5"], **entry)


@pytest.mark.parametrize(
    ("changed", "said"),
    [({"sha256": "cd" * 32}, "channel has another"), ({"channel": "https://corp.example/own"}, "Only conda-forge")],
)
def test_a_lock_of_other_files_is_refused(tmp_path, changed, said):
    refused(pixi_project(tmp_path, **changed), said, ray=None, architectures=["amd64"])
