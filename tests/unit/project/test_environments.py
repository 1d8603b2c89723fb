"""Conda's and pixi's files: which one an app takes, what is read from it, and when its lock is out of date."""

import hashlib
import json

import pytest

from buildkit.errors import BadInput
from buildkit.lock.status import inputs_of
from buildkit.project import readers
from buildkit.util.arch import marker_environment
from tests.support.packages import Index, put, wheel
from tests.support.projects import PYTHON, entries_of, lock_packages, plan, public_files, pyproject

CHANNEL = "https://channel.example/conda-forge"
YML = f"channels: [conda-forge]\ndependencies:\n- python={PYTHON}\n- gdal>=3.8\n"
YML += "- pip:\n  - ray[serve]==2.61.0\n  - click\n"
PIXI = f"""
[workspace]
name = "geo"
version = "0.3.0"
channels = ["conda-forge"]
platforms = ["linux-64", "osx-arm64"]
[dependencies]
python = "{PYTHON}.*"
ray-serve = ">=2.60,<2.62"
"""
RECORDS = {f"python-{PYTHON}.4": [], "ray-serve-2.60.0": ["ray-core ==2.60.0"], "ray-core-2.60.0": ["python"]}

WITH_EXTRA = {"requires_dist": ["idna ; extra == 'a'"]}
FROM_GIT = '[pypi-dependencies]\ntool = {git = "https://git.example/tool.git", tag = "v1"}'
TOOL = {"pypi": f"git+https://git.example/tool.git?tag=v1#{'c' * 40}", "name": "tool", "version": "1.0"}


@pytest.fixture
def public(monkeypatch):
    with Index(public_files() | wheel("six", "1.0") | wheel("six", "2.0")) as index:
        monkeypatch.setenv("RAY_BUILDKIT_PYTHON_INDEX", index.url)
        yield index


def image_of(folder, tree, **entry):
    return plan(put(folder, tree), **{"version": "1", "python": None, **entry})[1]


def reader_of(folder, tree, **entry):
    return readers.of(image_of(folder, tree, **entry).project)


def pixi_lock(records, *pypi):
    packages = [
        {"conda": f"{CHANNEL}/linux-64/{name}-0.conda", "sha256": "ab" * 32, "depends": needs}
        for name, needs in records.items()
    ]
    listed = [dict([next(iter(each.items()))]) for each in (*packages, *pypi)]
    default = {"channels": [{"url": CHANNEL}], "packages": {"linux-64": listed}}
    return json.dumps({"version": 6, "environments": {"default": default}, "packages": [*packages, *pypi]})


def six(version="1.0"):
    ((name, data),) = wheel("six", version).items()
    sha256 = hashlib.sha256(data).hexdigest()
    return {"pypi": f"https://files.example/{name}", "name": "six", "version": version, "sha256": sha256}


def conda_lock(*packages):
    head = "version: 1\nmetadata:\n  content_hash: {linux-64: x}\n  channels: [{url: conda-forge, used_env_vars: []}]\n"
    text = f"{head}  platforms: [linux-64]\n  sources: [environment.yml]\npackage:\n"
    for name, version, manager, category in packages:
        file = f"{name}-{version}-0.conda" if manager == "conda" else f"{name}-{version}-py3-none-any.whl"
        text += f"- name: {name}\n  version: '{version}'\n  manager: {manager}\n"
        text += "  platform: linux-64\n  dependencies: {}\n"
        text += f"  url: {CHANNEL}/linux-64/{file}\n  hash: {{sha256: {'ab' * 32}}}\n"
        text += f"  category: {category}\n  optional: false\n"
    return text


@pytest.mark.parametrize("name", ["environment.yml", "environment.yaml", "env_train.yml"])
def test_a_single_environment_file_is_found_under_any_name(tmp_path, name):
    others = {"Chart.yaml": "dependencies:\n- name: redis\n", "env_docs.yml": "dependencies: [python, sphinx]"}
    image = image_of(tmp_path, {name: "\ufeff" + YML.replace("\n", "\r\n"), **others})
    assert (image.ray_version, image.python, image.extras) == ("2.61.0", PYTHON, ("default", "serve"))
    conda = readers.of(image.project).conda
    assert (conda.specs["arm64"], conda.channels, conda.locked) == (
        [f"python={PYTHON}", "gdal>=3.8"],
        ["conda-forge"],
        None,
    )


