"""Dependencies as teams have them. Small indexes, with a small stand-in for Ray, make each lock quick."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from buildkit.lock import files
from tests.support import layered
from tests.support.git import commit
from tests.support.packages import Index, put, sdist, source_tree, wheel
from tests.support.tools import cli, cli_json, edit, locked_project

RAY = "ray-2.61.0-py312-cpu"
LOGIN = ("me@corp.example", "hun#ter/2")
PUBLIC = {
    **wheel("ray", "2.61.0", "click", machine="x86_64"),
    **wheel("ray", "2.61.0", "click", machine="aarch64"),
    **wheel("click", "8.0"),
    **wheel("pip", "25.0"),
}


@pytest.fixture
def public(tmp_path, monkeypatch, engine):
    """The default index. Real build backends come from the real one."""
    upstream = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("PIP_INDEX_URL") or PYPI_SIMPLE_ENDPOINT
    with Index(
        {name.replace("py3-none-m", "cp312-none-m"): data for name, data in PUBLIC.items()}, upstream=upstream
    ) as index:
        monkeypatch.setenv("RAY_BUILDKIT_PYTHON_INDEX", index.url)
        monkeypatch.chdir(tmp_path)
        yield index


@pytest.fixture
def lock(tmp_path, public):
    """Lock a matrix with these keys under `ray`. Python and the base keep the repository's own pins."""
    path = locked_project(tmp_path)
    start = path.read_text()

    def lock(status=0, **keys):
        path.write_text(start + "".join(f"  {k}: {json.dumps(v)}\n" for k, v in keys.items()))
        lock.said = cli("lock", status=status).stderr
        if status == 0:
            cli("lock", "--check")
        return files.read(tmp_path / "dockerfiles" / RAY)[0]

    return lock


def origins(locked):
    return {entry.name: dict(entry.origin) for entry in locked.entries() if entry.origin}


def assert_no_url(folder):
    for path in (folder / "dockerfiles" / RAY).glob("*.*"):
        assert not re.search(rf"://|127\.0\.0\.1|hun#|{re.escape(str(folder))}", path.read_text()), path


def test_a_private_name_is_never_asked_of_the_default_index(lock, public, tmp_path, monkeypatch):
    public.files |= (
        wheel("acme-lib", "9.0") | wheel("acme-core", "9.0") | wheel("acme-gone", "9.0") | wheel("other", "1")
    )
    private = wheel("acme-lib", "1.0", "acme-core", "other") | wheel("acme-core", "1.0") | wheel("other", "2")
    with Index(private, LOGIN) as team:
        indexes = {"my-team": {"url": team.url, "packages": "acme-*"}}
        lock(3, pip="acme-lib", extra_indexes=indexes)
        assert "Set UV_INDEX_MY_TEAM_USERNAME and UV_INDEX_MY_TEAM_PASSWORD" in lock.said
        monkeypatch.setenv("UV_INDEX_MY_TEAM_USERNAME", LOGIN[0])
        monkeypatch.setenv("UV_INDEX_MY_TEAM_PASSWORD", LOGIN[1])
        lock(2, pip="acme-gone", extra_indexes=indexes)
        locked = lock(pip="acme-lib", extra_indexes=indexes)
    assert locked.pins([files.EXTRA]) == {"acme-core": "1.0", "acme-lib": "1.0", "other": "1"}
    assert origins(locked) == {"acme-core": {"index": "my-team"}, "acme-lib": {"index": "my-team"}}
    assert not [name for name in public.asked if "acme" in name]
    assert "other" not in team.asked
    assert_no_url(tmp_path)


def test_an_extra_index_of_a_requirements_file_comes_first_and_a_refusal_is_final(lock, public, tmp_path, monkeypatch):
    public.files |= wheel("mine", "9.0")
    with Index(wheel("mine", "1.0") | wheel("click", "7.0"), ("me", "hunter2"), hashes=False) as team:
        put(tmp_path, {"r.txt": f"--extra-index-url {team.url}\nmine\n"})
        lock(3, requirements="r.txt")
        assert "mine" not in public.asked
        put(tmp_path, {"netrc": "machine 127.0.0.1 login me password hunter2"})
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        locked = lock(requirements="r.txt")
    assert (locked.pins()["mine"], locked.pins()["click"], list(origins(locked))) == ("1.0", "8.0", ["mine"])
    assert all(entry.hashes for entry in locked.entries())


