"""What `lock` takes from a project, what it adds, and how it names what is wrong."""

import json
import os

import pytest
from packaging.requirements import Requirement

from buildkit import lock as locking
from buildkit.errors import BadInput, NotReady
from buildkit.kuberay import known_problems
from buildkit.lock import files
from buildkit.lock.python import indexes, sources
from buildkit.lock.python.ray_releases import RayIndex
from buildkit.lock.status import inputs_of
from buildkit.project.readers.poetry import requirement_of
from buildkit.util import processes
from tests.support.git import commit
from tests.support.packages import Index, put, wheel
from tests.support.projects import (
    PYTHON,
    entries_of,
    lock_packages,
    plan,
    public_files,
    pyproject,
    ray,
    sdist_that_runs,
    uv,
)

LOGIN = ("me@corp.example", "hun#ter/2")


@pytest.fixture
def locked(tmp_path, public):
    """Write a project and its uv.lock, with the oldest versions, so that a new resolution would differ."""

    def locked(dependencies, settings=None, **more):
        put(tmp_path, {"pyproject.toml": pyproject(dependencies, {"resolution": "lowest", **(settings or {})}, **more)})
        uv(tmp_path, "lock")
        return tmp_path

    return locked


def test_rays_extras_prefer_the_versions_of_a_part_that_is_left_out(locked):
    folder = locked([], extras={"cluster": ["ray[serve]==2.60.0"]})
    assert lock_packages(folder, extras=["serve"]).pins() == {
        "click": "7.0",
        "pip": "25.0",
        "ray": "2.60.0",
        "web": "1.0",
    }
    assert "Added for Ray's extras and the matrix: click 7.0, pip 25.0, ray 2.60.0, web 1.0" in lock_packages.said
    assert "only in the extra 'cluster', which is left out. Add:  project_extras: [cluster]" in lock_packages.said


def test_only_what_the_lock_lacks_is_resolved(locked):
    pins = lock_packages(locked(["ray==2.60.0"]), extras=["serve"]).pins()
    assert (pins["click"], pins["web"]) == ("7.0", "2.0")
    assert "2 packages are as in" in lock_packages.said and "matrix: pip 25.0, web 2.0." in lock_packages.said


def test_an_extra_in_a_pip_entry_follows_the_lock(locked):
    assert lock_packages(locked(["ray==2.60.0"], extras={"cpu": ["web"]}), pip=[".[cpu]"]).pins()["web"] == "1.0"


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"project_extras": "gpu"}, "has no extra 'gpu'.\nChoose from: a, b."),
        ({"project_extras": "prod"}, r"write:  project_groups: \[prod\]"),
        ({"project_groups": "test"}, "has no dependency group 'test'.\nChoose from: prod."),
        ({"pip": ".[gpu]"}, "has no extra 'gpu'.\nChoose from: a, b."),
        ({"extras": "a"}, r"(?s)Ray 2.61.0 has no such extra.*project_extras: \[a\].*Ray's extras are"),
        ({"project_extras": ["a", "b"]}, "a and b conflict"),
    ],
)
def test_a_wrong_selection_lists_the_choices(tmp_path, public, entry, said):
    settings = {"conflicts": [[{"extra": "a"}, {"extra": "b"}]]}
    put(tmp_path, {"pyproject.toml": pyproject(["ray==2.61.0"], settings, {"a": [], "b": []}, {"prod": []})})
    with pytest.raises(BadInput, match=said):
        lock_packages(tmp_path, **entry)


def test_a_conflict_with_the_matrixs_ray_names_one_that_fits(tmp_path, public):
    put(tmp_path, {"pyproject.toml": pyproject(["ray", "click<8"])})
    with pytest.raises(BadInput, match=r"the matrix's 'ray', 2.61.0, conflicts with the project's") as caught:
        lock_packages(tmp_path, ray="2.61.0")
    assert "click<8" in caught.value.cause and "demo depends on" not in caught.value.cause
    assert 'ray: "2.60.0"' in caught.value.remedy
    assert lock_packages(tmp_path, ray="2.60.0").pins()["click"] == "7.0"


def test_a_matrix_entry_cannot_move_a_locked_version(locked):
    with pytest.raises(BadInput, match=r"uv.lock conflicts with what the matrix adds"):
        lock_packages(locked(["ray==2.60.0"]), pip=["click>=8"])


