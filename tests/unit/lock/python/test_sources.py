"""Where packages come from. The public index has a higher version of every private name, and none may be locked."""

import hashlib
import json
import os
import sys
import tomllib

import pytest
import tomli_w
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from buildkit.errors import BadInput, NotReady
from buildkit.lock.python import indexes, sources
from buildkit.project import readers
from buildkit.project.pyproject import PythonProject
from buildkit.project.readers.tools import Tools
from buildkit.util import redact
from tests.support.packages import Index, put, wheel
from tests.support.projects import entries_of, lock_packages, plan, public_files, pyproject, uv
from tests.support.tools import cli

SCRIPTS = {"requirements.txt": "ray==2.61.0\nacme\n"}
PRIVATE = wheel("acme", "1.0", "acme-core") | wheel("acme-core", "1.0")
LOGIN = ("me", "open-sesame")


@pytest.fixture
def team(public):
    public.files |= wheel("acme", "99.0") | wheel("acme-core", "99.0")
    with Index(dict(PRIVATE)) as index:
        yield index


@pytest.fixture
def app(tmp_path):
    return put(tmp_path / "app", SCRIPTS)


def locked(folder, old=None, **entry):
    return lock_packages(folder, old, version="1", **entry)


def assert_private(lock):
    assert (lock.pins()["acme"], lock.pins()["acme-core"]) == ("1.0", "1.0")


def secret_of(folder, **entry):
    project, image = plan(folder, version="1", **entry)
    mirror = project.mirrors.python
    return json.loads(indexes.secret(sources.all_wanted(folder, image.ray, image.project, mirror), mirror))


def sha256(files):
    (content,) = files.values()
    return hashlib.sha256(content).hexdigest()


@pytest.mark.parametrize("place", ["variable", "named", "user", "legacy", "system", "active", "own", "section"])
def test_pips_extra_index_is_followed_wherever_it_is_set(tmp_path, app, public, team, monkeypatch, place):
    team.login = LOGIN
    url = team.url.replace("://", f"://{':'.join(LOGIN)}@")
    monkeypatch.delenv("PIP_CONFIG_FILE")
    variable, value, path = {
        "variable": ("PIP_EXTRA_INDEX_URL", url, "unread.conf"),
        "named": ("PIP_CONFIG_FILE", tmp_path / "my.ini", "my.ini"),
        "user": ("XDG_CONFIG_HOME", tmp_path, "pip/pip.conf"),
        "legacy": ("HOME", tmp_path, ".pip/pip.conf"),
        "system": ("XDG_CONFIG_DIRS", tmp_path, "pip/pip.conf"),
        "active": ("VIRTUAL_ENV", tmp_path / "env", "env/pip.conf"),
        "own": ("VIRTUAL_ENV", "", "app/.venv/pip.conf"),
        "section": ("XDG_CONFIG_HOME", tmp_path, "pip/pip.conf"),
    }[place]
    overridden = "extra-index-url = http://127.0.0.1:9\n[install]\n" if place == "section" else ""
    put(tmp_path, {path: f"[global]\nquiet = 1\n{overridden}extra_index_url =\n    {url}\n"})
    monkeypatch.setenv(variable, str(value))

    lock = locked(app)
    assert_private(lock)
    assert "acme" not in public.asked
    assert "where acme, acme-core can be had" in lock_packages.said
    by_name = {index["name"]: index["url"] for index in secret_of(app)["indexes"]}
    assert by_name[entries_of(lock)["acme"].origin["index"]] == url
    assert LOGIN[1] in redact.passwords() and team.host not in repr(lock)


@pytest.mark.parametrize("variable", ["PIP_EXTRA_INDEX_URL", "PIP_INDEX_URL", "UV_INDEX"])
@pytest.mark.parametrize("kind", ["pyproject", "matrix"])
def test_a_machines_index_serves_a_plain_project_and_the_matrix(tmp_path, team, monkeypatch, kind, variable):
    monkeypatch.setenv(variable, team.url)
    own, entry = (["acme"], {}) if kind == "pyproject" else ([], {"pip": "acme"})
    assert_private(locked(put(tmp_path, {"pyproject.toml": pyproject(["ray==2.61.0", *own])}), **entry))