def test_of_several_environments_one_must_be_named(tmp_path):
    tree = {"a.yml": YML, "b.yml": YML, "envs/c.yml": YML.replace("gdal", "proj")}
    with pytest.raises(BadInput, match="several conda environments") as error:
        image_of(tmp_path, tree)
    assert "a.yml, b.yml, envs/c.yml, none" in error.value.remedy
    assert "proj>=3.8" in reader_of(tmp_path, {}, environment="envs/c.yml").conda.specs["amd64"]
    assert reader_of(tmp_path, {}, environment="none", ray="2.61.0").conda is None
    with pytest.raises(BadInput, match="no environment 'prod'"):
        image_of(tmp_path, {}, environment="prod")


@pytest.mark.parametrize(
    ("name", "text"),
    [("envs/prod.yml", "dependencies: [python, gdal]"), ("deploy/gpu/conda.yaml", YML), ("ops/environment.yml", YML)],
)
def test_a_single_environment_is_found_in_a_folder_below(tmp_path, name, text):
    others = [
        "envs/dev.yml",
        "docs/environment.yml",
        "binder/environment.yml",
        "job/environment.yml",
        "saved/conda.yaml",
    ]
    tree = dict.fromkeys(others, YML) | {"job/src/a.py": "", "saved/MLmodel": "", "pyproject.toml": pyproject(["ray"])}
    tree["chart/templates/environment.yaml"] = "{{- if .Values.a }}: ["
    assert reader_of(tmp_path, tree, ray="2.61.0").conda is None
    assert reader_of(tmp_path, {name: text}, ray="2.61.0").conda.path == tmp_path / name
    with pytest.raises(BadInput, match="also conda packages") as error:
        image_of(tmp_path, {"pdm.lock": ""})
    assert f"{name}, none" in error.value.remedy


def test_conda_packages_beside_another_lock_need_a_decision(tmp_path):
    tree = {"pyproject.toml": pyproject(["ray==2.61.0"]), "pdm.lock": ""}
    assert reader_of(tmp_path, {**tree, "environment.yml": "dependencies: [python, pdm]"}).conda is None
    with pytest.raises(BadInput, match=r"pdm\.lock, and also conda packages"):
        image_of(tmp_path, {"environment.yml": YML})
    reader = reader_of(tmp_path, {}, environment="environment.yml")
    assert reader.conda and reader.lock_file.name == "pdm.lock"


def test_selectors_choose_by_architecture(tmp_path):
    text = YML + "  - fast  # [linux64]\n- mkl  # [x86_64]\n- pywin32 # [win]\n"
    text += "- sel(osx): tk\n- sel(linux): zlib\n- a # [why]\n"
    reader = reader_of(tmp_path, {"environment.yml": text + "variables: {MODE: 1}\n"})
    assert {arch: own[2:] for arch, own in reader.conda.specs.items()} == {
        "amd64": ["mkl", "zlib", "a"],
        "arm64": ["zlib", "a"],
    }
    assert 'fast; platform_machine == "x86_64"' in map(str, reader.requirements)
    assert reader.conda.variables["amd64"] == {"MODE": "1"}


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ("chanels: [a]\n", "environment.yml:8: the key 'chanels'"),
        ("variables: [A]\n", "'variables' or 'channels' cannot be read"),
        ("- npm: [a]\n", "environment.yml:8: this is neither"),
        ("- https://x.example/linux-64/a-1-0.conda\n", "a URL or path cannot be locked"),
        ("- ray-core=2.9|2.10\n", "pip cannot read the bounds"),
        ("  - --no-index\n", "environment.yml:8: the option --no-index"),
        ("  - -i https://private.example/simple\n", "the option --index-url"),
    ],
)
def test_what_an_environment_file_has_and_we_do_not_follow_is_refused(tmp_path, more, said):
    with pytest.raises(BadInput, match=said):
        image_of(tmp_path, {"environment.yml": YML + more})


def test_the_pip_part_is_resolved_with_the_project_and_an_edit_outdates_the_lock(tmp_path, public):
    tree = {
        "environment.yml": YML + "  - -r file:more.txt\n",
        "more.txt": "six<2",
        "pyproject.toml": pyproject(["web<2"]),
    }
    lock = lock_packages(put(tmp_path, tree))
    assert {name: entries_of(lock)[name].version for name in ("six", "web")} == {"six": "1.0", "web": "1.0"}
    assert inputs_of(*plan(put(tmp_path, {"more.txt": "six"})))["pip"] != lock.inputs["pip"]