def test_a_version_that_ray_cannot_work_with_names_where_it_is_from_and_a_remedy(locked, monkeypatch):
    constraint = known_problems.Constraint("Ray 2.60.0", "web>=2", "it crashes")
    monkeypatch.setattr(known_problems, "constraints", lambda *_: [constraint])
    folder = locked(["ray==2.60.0", "web"])
    assert lock_packages(folder).pins()["web"] == "1.0"
    assert "uv.lock has web 1.0, but Ray 2.60.0 needs web>=2: it crashes." in lock_packages.said
    assert "Add web>=2 to the project's dependencies, and run `uv lock`" in lock_packages.said

    assert lock_packages(locked(["ray==2.60.0", "web", "web>=2"])).pins()["web"] == "2.0"
    assert "it crashes" not in lock_packages.said

    lock_packages(locked(["ray==2.60.0"]), pip=["web==1.0"])
    assert "web 1.0 is locked as you asked" in lock_packages.said
    assert "Change your requirements so that they allow web>=2." in lock_packages.said


def test_a_locked_file_that_is_gone_or_changed_is_named(locked, public, monkeypatch):
    folder = locked(["ray==2.60.0", "web"])
    public.files |= wheel("web", "1.0", code="other")
    with pytest.raises(BadInput, match=r"other files of web 1\.0 than"):
        lock_packages(folder)
    del public.files["web-1.0-py3-none-any.whl"]
    with pytest.raises(BadInput, match=r"(?s)has web 1.0, which its index no longer has.*--upgrade-package web`"):
        lock_packages(folder)


def test_a_locked_package_with_no_file_for_an_architecture_is_named(locked, public):
    public.files |= wheel("fast", "1.0", machine="x86_64")
    with pytest.raises(BadInput, match=r"has no wheel of fast 1.0 for Python .* on arm64"):
        lock_packages(locked(["ray==2.60.0", "fast"]))


def test_a_locked_sdist_that_does_not_build_names_its_remedy(locked, public):
    public.files |= sdist_that_runs("native", "1.0", "assert os.environ.get('CC') != 'false'")
    folder = locked(["ray==2.60.0", "native"])
    with pytest.raises(BadInput, match=r"(?s)no wheel for amd64 or arm64.*compile: \[native\]"):
        lock_packages(folder)
    assert lock_packages(folder, compile="native").pins([files.COMPILED]) == {"native": "1.0"}


def test_commits_folders_and_urls_are_taken_as_locked(tmp_path, locked, public):
    def package(name):
        return {"pyproject.toml": f'[project]\nname = "{name}"\nversion = "1"\n[build-system]\nrequires = []\n'}

    first = commit(upstream := put(tmp_path / "upstream", package("from-git")))
    put(tmp_path / "lib", package("lib"))
    places = {
        "from-git": {"git": upstream.as_uri(), "branch": "trunk"},
        "lib": {"path": "lib"},
        "web": {"url": f"http://{public.host}/files/web-1.0-py3-none-any.whl"},
    }
    folder = locked(["ray==2.60.0", *places], {"sources": places})
    commit(upstream)
    found = entries_of(lock_packages(folder, extras=["serve"]))
    assert (found["from-git"].origin["commit"], found["lib"].origin) == (first, {"folder": "lib"})
    assert (found["web"].version, list(found["web"].origin)) == ("1.0", ["url"])


def test_a_lock_that_is_out_of_date_names_its_command(locked):
    folder = put(
        locked(["ray==2.60.0"]), {"pyproject.toml": pyproject(["ray==2.60.0", "web"], {"resolution": "lowest"})}
    )
    with pytest.raises(BadInput, match=r"(?s)uv.lock is out of date.*Run `uv lock`"):
        lock_packages(folder)


def test_builds_get_the_images_own_versions_where_the_project_asks(locked, public):
    public.files |= sdist_that_runs("matched", "1.0", "import web") | sdist_that_runs("open", "1.0", "import web")
    settings = {
        "extra-build-dependencies": {"matched": [{"requirement": "web", "match-runtime": True}]},
        "no-build-isolation-package": ["open"],
    }
    found = entries_of(lock_packages(locked(["ray==2.60.0", "web", "matched", "open"], settings)))
    assert "web==1.0" in json.loads(found["matched"].origin["build"])["settings"]
    assert "web==1.0" in json.loads(found["open"].origin["build"])["environment"]