@pytest.mark.parametrize("variable", ["PIP_EXTRA_INDEX_URL", "UV_INDEX"])
def test_a_machines_index_serves_an_image_with_no_project(tmp_path, team, monkeypatch, variable):
    monkeypatch.setenv(variable, team.url)
    project, image = plan(put(tmp_path, SCRIPTS), version="1")
    found = sources.all_wanted(tmp_path, image.ray, None, project.mirrors.python)
    assert indexes.router(found, project.mirrors.python).route("acme").url == team.url


def test_pips_settings_do_not_count_for_a_project_of_uv(tmp_path, public, monkeypatch):
    uv(put(tmp_path, {"pyproject.toml": pyproject(["ray==2.61.0"])}), "lock")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    assert locked(tmp_path).pins()["click"] == "8.0"


def test_pips_main_index_is_the_mirror_unless_the_public_one_stands_beside_it(tmp_path, app, public, monkeypatch):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    put(tmp_path, {"pip.conf": f"[global]\nindex-url = {public.url}\n"})
    public.files |= PRIVATE
    assert [entry.origin for entry in locked(app).entries()] == [{}] * 5

    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", PYPI_SIMPLE_ENDPOINT)
    assert [index["url"] for index in secret_of(app)["indexes"]] == [public.url, PYPI_SIMPLE_ENDPOINT]


def test_a_mirror_among_the_extra_indexes_does_not_serve_a_private_name(app, public, team, monkeypatch):
    with Index(public.files) as mirror:
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{mirror.url} {team.url}")
        with pytest.raises(BadInput, match=r"(?s)has other files of acme.*packages: \[acme\]"):
            locked(app, pip="web")
        assert_private(locked(app, pip="web", extra_indexes={"team": {"url": team.url, "packages": "acme*"}}))


def test_the_public_index_is_never_asked_before_a_mirror(app, public):
    put(app, {"requirements.txt": f"--extra-index-url {PYPI_SIMPLE_ENDPOINT}\nray==2.61.0"})
    assert [index["url"] for index in secret_of(app)["indexes"]] == [public.url]