def test_a_pixi_environment_joins_its_features_and_targets(tmp_path):
    more = """
        [environments]
        prod = ["gpu"]
        bare = {features = ["gpu"], no-default-feature = true}
        [activation.env]
        A = "default"
        B = "$CONDA_PREFIX/b"
        [feature.gpu]
        channels = [{channel = "extra"}]
        system-requirements = {cuda = "12", libc = {family = "glibc", version = "2.34"}}
        activation.env.A = "gpu"
        dependencies.pytorch = {version = "2.*", build = "cuda*"}
        target.linux-64.dependencies.pytorch = "2.5.*"
        target.win-64.dependencies.pywin32 = "*"
        pypi-dependencies.six = {version = ">=1", extras = ["a"]}
        pypi-dependencies.tool = {git = "https://git.example/tool", tag = "v1", subdirectory = "py"}
    """
    tree = {"pixi.toml": PIXI.replace("osx-arm64", "linux-aarch64") + more}
    reader = reader_of(tmp_path, tree, environment="prod", ray="2.61.0")
    conda = reader.conda
    assert (reader.name, reader.version, conda.channels) == ("geo", "0.3.0", ["extra", "conda-forge"])
    assert [own[0] for own in conda.specs.values()] == ["pytorch 2.5.*", "pytorch 2.* cuda*"]
    assert (conda.system, conda.variables["arm64"]) == (
        {"__cuda": "12", "__glibc": "2.34"},
        {"A": "gpu", "B": "$CONDA_PREFIX/b"},
    )
    assert sorted(map(str, reader.requirements)) == ["ray[serve]<2.62,>=2.60", "six[a]>=1"]
    assert reader.environment.wanted.located[0].url == "git+https://git.example/tool@v1#subdirectory=py"
    assert len(reader_of(tmp_path, {}, environment="bare", ray="2.61.0").conda.specs["amd64"]) == 1
    assert len(reader_of(tmp_path, {}, ray="2.61.0").conda.specs["amd64"]) == 2


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ('[activation]\nscripts = ["setup.sh"]', "activation script setup.sh"),
        ('[constraints]\nzlib = "<2"', "only pixi can follow 'constraints'"),
        ('own = {path = "../own"}', "only pixi can follow 'path' of own"),
        ('[pypi-options]\nfind-links = [{path = "wheels"}]', "only pixi can follow 'find-links'"),
    ],
)
def test_what_a_pixi_manifest_has_and_we_do_not_follow_is_refused(tmp_path, more, said):
    reader = reader_of(tmp_path, {"pixi.toml": PIXI + more}, ray="2.61.0")
    with pytest.raises(BadInput, match=said):
        _ = reader.conda


def test_a_pixi_lock_gives_ray_python_and_each_package_as_it_is(tmp_path, public):
    tree = {"pixi.toml": PIXI + '[pypi-dependencies]\nsix = "*"', "pixi.lock": pixi_lock(RECORDS, six())}
    image = image_of(tmp_path, tree, architectures=["amd64"])
    assert (image.ray_version, image.python, image.extras) == ("2.60.0", PYTHON, ("default", "serve"))
    reader = readers.of(image.project)
    record = next(each for each in reader.conda.locked["amd64"] if each.file_name.startswith("python"))
    assert (record.channel, record.subdir, record.sha256) == (CHANNEL, "linux-64", "ab" * 32)
    assert reader.expected(marker_environment("amd64", PYTHON)) == {"six": {"1.0"}, "ray": {"2.60.0"}}
    entry = entries_of(lock_packages(tmp_path, version="1", architectures=["amd64"]))["six"]
    assert (entry.version, entry.origin) == ("1.0", {})


