"""What `init` sees in a folder, what it writes, and what it says."""

import pytest

from buildkit.state.project import Project
from tests.support.packages import Index, put
from tests.support.projects import ray
from tests.support.tools import cli, cli_json


@pytest.fixture(scope="module")
def index():
    offered = {"2.9.0": ["3.11"], "2.54.0": ["3.10", "3.11", "3.12"], "2.60.1": ["3.10", "3.12"], "2.61.0": ["3.12"]}
    wheels = (ray(version, python=python) for version, pythons in offered.items() for python in pythons)
    with Index({name: data for each in wheels for name, data in each.items()}) as running:
        yield running


@pytest.fixture
def init(tmp_path, monkeypatch, index):
    monkeypatch.setenv("RAY_BUILDKIT_PYTHON_INDEX", index.url)

    def init(tree):
        monkeypatch.chdir(put(tmp_path / "My App", {"README": "", **tree}))
        init.said = "\n".join(cli_json("init", "--ci", "none")["notes"])
        init.project = Project(tmp_path / "My App/matrix.yaml")
        return init.project.plan.images

    return init


def project(more, name="demo"):
    return f'[project]\nname = "{name}"\nversion = "1.0"\n{more}\n'


POETRY = """
[tool.poetry]
name = "demo"
version = "1.0"
dependencies = {python = "~3.10 || ~3.11", ray = {version = "^2.50", extras = ["serve"]}}
"""
SETUP_PY = 'NEEDS = ["ray[serve]<2.60", "six"]\nsetup(name="demo", version=get(), install_requires=NEEDS)'
SETUP_CFG = "[metadata]\nname = demo\n[options]\npython_requires = <3.11\ninstall_requires =\n  ray[serve]\n  six\n"
CONDA = 'dependencies:\n- conda-forge::python=3.11\n- ffmpeg\n- pip\n- pip: ["ray[serve]==2.54.0", six]\n'
PIXI = '[dependencies]\npython = "3.10.*"\nffmpeg = "*"\n[pypi-dependencies]\nray = {extras = ["serve"]}\n'


@pytest.mark.parametrize(
    ("tree", "expected", "said"),
    [
        ({"pyproject.toml": project('dependencies = ["ray[serve]"]')}, "2.61.0 3.12", "the project pins none"),
        (
            {"pyproject.toml": project('dependencies = ["ray[serve]"]\nrequires-python = "==3.10.*"')},
            "2.60.1 3.10",
            "the newest with wheels for Python 3.10",
        ),
        ({"pyproject.toml": project('dependencies = ["ray[serve]==2.9.0"]')}, "2.9.0 3.11", "no wheels for 3.12"),
        (
            {"pyproject.toml": project('optional-dependencies = {dev = ["ray"], cluster = ["ray[serve]==2.54.0"]}')},
            "2.54.0 3.12",
            "Its extra 'cluster' holds Ray",
        ),
        (
            {"pyproject.toml": project('[dependency-groups]\nprod = ["ray[serve]==2.54.0"]')},
            "2.54.0 3.12",
            "Its dependency group 'prod' holds Ray",
        ),
        ({"pyproject.toml": POETRY}, "2.54.0 3.11", "a Poetry project, with no lock"),
        (
            {
                "pyproject.toml": project('dependencies = ["ray[serve]>=2.40"]'),
                "pdm.lock": '[[package]]\nname = "ray"\nversion = "2.54.0"',
                "requirements.txt": "",
            },
            "2.54.0 3.12",
            "Not read: requirements.txt",
        ),
        ({"setup.py": SETUP_PY}, "2.54.0 3.12", "a setuptools project"),
        ({"setup.py": "setup()", "setup.cfg": SETUP_CFG}, "2.60.1 3.10", "a setuptools project"),
        ({"requirements.txt": "\ufeffray[serve]==2.54.0\r\n", "main.py": ""}, "2.54.0 3.12", "a folder of scripts"),
        (
            {"pyproject.toml": project(""), "requirements.txt": "ray[serve]==2.54.0"},
            "2.54.0 3.12",
            "read from requirements.txt",
        ),
        ({"environment.yml": CONDA}, "2.54.0 3.11", "Left out of environment.yml: ffmpeg."),
        ({"pixi.toml": PIXI}, "2.60.1 3.10", "Left out of pixi.toml: ffmpeg."),
    ],
)
def test_each_kind_of_project_becomes_an_app_with_its_ray_and_python(init, tree, expected, said):
    (image,) = init(tree)
    assert (image.kind, f"{image.ray_version} {image.python}", image.extras) == ("app", expected, ("default", "serve"))
    assert said in init.said


def test_the_pip_part_of_a_conda_environment_is_carried_over(init):
    (image,) = init({"environment.yml": CONDA.replace("six]", "six, -r more.txt]"), "more.txt": "idna"})
    assert (image.id, image.contents.pip, image.contents.requirements) == ("app-my-app", ("six",), ("more.txt",))


def test_dependencies_that_an_empty_project_table_hides_are_carried_over(init):
    (image,) = init({"setup.py": SETUP_PY, "pyproject.toml": project("dependencies = []")})
    assert (image.ray_version, image.contents.pip) == ("2.54.0", ("six",))


def test_in_a_monorepo_the_members_that_use_ray_become_apps(init):
    tree = {
        "pyproject.toml": project('[dependency-groups]\ndev = ["ray"]', "tooling"),
        "services/api/pyproject.toml": project('dependencies = ["ray==2.54.0"]', "api"),
        "services/other/pyproject.toml": project("", "other"),
        "jobs/batch/requirements.txt": "ray",
        ".venv/lib/pyproject.toml": project('dependencies = ["ray"]', "installed"),
    }
    assert [(image.id, image.application.folder.name) for image in init(tree)] == [("app-api", "api")]
    assert "left out: jobs/batch." in init.said


def test_a_serve_config_is_named_and_an_import_path_is_suggested(init, tmp_path):
    tree = {"requirements.txt": "ray", "src/api/main.py": "from ray import serve\napp = Model.bind()\n"}
    (image,) = init(tree)
    assert (image.application.import_path, "Found: api.main:app." in init.said) == (None, True)
    (tmp_path / "My App/matrix.yaml").unlink()
    (image,) = init({"deploy/my serve.yaml": "applications:\n- {name: a, import_path: 'api.main:app'}\n"})
    assert "api.main:app" in image.application.serve_config


def test_a_folder_with_no_project_gets_rays_own_images_and_is_told_so(init):
    assert [image.kind for image in init({"notes.py": ""})] == ["ray"]
    assert "none of your code" in init.said
    assert not init.project.matrix.scan.fail_unfixed


def test_an_index_that_is_away_is_named(init, monkeypatch):
    with Index({}) as empty:
        monkeypatch.setenv("RAY_BUILDKIT_PYTHON_INDEX", empty.url)
        (image,) = init({"pyproject.toml": project('dependencies = ["ray<2.60"]')})
    assert (image.ray_version, "its wheels were not checked" in init.said) == ("2.58.2", True)


def test_a_matrix_that_exists_is_kept(init, tmp_path):
    init({"requirements.txt": "ray"})
    path = put(tmp_path / "My App", {"requirements.txt": "ray==2.54.0"}) / "matrix.yaml"
    before = path.read_text()
    assert "Kept matrix.yaml" in cli("init", "--ci", "none").stdout
    assert path.read_text() == before