@pytest.mark.parametrize("setting", [{"no-binary": True}, {"pip": {"torch-backend": "cpu"}}, {"yet-to-come": 1}])
def test_a_setting_that_cannot_be_followed_is_refused(tmp_path, public, setting):
    put(tmp_path, {"pyproject.toml": pyproject(["ray==2.61.0"], {"link-mode": "copy", **setting})})
    with pytest.raises(BadInput, match=f"uv's setting '{next(iter(setting))}.* cannot be followed"):
        lock_packages(tmp_path)


@pytest.mark.parametrize("settings", [{"override-dependencies": ["ray>=2.60"]}, {"exclude-dependencies": ["ray"]}])
def test_no_setting_takes_ray_or_its_extras_out(tmp_path, public, settings):
    put(tmp_path, {"pyproject.toml": pyproject(["ray"], settings)})
    pins = lock_packages(tmp_path, ray="2.60.0", extras="serve").pins()
    assert (pins["ray"], pins["web"]) == ("2.60.0", "2.0")


def test_dependencies_that_an_empty_project_table_hides_are_not_lost(tmp_path, public):
    put(tmp_path, {"pyproject.toml": pyproject([]), "setup.py": "setup(install_requires=['ray', 'web'])"})
    with pytest.raises(BadInput, match="needs web, but the"):
        lock_packages(tmp_path, ray="2.60.0")
    assert "web" in lock_packages(tmp_path, ray="2.60.0", pip="web").pins()


def test_dropping_an_architecture_moves_no_pin(tmp_path, public):
    public.files |= wheel("lib", "1") | wheel("lib", "2", machine="x86_64") | wheel("click", "9", machine="x86_64")
    both = lock_packages(put(tmp_path, {"pyproject.toml": pyproject(["ray==2.61.0", "lib"])}))
    assert lock_packages(tmp_path, both, architectures="amd64").pins() == both.pins()
    assert lock_packages(tmp_path, architectures="amd64").pins()["lib"] == "2"


def test_a_pylock_toml_is_installed_and_must_meet_the_project(locked):
    folder = locked(["ray==2.60.0"])
    uv(folder, "export", "-o", "pylock.toml")
    (folder / "uv.lock").unlink()
    assert lock_packages(folder).pins() == {"click": "7.0", "pip": "25.0", "ray": "2.60.0"}
    with pytest.raises(BadInput, match=r"asks for Ray 2.61.0, but .*pylock.toml has 2.60.0"):
        lock_packages(folder, ray="2.61.0")
    put(folder, {"pyproject.toml": pyproject(["ray==2.60.0", "web"])})
    with pytest.raises(BadInput, match=r"(?s)pylock.toml is out of date.*nothing that meets web"):
        lock_packages(folder)


def test_a_folder_of_scripts_gets_its_requirements(tmp_path, public):
    put(tmp_path, {"requirements.txt": "\ufeffray[serve]==2.60.0\r\nweb==1.0\r\n", "main.py": ""})
    found = lock_packages(tmp_path, version="1")
    assert (found.pins()["ray"], found.pins()["web"], found.inputs["extras"]) == ("2.60.0", "1.0", ["default", "serve"])


def test_a_lock_follows_the_projects_lock(tmp_path):
    def drift(stored):
        project, image = plan(tmp_path)
        resolved = {"base_digest": None, "glibc": "2.36", "python": PYTHON, "ray": "2.61.0", "as_of": None}
        files.write(project.folder(image), files.Lock(stored, resolved))
        return locking.inspect(project, image).drift

    project, image = plan(put(tmp_path, {"pyproject.toml": pyproject(["ray==2.61.0"])}))
    new = dict(inputs_of(project, image))
    assert drift(new) is None
    put(tmp_path, {"pdm.lock": '[[package]]\nname = "click"\nversion = "8.0"\n'})
    assert drift(new).startswith("was locked with another 'project")