def test_an_sdist_of_pure_python_needs_no_setting_and_a_native_one_is_named(lock, public):
    public.files |= sdist("pure", "1.0") | sdist("native", "1.0", native=True)
    lock(2, pip=["pure", "native"])
    assert "compile: [native]" in lock.said
    locked = lock(pip=["pure", "native"], compile="native")
    assert (locked.pins([files.SOURCE]), locked.pins([files.COMPILED])) == ({"pure": "1.0"}, {"native": "1.0"})


def test_a_release_far_behind_for_want_of_a_wheel_is_warned_of(lock, public, tmp_path):
    public.files |= wheel("tool", "0.1") | wheel("tool", "2.0", "native") | sdist("native", "1.0", native=True)
    assert lock(pip="tool").pins()["tool"] == "0.1"
    assert "tool is locked at 0.1, far behind 2.0: native 1.0 has no wheel" in lock.said

    public.files |= wheel("lib", "1.0") | sdist("lib", "3.0")
    put(tmp_path, {"r.txt": "--prefer-binary\nlib\n"})
    assert lock(requirements="r.txt").pins()["lib"] == "1.0"
    assert "far behind 3.0: --prefer-binary" in lock.said


def test_a_package_is_compiled_only_where_it_has_no_wheel(lock, public):
    public.files |= wheel("fast", "2.0", machine="x86_64") | sdist("fast", "2.0", native=True)
    locked = lock(pip="fast", compile="fast")
    assert [(each.name, each.machine) for each in locked.entries([files.EXTRA, files.COMPILED])] == [
        ("fast", "x86_64"),
        ("fast", "aarch64"),
    ]


def test_markers_give_each_architecture_its_own_version(lock, public):
    public.files |= wheel("lib", "1", "dep==1") | wheel("lib", "2", "dep>=2") | wheel("dep", "1") | wheel("dep", "2")
    locked = lock(pip=['lib==2; platform_machine == "x86_64"', 'lib==1; platform_machine == "aarch64"'])
    assert locked.differences() == {"dep": ("2", "1"), "lib": ("2", "1")}
    cli("render")
    assert 'io.ray-buildkit.differences="dep=2/1,lib=2/1"' in Path(f"dockerfiles/{RAY}/Dockerfile").read_text()


def test_a_gpu_flavor_whose_arm64_has_no_cuda_is_refused(public, tmp_path):
    public.files |= wheel("torch", "2", 'nvidia-cublas; platform_machine == "x86_64"') | wheel("nvidia-cublas", "1")
    path = locked_project(tmp_path, "  pip: torch\n  flavors: [cpu, cu128]\n")
    shutil.copytree(tmp_path / "dockerfiles" / RAY, tmp_path / "dockerfiles" / RAY.replace("cpu", "cu128"))
    said = cli("lock", "-f", path, status=2).stderr
    assert re.findall(r"(\w+): arm64 gets no CUDA", said) == ["cu128"]
    edit(path, "  pip: torch\n", f"  pip: torch\n  exclude: [{re.search(r'- ({.*})', said)[1]}]\n")
    cli("lock", "-f", path)


def test_images_of_one_ray_and_python_get_one_patch(public, tmp_path):
    """conda-forge's newest patch for amd64 alone may be newer than the one that both architectures have."""
    path = locked_project(tmp_path, "  flavors: [cpu, cu128]\n  exclude: [{flavor: cu128, arch: arm64}]\n")
    edit(path, "python: 3.12", "python: 3.12.12")
    put(tmp_path, {"pyproject.toml": '[project]\nname = "own"\nversion = "1"\n'})
    path.write_text(path.read_text() + "apps: {own: {python: 3.12, architectures: amd64}}\n")
    cli("lock", "app-own")
    assert files.read(tmp_path / "dockerfiles/app-own")[0].resolved["python"] == "3.12.12"

    edit(path, "3.12.12", "3.12")
    cli("lock", "--upgrade")
    patches = [files.read(folder)[0].resolved["python"] for folder in (tmp_path / "dockerfiles").glob("*-*")]
    assert (len(patches), len(set(patches))) == (3, 1)
    assert "3.12.12" not in patches


def test_known_bad_versions_are_kept_out_unless_they_are_asked_for(public, tmp_path):
    for machine in ("x86_64", "aarch64"):
        (data,) = wheel("ray", "2.56.0", "protobuf", machine=machine).values()
        public.files[f"ray-2.56.0-cp312-none-manylinux2014_{machine}.whl"] = data
    public.files |= wheel("protobuf", "6.0") | wheel("protobuf", "7.0")
    for more, version in (("", "6.0"), (", pip: protobuf==7.0", "7.0")):
        put(tmp_path, {"matrix.yaml": f"ray: {{versions: 2.56.0, python: 3.12, extras: serve{more}}}"})
        assert ("needs protobuf<7" in cli("lock").stderr) == bool(more)
        assert files.read(tmp_path / "dockerfiles/ray-2.56.0-py312-cpu")[0].pins()["protobuf"] == version