@pytest.mark.parametrize(
    ("more", "lock", "said"),
    [
        ("", "version: 6\nenvironments: {}\npackages: []", "no packages for linux-64"),
        ('gdal = "*"', pixi_lock(RECORDS), "nothing that meets 'gdal"),
        ('ray-core = ">2.60.0"', pixi_lock(RECORDS), "nothing that meets 'ray-core >2.60.0'"),
        ('[pypi-dependencies]\nsix = ">1"', pixi_lock(RECORDS, six()), "nothing that meets 'six>1'"),
        ("", pixi_lock(RECORDS | {"gdal-3.9": []}), "nothing asks for its gdal"),
        ('[pypi-dependencies]\nsix = {extras = ["a"]}', pixi_lock(RECORDS, six() | WITH_EXTRA), "meets 'idna'"),
        (FROM_GIT.replace("v1", "v2"), pixi_lock(RECORDS, TOOL), "not have tool from where"),
        (FROM_GIT.replace("git.example", "fork.example"), pixi_lock(RECORDS, TOOL), "not have tool from where"),
        ("", pixi_lock(RECORDS, six()), "nothing asks for its six"),
        ("", "<<<<<<< HEAD", "not a lock as its tool writes one"),
    ],
)
def test_a_pixi_lock_that_is_stale_or_a_stub_names_pixi(tmp_path, more, lock, said):
    with pytest.raises(BadInput, match=said) as error:
        _ = reader_of(tmp_path, {"pixi.toml": PIXI + more, "pixi.lock": lock}, ray="2.60.0").conda
    assert "`pixi lock`" in error.value.remedy


def test_a_pixi_lock_gives_the_commit_of_a_tag(tmp_path):
    reader = reader_of(tmp_path, {"pixi.toml": PIXI + FROM_GIT, "pixi.lock": pixi_lock(RECORDS, TOOL)})
    assert reader.conda and reader.entries[0].location.url == f"git+https://git.example/tool.git@{'c' * 40}"


def test_a_file_that_only_has_the_name_of_an_environment_is_none(tmp_path):
    assert reader_of(tmp_path, {"environment.yml": "debug: true"}, ray="2.61.0").conda is None


def test_a_conda_lock_stands_for_its_source_and_leaves_other_categories_out(tmp_path):
    packages = [
        ("python", f"{PYTHON}.4", "conda", "main"),
        ("gdal", "3.9", "conda", "main"),
        ("pytest", "8.0", "conda", "dev"),
    ]
    packages += [("ray", "2.61.0", "pip", "main"), ("click", "8.0", "pip", "main"), ("black", "24.0", "pip", "dev")]
    tree = {"environment.yml": YML, "conda-lock.yml": conda_lock(*packages)}
    for named in (None, "environment.yml", "conda-lock.yml"):
        reader = reader_of(tmp_path, tree, environment=named)
        assert sorted(each.file_name for each in reader.conda.locked["amd64"]) == [
            "gdal-3.9-0.conda",
            f"python-{PYTHON}.4-0.conda",
        ]
        assert reader.expected(marker_environment("amd64", PYTHON)).keys() == {"ray", "click"}
    with pytest.raises(BadInput, match=r"nothing that meets 'gdal >=4'") as error:
        _ = reader_of(tmp_path, {"environment.yml": YML.replace(">=3.8", ">=4")}).conda
    assert "conda-lock lock -f environment.yml" in error.value.remedy


def test_lock_refuses_while_todo_has_an_entry(tmp_path):
    put(tmp_path, {"requirements.txt": "ray==2.61.0"})
    with pytest.raises(BadInput, match="Dockerfile:3: RUN make"):
        inputs_of(*plan(tmp_path, version="1", todo=["Dockerfile:3: RUN make"]))
    assert inputs_of(*plan(tmp_path, version="1", todo=[]))


def test_a_selector_joins_a_marker_however_that_is_spaced(tmp_path):
    reader = reader_of(tmp_path, {"environment.yml": YML + "  - six;sys_platform=='linux'  # [aarch64]\n"})
    (six,) = (each for each in reader.requirements if each.name == "six")
    assert [six.marker.evaluate(marker_environment(arch, PYTHON)) for arch in ("amd64", "arm64")] == [False, True]


def test_a_version_with_no_operator_names_no_other_package(tmp_path):
    with pytest.raises(BadInput, match="'six 2' is not a requirement"):
        image_of(tmp_path, {"pixi.toml": PIXI + '[pypi-dependencies]\nsix = "2"'})


def test_an_environment_yml_is_seen_however_its_keys_are_written(tmp_path):
    assert image_of(tmp_path, {"environment.yml": '{"dependencies": ["gdal"]}'}, ray="2.61.0").conda_environment
    assert not image_of(tmp_path, {"environment.yml": "chat:\n  channels: [ops]"}, ray="2.61.0").conda_environment
    with pytest.raises(BadInput, match="Give it a list under 'dependencies'"):
        image_of(tmp_path, {"environment.yml": YML.replace("dependencies", "dependancies")}, ray="2.61.0")