@pytest.mark.parametrize("variable", ["PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "UV_INDEX"])
def test_a_machine_that_lacks_the_setting_does_not_lock_the_public_package(app, team, monkeypatch, variable):
    monkeypatch.setenv(variable, f"{team.url}/links/" if variable == "PIP_FIND_LINKS" else team.url)
    old = locked(app)
    assert locked(app, old).lists == old.lists
    monkeypatch.delenv(variable)
    with pytest.raises(BadInput, match=r"(?s)acme was locked from an index or a folder.*lock --upgrade app-demo"):
        locked(app, old)
    assert "acme" not in locked(put(app, {"requirements.txt": "ray==2.61.0"}), old).pins()


@pytest.mark.parametrize("planted", [{}, wheel("acme", "1.0", code="planted")])
def test_a_machine_that_lacks_the_mirror_does_not_lock_the_public_package(app, public, team, monkeypatch, planted):
    team.files |= public_files() | wheel("acme", "2.0")
    monkeypatch.setenv("RAY_BUILDKIT_PYTHON_INDEX", team.url)
    old = locked(app, pip="acme<2")
    assert locked(app, old, pip="acme>1").pins()["acme"] == "2.0"
    monkeypatch.delenv("RAY_BUILDKIT_PYTHON_INDEX")
    public.files |= planted
    with pytest.raises(BadInput, match=r"default index has none of the locked files of acme 1\.0"):
        locked(app, old)


@pytest.mark.parametrize("place", ["page", "folder"])
@pytest.mark.parametrize("way", ["PIP_FIND_LINKS", "UV_FIND_LINKS", "file"])
def test_a_name_under_find_links_comes_from_there_alone(tmp_path, app, team, monkeypatch, way, place):
    link = f"{team.url}/links/" if place == "page" else str(put(tmp_path / "wheels", PRIVATE))
    if way == "file":
        put(app, {"requirements.txt": f"-f {link}\n{SCRIPTS['requirements.txt']}"})
    else:
        monkeypatch.setenv(way, link)
    lock = locked(app)
    assert_private(lock)
    origin = entries_of(lock)["acme"].origin
    assert "links" in origin if place == "page" else origin["file"] == "../wheels/acme-1.0-py3-none-any.whl"
    with pytest.raises(BadInput, match=r"(?s)acme is taken from .* alone.*extra_indexes"):
        locked(app, pip="acme>1")


def test_a_tie_to_an_index_wins_over_find_links(app, public, team):
    put(app, {"requirements.txt": f"-f {team.url}/links/\nray==2.61.0\nacme>1"})
    assert locked(app, extra_indexes={"open": {"url": public.url, "packages": "acme"}}).pins()["acme"] == "99.0"


def test_a_machines_folder_of_downloads_leaves_no_trace_in_the_lock(tmp_path, app, public, monkeypatch):
    put(app, {"requirements.txt": "ray==2.61.0\nweb"})
    bare = locked(app)
    monkeypatch.setenv("PIP_FIND_LINKS", str(put(tmp_path / "wheels", public_files() | {"notes.txt": ""})))
    assert locked(app) == bare


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        ("PIP_NO_INDEX", "true", "'no-index' cannot be followed"),
        ("PIP_NO_BINARY", "acme", "'no-binary' cannot be followed"),
        ("PIP_FIND_LINKS", "absent", "absent, which does not exist"),
        ("PIP_CONFIG_FILE", "absent", "absent, which does not exist"),
        ("PIP_CONFIG_FILE", "requirements.txt", "pip cannot read its settings"),
        ("PIP_EXTRA_INDEX_URL", "file:///simple", "no http or https URL"),
        ("UV_CONFIG_FILE", "no-index.toml", "'no-index' in .* cannot be followed"),
    ],
)
def test_a_setting_that_cannot_be_followed_stops_the_lock(app, team, monkeypatch, variable, value, said):
    monkeypatch.chdir(put(app, {"no-index.toml": "no-index = true"}))
    monkeypatch.setenv(variable, value)
    with pytest.raises(BadInput, match=said):
        locked(app)


def test_an_index_of_pips_that_does_not_answer_stops_the_lock(app, public, team, monkeypatch):
    team.login = LOGIN
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", team.url)
    with pytest.raises(NotReady, match="wants another login"):
        locked(app)
    assert "acme" not in public.asked


def test_pips_constraints_are_followed(app, public, monkeypatch):
    monkeypatch.setenv("PIP_CONSTRAINT", str(app / "limits.txt"))
    assert locked(put(app, {"requirements.txt": "ray==2.61.0\nweb", "limits.txt": "web<2"})).pins()["web"] == "1.0"


def test_a_project_with_pdms_stored_sources_needs_its_lock(tmp_path, public, team):
    stored = {"pypi": {"team": {"url": team.url, "username": LOGIN[0], "password": LOGIN[1]}}}
    team.login = LOGIN
    put(tmp_path, {"pyproject.toml": pyproject(["ray==2.61.0", "acme"]), "pdm.toml": tomli_w.dumps(stored)})
    with pytest.raises(BadInput, match="only PDM can follow its sources"):
        locked(tmp_path)