@pytest.mark.long
def test_ray_2_9_locks_with_an_sdist_and_a_later_wheel(tmp_path, engine):
    put(tmp_path, {"matrix.yaml": "ray: {versions: 2.9.3, python: '3.10'}"})
    cli("lock", "-f", tmp_path / "matrix.yaml")
    locked = files.read(tmp_path / "dockerfiles/ray-2.9.3-py310-cpu")[0]
    assert ("gpustat" in locked.pins([files.SOURCE]), "psutil" in locked.pins([files.DEPENDENCIES])) == (True, True)


def test_git_files_urls_folders_links_and_constraints(lock, public, tmp_path):
    upstream = put(tmp_path / "upstream", source_tree("from-git", "1.0"))
    first = commit(upstream)
    put(tmp_path / "my wheels", wheel("by-path", "1.0"))
    put(tmp_path / "links", wheel("linked", "1.0"))
    put(
        tmp_path,
        {"pyproject.toml": '[project]\nname = "own"\nversion = "1"\ndependencies = ["lib"]\n', "c.txt": "lib<2"},
    )
    public.files |= wheel("lib", "1") | wheel("lib", "2") | wheel("tomli", "2")
    with Index(wheel("by-url", "1.0") | wheel("paged", "1.0"), ("me", "hunter2")) as server:
        lines = [
            f"git+{upstream.as_uri()}@trunk#egg=from-git",
            "./my wheels/by_path-1.0-py3-none-any.whl",
            f"by-url @ http://me:hunter2@{server.host}/files/by_url-1.0-py3-none-any.whl",
            f"-e .\n-c c.txt\n--find-links=links\nlinked\n-f http://me:hunter2@{server.host}/simple/links/\npaged",
        ]
        put(tmp_path, {"r.txt": "\r\n".join(lines)})
        locked = lock(requirements="r.txt")
        commit(upstream)
        assert origins(lock(requirements="r.txt", pip="tomli")) == origins(locked)
        moved = cli_json("lock", "--upgrade")["locked"][RAY]
    assert moved["from-git"]["from"] == f"1.0 at {first}"
    assert {name: sorted(origin) for name, origin in origins(locked).items()} == {
        "from-git": ["commit", "git"],
        "by-path": ["file"],
        "by-url": ["url"],
        "linked": ["file"],
        "paged": ["links"],
        "own": ["folder"],
    }
    assert (locked.pins()["lib"], locked.pins()["paged"]) == ("1", "1.0")
    assert_no_url(tmp_path)

    put(tmp_path / "my wheels", wheel("by-path", "1.0", code="changed"))
    assert "another 'pip'" in cli("lock", "--check", status=1).stdout


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--index-url https://me:hunter2@mirror.example", "under indexes.python"),
        ("--no-binary :all:", "the option --no-binary"),
        ("./absent.whl", "does not exist"),
        ("-r absent.txt", "not on this machine"),
        ("hg+https://me:hunter2@code.example/x", "cannot be locked"),
    ],
)
def test_what_cannot_be_locked_is_named_with_its_line(lock, tmp_path, line, said):
    put(tmp_path, {"r.txt": f"six\n{line}\n"})
    lock(2, requirements="r.txt")
    assert re.search(f"r.txt:2: .*{said}", lock.said)
    assert "hunter2" not in lock.said


def test_the_builder_gets_what_only_pips_settings_name(lock, public, tmp_path, monkeypatch, native):
    public.files |= layered.WHEELS | wheel("indexed", "9.0") | wheel("paged", "9.0") | wheel("kept", "9.0")
    with Index(wheel("indexed", "1.0"), ("me", "open-sesame")) as team, Index(wheel("paged", "1.0")) as page:
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", team.url.replace("://", "://me:open-sesame@"))
        monkeypatch.setenv("PIP_FIND_LINKS", f"{page.url}/links/ {put(tmp_path / 'wheels', wheel('kept', '1.0'))}")
        locked = lock(pip=["indexed", "paged", "kept"])
        assert locked.pins([files.EXTRA]) == {"indexed": "1.0", "kept": "1.0", "paged": "1.0"}
        team.asked.clear()
        page.asked.clear()
        cli("render")
        cli("build", "--arch", native, RAY)
        assert "indexed" in team.asked and "links" in page.asked
    assert_no_url(tmp_path)