def test_the_inputs_follow_what_states_the_dependencies_and_nothing_else(tmp_path, monkeypatch):
    def inputs(tree):
        project, image = plan(put(tmp_path, tree))
        return inputs_of(project, image)

    def document(*keys):
        return '[project]\nname = "demo"\nversion = "1"\ndependencies = ["ray==2.61.0"]\n[tool.uv]\n' + "\n".join(keys)

    one, other = "exclude-newer = 2026-01-01", 'resolution = "lowest"'
    first = inputs({"pyproject.toml": document(one, other)})
    monkeypatch.setenv("UV_INDEX", "https://team.example/simple")
    assert inputs({"pyproject.toml": document(other, "# a comment", one), "main.py": ""}) == first
    assert inputs({"pdm.lock": '[[package]]\nname = "click"\nversion = "8.0"\n'}) != first
    (tmp_path / "pdm.lock").unlink()
    assert inputs({"pyproject.toml": document(one)}) != first


def test_architectures_step_down_together(tmp_path, public):
    public.files |= wheel("lib", "1", machine="x86_64") | wheel("lib", "1", machine="aarch64")
    public.files |= wheel("lib", "2", machine="x86_64") | wheel("lone", "1", machine="x86_64")
    put(tmp_path, {"requirements.txt": "ray==2.61.0\nlib\nlone; platform_machine == 'x86_64'"})
    lock = lock_packages(tmp_path, version="1")
    assert (entries_of(lock)["lib"].version, len(entries_of(lock)["lib"].hashes)) == ("1", 2)
    assert (entries_of(lock)["lone"].machine, "lone" in entries_of(lock, "arm64")) == ("x86_64", False)


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"version": "^2.8.0"}, "ray>=2.8.0,<3"),
        ({"version": "~2.52", "extras": ["serve"]}, "ray[serve]>=2.52,<2.53"),
        ({"version": "2.54.0", "platform": "linux"}, "ray==2.54.0; sys_platform == 'linux'"),
        ({"version": "^1 || ^2", "python": ">=3.11"}, "ray; python_version >= '3.11'"),
        ({"path": "../absent"}, "ray"),
    ],
)
def test_poetrys_dependencies_become_requirements(stated, expected):
    assert requirement_of("ray", stated) == Requirement(expected)


@pytest.mark.parametrize("way", ["named variable", "project", "matrix", "netrc", "keyring"])
def test_the_default_index_gets_its_login(tmp_path, public, monkeypatch, way):
    with Index(public_files(), LOGIN) as mirror:
        monkeypatch.delenv("UV_DEFAULT_INDEX")
        settings, top = (
            {"index": [{"name": "my-corp", "url": mirror.url, "default": True, "authenticate": "always"}]},
            {},
        )
        if way == "named variable":
            monkeypatch.setenv("UV_DEFAULT_INDEX", f"my-corp={mirror.url}")
            settings = {}
        elif way == "matrix":
            settings, top = {}, {"indexes": {"python": mirror.url}}
        put(tmp_path, {"pyproject.toml": pyproject(["ray==2.61.0"], settings)})
        with pytest.raises(NotReady, match="default Python package index wants another login"):
            RayIndex(plan(tmp_path, top)[0].mirrors.python).releases()

        if way == "netrc":
            put(tmp_path, {os.environ["NETRC"]: f'machine 127.0.0.1 login {LOGIN[0]} password "{LOGIN[1]}"'})
        elif way == "keyring":
            put(tmp_path, {"bin/keyring": f"#!/bin/sh\necho '{LOGIN[0]}'\necho '{LOGIN[1]}'\n"})
            (tmp_path / "bin/keyring").chmod(0o755)
            monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
            monkeypatch.setenv("UV_KEYRING_PROVIDER", "subprocess")
        else:
            for what, value in zip(("USERNAME", "PASSWORD"), LOGIN, strict=True):
                monkeypatch.setenv(f"UV_INDEX_{'DEFAULT' if top else 'MY_CORP'}_{what}", value)
        uv(tmp_path, "lock", env={"UV_DEFAULT_INDEX": plan(tmp_path, top)[0].mirrors.python} if top else {})
        assert [entry.origin for entry in lock_packages(tmp_path, top=top).entries()] == [{}] * 3
    for_builds = plan(tmp_path, top)[0].mirrors.variables()
    assert for_builds["UV_DEFAULT_INDEX"] == for_builds["PIP_INDEX_URL"]
    assert for_builds["PIP_INDEX_URL"] == f"http://me%40corp.example:hun%23ter%2F2@{mirror.host}/simple"