@pytest.mark.parametrize("line", ["web==1.0", "-c limits.txt\nweb", "web @ {url}", "{url}", "./{name}"])
def test_a_requirements_hashes_are_enforced(app, public, line):
    (name,) = web = wheel("web", "1.0")
    line = line.format(url=f"http://{public.host}/files/{name}", name=name)

    def lock_with(digest):
        hashes = f" \\\n  --hash=sha256:{'1' * 64} \\\n  --hash sha256:{digest}\n"
        listed = "--require-hashes\nray==2.61.0\n" + line + ("" if "limits" in line else hashes)
        return locked(put(app, {**web, "requirements.txt": listed, "limits.txt": f"web==1.0{hashes}"}))

    right = lock_with(sha256(web))
    assert list(entries_of(right)["web"].hashes) == [sha256(web)]
    with pytest.raises(BadInput, match=r"txt:\d: no file of web 1.0 for amd64 has a hash that is listed"):
        lock_with("0" * 64)


def test_hashes_narrow_the_files_hold_for_each_architecture_and_are_an_input(app, public):
    x86, arm = (wheel("fast", "1.0", machine=machine) for machine in ("x86_64", "aarch64"))
    public.files |= x86 | arm | wheel("fast", "1.0")
    elsewhere = f"click==7.0; sys_platform == 'win32' --hash=sha256:{'0' * 64}"
    put(app, {"requirements.txt": f"ray==2.61.0\n{elsewhere}\nfast==1.0 --hash=sha256:{sha256(x86)}"})
    before = locked(app, architectures="amd64")
    assert list(entries_of(before)["fast"].hashes) == [sha256(x86)]
    with pytest.raises(BadInput, match=r"no file of fast 1\.0 for arm64"):
        locked(app)
    put(app, {"requirements.txt": f"{(app / 'requirements.txt').read_text()} --hash=sha256:{sha256(arm)}"})
    assert locked(app, architectures="amd64").inputs != before.inputs

    with pytest.raises(BadInput, match="only a requirement's sha256 hashes"):
        locked(put(app, {"requirements.txt": "ray==2.61.0 --hash=sha512:00"}))


@pytest.mark.parametrize("is_index_known", [False, True])
def test_a_pylock_with_no_index_keeps_its_private_files(tmp_path, public, team, monkeypatch, is_index_known):
    put(tmp_path, {"pyproject.toml": pyproject(["ray==2.61.0", "acme"])})
    uv(tmp_path, "pip", "compile", "pyproject.toml", "--universal", "-o", "pylock.toml", f"--index={team.url}")
    assert not any("index" in each for each in tomllib.loads((tmp_path / "pylock.toml").read_text())["packages"])
    public.files |= wheel("acme", "1.0", code="planted")
    if is_index_known:
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", team.url)

    found = entries_of(locked(tmp_path))
    assert list(found["acme"].hashes) == [sha256(wheel("acme", "1.0", "acme-core"))]
    assert (found["click"].origin, list(found["acme"].origin)) == ({}, ["index" if is_index_known else "url"])
    if not is_index_known:
        assert secret_of(tmp_path)["urls"][found["acme"].origin["url"]].startswith(f"http://{team.host}/files/acme-1")


def sources_of(folder):
    return {each["name"]: (each["version"], each["source"]) for each in PythonProject(folder).locked}


@pytest.mark.parametrize("mirror", ["the lock's", "another", "none"])
@pytest.mark.parametrize("is_stated", [False, True])
def test_moving_a_uv_lock_follows_the_mirror_and_keeps_every_source(tmp_path, public, monkeypatch, mirror, is_stated):
    settings = {"index": [{"name": "corp", "url": public.url, "default": True}]} if is_stated else {}
    uv(put(tmp_path, {"pyproject.toml": pyproject(["ray==2.61.0", "web"], settings)}), "lock")
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    before = sources_of(tmp_path)
    with Index(public_files() | wheel("web", "3.0")) as other:
        public.files |= wheel("web", "3.0") | wheel("web", "4.0")
        variables = {"UV_DEFAULT_INDEX": {"the lock's": public.url, "another": other.url, "none": ""}[mirror]}
        readers.of(PythonProject(tmp_path)).upgrade(["web", "ray==2.61.0"], Tools(sys.executable, variables))
    assert sources_of(tmp_path) == before | {"web": ("3.0" if mirror == "another" else "4.0", before["web"][1])}
    assert other.host not in (tmp_path / "uv.lock").read_text()