def test_a_private_index_that_refuses_stops_the_lock(tmp_path, public):
    public.files |= wheel("acme", "99.0")
    with Index(wheel("acme", "1.0"), LOGIN) as team:
        tree = {
            "pyproject.toml": pyproject(["ray==2.61.0", "acme"]),
            "uv.toml": f'index = [{{name = "team", url = "{team.url}"}}]',
        }
        with pytest.raises(NotReady, match="UV_INDEX_TEAM_USERNAME"):
            lock_packages(put(tmp_path, tree))
    assert "acme" not in public.asked


def test_the_builder_knows_an_index_by_the_name_that_an_earlier_lock_gave_it(tmp_path, public):
    url = "https://team.example/simple"
    put(
        tmp_path,
        {"pyproject.toml": pyproject(["ray==2.61.0"]), "uv.toml": f'index = [{{name = "team", url = "{url}"}}]'},
    )
    _, image = plan(tmp_path)
    secret = json.loads(indexes.secret(sources.all_wanted(tmp_path, image.ray, image.project, None), None))
    assert secret["aliases"][sources.Wanted().add_index(url)] == "team"


def test_no_login_is_in_the_arguments_of_a_program(tmp_path, public, monkeypatch):
    commands, start = [], processes.started
    monkeypatch.setattr(
        processes, "started", lambda command, **keys: commands.append(command) or start(command, **keys)
    )
    with Index(wheel("paged", "1.0"), ("me", "hunter2")) as page:
        put(tmp_path, {os.environ["NETRC"]: "machine 127.0.0.1 login me password hunter2"})
        put(tmp_path, {"requirements.txt": f"-f {page.url}/links/\npaged\nray==2.61.0\n"})
        assert lock_packages(tmp_path, version="1").pins()["paged"] == "1.0"
    assert commands and "hunter2" not in repr(commands)


@pytest.mark.parametrize("name", ["uv.lock", "poetry.lock", "pdm.lock", "pylock.toml"])
@pytest.mark.parametrize(
    "text",
    [
        "a = " + "[" * 3000 + "]" * 3000,
        "a" + ".a" * 3000 + " = 1",
        "[[package]]\nname = 3\n[[packages]]\nname = 3",
        '[[package]]\nname = "ray"\nversion = [1]\nsource = 5',
        '[[package]]\nname = "a\\nRUN id"\nversion = "1"',
    ],
    ids=["deep lists", "deep tables", "a number", "a list", "two lines"],
)
def test_a_damaged_lock_is_named(tmp_path, name, text):
    put(tmp_path, {"pyproject.toml": pyproject(["ray==2.61.0"]), name: text})
    with pytest.raises(BadInput, match=f"{name} is (nested|not a lock)"):
        plan(tmp_path)


@pytest.mark.parametrize("asked", ["", "setuptools"])
def test_a_ray_that_imports_pkg_resources_gets_a_setuptools_that_has_it(tmp_path, public, asked):
    public.files |= ray("2.9.3") | ray("2.10.0") | wheel("setuptools", "69.5.1") | wheel("setuptools", "82.0.0")

    def setuptools(lines):
        return lock_packages(put(tmp_path, {"requirements.txt": lines}), version="1").pins().get("setuptools")

    assert setuptools(f"ray==2.9.3\n{asked}") == "69.5.1"
    assert setuptools(f"ray==2.10.0\n{asked}") == ("82.0.0" if asked else None)
    with pytest.raises(BadInput, match="needs setuptools<70"):
        setuptools("ray==2.9.3\nsetuptools>=70")


@pytest.mark.parametrize("plugin", ["versioneer[toml]", "versioningit>=2", "setuptools_git_versioning"])
def test_a_version_that_only_git_knows_is_refused(tmp_path, public, plugin):
    stated = f'[build-system]\nrequires = ["{plugin}"]\n[project]\nname = "demo"\ndependencies = ["ray==2.61.0"]\n'
    with pytest.raises(BadInput, match="asks git for the version"):
        lock_packages(put(tmp_path, {"pyproject.toml": stated + 'dynamic = ["version"]'}), version="1")
    assert lock_packages(put(tmp_path, {"pyproject.toml": stated + 'version = "1"'})).pins()["ray"] == "2.61.0"