def test_a_uv_lock_stays_as_it_is_if_a_source_would_change(tmp_path, team, monkeypatch):
    uv(put(tmp_path, {"pyproject.toml": pyproject(["ray==2.61.0", "acme"])}), "lock")
    before = (tmp_path / "uv.lock").read_bytes()
    monkeypatch.setenv("UV_INDEX", team.url)
    with pytest.raises(BadInput, match="uv would take acme from another index"):
        readers.of(PythonProject(tmp_path)).upgrade(["acme"], Tools(sys.executable))
    assert (tmp_path / "uv.lock").read_bytes() == before


@pytest.mark.parametrize(
    "text",
    [
        "dependencies:\n- pip:\n  - --extra-index-url {url}\n  - ray==2.61.0\n  - acme\n",
        "dependencies:\n- pip:\n  - -i {url} --extra-index-url={public}\n  - ray==2.61.0\n  - acme\n",
        '[pypi-options]\nextra-index-urls = ["{url}"]\n[pypi-dependencies]\nray = "==2.61.0"\nacme = "*"\n',
    ],
)
def test_an_environments_index_is_asked_and_its_login_stays_out_of_the_matrix(tmp_path, team, monkeypatch, text):
    text = text.format(url=team.url.replace("://", f"://{':'.join(LOGIN)}@"), public=PYPI_SIMPLE_ENDPOINT)
    monkeypatch.chdir(put(tmp_path, {"pixi.toml" if text[0] == "[" else "environment.yml": text}))
    cli("init", "--ci", "none")
    assert LOGIN[1] not in (tmp_path / "matrix.yaml").read_text()
    assert entries_of(lock_packages(tmp_path, version="1"))["acme"].origin.keys() == {"index"}


@pytest.mark.parametrize("option", ["--find-links wheels", "--no-index", "-i ${INDEX}"])
def test_init_refuses_an_option_that_cannot_be_locked(tmp_path, public, monkeypatch, option):
    monkeypatch.chdir(put(tmp_path, {"environment.yml": f"dependencies:\n- pip:\n  - {option}\n  - ray\n"}))
    assert "environment.yml:3: " in cli("init", "--ci", "none", status=2).stderr
    assert not (tmp_path / "matrix.yaml").exists()


def test_every_password_that_is_read_is_noted(tmp_path, public, monkeypatch):
    def url(place):
        return f"https://me:in-{place}@{place}.example/simple"

    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("UV_INDEX_TEAM_PASSWORD", "in-variable")
    tree = {
        "pyproject.toml": pyproject(["ray==2.61.0"], {"index": [{"name": "team", "url": url("pyproject")}]}),
        "uv.toml": f'extra-index-url = ["{url("uv")}"]',
        "one.txt": "-r other.txt\nweb\n--extra-index-url https://netrc.example/simple",
        "other.txt": f"--extra-index-url {url('include')}",
        "pip.conf": f"[download]\nindex-url = {url('pip')}",
        os.environ["NETRC"]: "machine netrc.example login me password in-netrc",
    }
    project, image = plan(put(tmp_path, tree), requirements="one.txt")
    sources.all_wanted(tmp_path, image.ray, image.project, project.mirrors.python)
    assert {f"in-{each}" for each in ("pyproject", "uv", "include", "pip", "variable", "netrc")} <= redact.passwords()


def test_a_requirements_file_that_is_the_only_word_on_dependencies_is_not_passed_over(app, public):
    put(app, {"pyproject.toml": pyproject([]), "requirements.txt": "web"})
    with pytest.raises(BadInput, match=r"requirements\.txt is not read"):
        locked(app, ray="2.61.0")
    assert "web" in locked(app, ray="2.61.0", requirements="requirements.txt").pins()
