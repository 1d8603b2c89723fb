"""What `init` sees in a folder, what it writes, and what it says."""

import re
import subprocess
import sys

import pytest

from buildkit.state.project import Project
from tests.support.packages import Index, put
from tests.support.projects import ray
from tests.support.tools import cli, cli_json, run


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
PIPFILE = '[packages]\n"ray[serve]" = "*"\n[requires]\npython_version = "3.11"\n'
PIPFILE_LOCK = '{"_meta": {}, "default": {"ray": {"version": "==2.54.0"}}}'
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
        ({"environment.yml": CONDA}, "2.54.0 3.11", "read from environment.yml"),
        ({"pixi.toml": PIXI}, "2.60.1 3.10", "read from pixi.toml"),
        ({"envs/prod.yml": CONDA, "envs/dev.yml": CONDA}, "2.54.0 3.11", "read from envs/prod.yml"),
        ({"pyproject.toml": project(""), "env_train.yml": CONDA}, "2.54.0 3.11", "read from env_train.yml"),
        ({"Pipfile": PIPFILE, "Pipfile.lock": PIPFILE_LOCK}, "2.54.0 3.11", "a Pipenv project, locked by"),
    ],
)
def test_each_kind_of_project_becomes_an_app_with_its_ray_and_python(init, tree, expected, said):
    (image,) = init(tree)
    assert (image.kind, f"{image.ray_version} {image.python}", image.extras) == ("app", expected, ("default", "serve"))
    assert said in init.said


def test_each_environment_with_ray_becomes_an_app(init):
    images = init({"env_a.yml": CONDA, "env_b.yml": CONDA, "env_docs.yml": "dependencies: [python]"})
    assert {image.id: image.project.environment for image in images} == {
        "app-my-app-a": "env_a.yml",
        "app-my-app-b": "env_b.yml",
    }


def test_a_pixi_project_below_the_root_gives_its_name_version_and_platforms(init):
    manifest = '[workspace]\nname = "geo"\nversion = "0.3.0"\nplatforms = ["linux-64"]\n' + PIXI
    (image,) = init(
        {"jobs/count/pixi.toml": manifest, "jobs/count/pixi.lock": "version: 6\nenvironments: {}\npackages: []"}
    )
    assert (image.id, image.version, image.architectures) == ("app-geo", "0.3.0", ("amd64",))
    assert "Run `pixi lock`" in cli("lock", status=2).stderr


def test_conda_packages_beside_another_lock_are_left_to_decide(init):
    (image,) = init({"Pipfile": PIPFILE, "Pipfile.lock": PIPFILE_LOCK, "environment.yml": CONDA})
    assert "set it to environment.yml" in image.application.todo[0]


@pytest.mark.parametrize(
    ("needs", "ray", "said"),
    [("ray", "2.54.0", "k8s/a.yaml:1 names it"), ("ray==2.60.1", "2.60.1", "disagree on Ray: k8s/a.yaml:1 has 2.54.0")],
)
def test_the_manifests_give_rays_version_if_nothing_else_does(init, needs, ray, said):
    manifest = "rayVersion: '2.54.0'\nimage: rayproject/ray:2.54.0-py310\nname: {{ .Release.Name }}\n"
    (image,) = init(
        {"requirements.txt": needs, "k8s/a.yaml": manifest, "k8s/b.yaml": "rayVersion: 2.9.0\n# rayVersion: 2.8.0"}
    )
    assert (image.ray_version, image.python, image.flavor) == (ray, "3.10", "cpu")
    assert said in init.said and "k8s/b.yaml:1 has 2.9.0" in init.said and "2.8.0" not in init.said


@pytest.mark.parametrize(
    ("tree", "flavor"),
    [
        (
            {
                "serve.yaml": "applications:\n- {import_path: 'a:b', deployments: [\n"
                "  {name: d, ray_actor_options: {num_gpus: 0.2}}]}"
            },
            "gpu",
        ),
        ({"cluster.yaml": 'limits: {"nvidia.com/gpu": "1"}'}, "gpu"),
        ({"job.py": "@ray.remote(num_gpus=1)"}, "gpu"),
        ({"job.py": "f(num_gpus=0.0, use_gpu=False)  # num_gpus=1", "cluster.yaml": "nvidia.com/gpu: 0"}, "cpu"),
    ],
)
def test_a_project_that_asks_for_gpus_gets_the_flavor_and_tritons_compiler(init, tree, flavor):
    (image,) = init({"requirements.txt": "ray", **tree})
    assert (image.flavor, image.contents.apt) == (flavor, ("gcc", "libc6-dev") if flavor == "gpu" else ())


@pytest.mark.parametrize(("imported", "offered"), [("src.words", "src.svc:app"), ("words", "svc:app")])
def test_the_import_path_that_is_offered_can_be_imported_in_the_image(init, imported, offered):
    code = f"from {imported} import serve\napp = serve.bind()\n"
    (image,) = init({"requirements.txt": "ray", "src/svc.py": code, "src/words.py": "class serve: bind = str"})
    assert f"Found: {offered}." in init.said
    folder = image.application.folder
    path = image.contents.env.get("PYTHONPATH", "").replace(image.contents.workdir, str(folder))
    subprocess.run(
        [sys.executable, "-c", f"import {offered.partition(':')[0]}"], cwd=folder, env={"PYTHONPATH": path}, check=True
    )


def test_a_serve_config_whose_module_is_below_the_root_gets_that_folder_on_the_path(init):
    (image,) = init(
        {"requirements.txt": "ray", "app/svc.py": "", "app/serve.yaml": "applications:\n- import_path: svc:app"}
    )
    assert image.contents.env == {"PYTHONPATH": "/home/ray/app/app"}


def carried(init, dockerfile, **more):
    (image,) = init({"Dockerfile": dockerfile, "svc.py": "from ray import serve", **more})
    return image


def test_a_plain_dockerfile_is_carried_over_whole(init):
    dockerfile = """\ufeffARG RAY=2.54.0
        FROM rayproject/ray:${RAY}-py310 AS base
        USER root
        RUN sudo apt-get update && apt-get install -y --no-install-recommends \\
            # for audio
            ffmpeg sudo libsndfile1=1.2 && rm -rf /var/lib/apt/lists/*
        FROM base
        USER ray
        ENV PIP_NO_CACHE_DIR=1 UV_LINK_MODE=copy POETRY_VERSION=2.1
        ENV DEBIAN_FRONTEND=noninteractive MODE="a b" PRICE=\\$5 PATH=/srv/bin:$PATH
        ENV PYTHONPATH $PYTHONPATH:/srv/lib
        WORKDIR /srv
        COPY deps/needs.txt /tmp/
        RUN --mount=type=cache,target=/root/.cache pip install -U pip && python -m pip install -r /tmp/needs.txt "six<2"
        RUN pip install --index-url=https://wheels.example/cpu torch==2.1+cpu
        COPY --chown=ray . .
        COPY conf/*.ini /etc/svc/
        LABEL team=search
        EXPOSE 8000
        CMD ["serve", "run", "svc:app"]
    """.replace("\n", "\r\n")
    image = carried(init, dockerfile, **{"deps/needs.txt": "idna", "conf/a.ini": ""})
    got = image.contents
    assert (image.ray_version, image.python, image.extras, image.application.todo) == (
        "2.54.0",
        "3.10",
        ("default", "serve"),
        (),
    )
    assert (got.apt, got.pip, got.requirements) == (
        ("ffmpeg", "sudo", "libsndfile1=1.2"),
        ("six<2", "torch==2.1+cpu"),
        ("deps/needs.txt",),
    )
    assert [(each.url, each.packages) for each in got.extra_indexes.values()] == [
        ("https://wheels.example/cpu", ("torch",))
    ]
    assert (got.env, got.path) == ({"MODE": "a b", "PRICE": "$5", "PYTHONPATH": "/srv/lib"}, ("/srv/bin",))
    assert (got.workdir, got.files, got.labels["team"]) == ("/srv", {"conf/a.ini": "/etc/svc/a.ini"}, "search")
    assert got.command == ("serve", "run", "svc:app")


@pytest.mark.parametrize(
    "line",
    [
        "RUN curl -fsSL https://files.example/install.sh | sh",
        "RUN pip install six || true",
        "RUN pip install six>=1",
        "RUN pip install --no-deps six",
        "RUN pip install six==$VERSION",
        "RUN pip install -r missing.txt",
        "RUN pip install six-1.0-py3-none-any.whl",
        "RUN pip install 'ray @ https://files.example/ray.whl'",
        "RUN cd sub && pip install six",
        "RUN apt-get install -y -t unstable ffmpeg",
        "RUN uv sync --frozen",
        "RUN --mount=type=secret,id=netrc pip install six",
        "RUN <<EOF\npip install six\nEOF",
        "ENV PIP_EXTRA_INDEX_URL=https://private.example/simple",
        "ENV A=$UNKNOWN/a",
        "ENV PATH=/only",
        "COPY --from=other /a /a",
        "COPY --chmod=755 svc.py /usr/bin/svc",
        "COPY missing.py /",
        "ADD https://files.example/a /a",
        'ENTRYPOINT ["tini"]',
        "HEALTHCHECK CMD true",
        "VOLUME /data",
        "USER root",
        "ENV HF_HOME=/root/.cache",
        "COPY svc.py /root/svc.py",
        "COPY svc.py /tmp/",
        "WORKDIR /root/app",
        "CMD poetry run serve run svc:app",
        'CMD ["conda", "run", "-n", "a", "python"]',
        'CMD ["/app/.venv/bin/serve", "run", "svc:app"]',
        "RUN apt-get install -y git python3-opencv",
        "ENV UV_PYTHON=3.10",
        "ENV PIP_NO_DEPS=1",
        "ENV UV_EXCLUDE_NEWER=2025-01-01",
        "ENV PIPENV_PYPI_MIRROR=https://private.example/simple",
    ],
)
def test_an_instruction_that_cannot_be_carried_is_under_todo_and_nothing_of_it_elsewhere(init, line):
    image = carried(init, f"FROM python:3.11-slim\nRUN pip install ray==2.54.0\n{line}\n")
    (entry,) = image.application.todo
    assert entry.startswith(f"Dockerfile:3: {re.split('[=|>]|$', line, flags=re.M)[0].strip()}")
    got = image.contents
    assert (image.ray_version, image.python) == ("2.54.0", "3.11")
    assert not (got.pip or got.apt or got.env or got.files or got.path or got.requirements)


@pytest.mark.parametrize(
    ("lines", "pip"),
    [
        ("ENV V=1\nARG V=2", ()),  # BuildKit takes 2, and the classic builder 1
        ("ENV V=1\nARG V", ()),
        ("", ()),  # the ARG before FROM is not the stage's
        ("ARG V", ("six==3",)),
        ("ARG V=2\nENV V=1", ("six==1",)),
        ("ENV V=1\nARG V=1", ("six==1",)),
        ("ENV V=1\nLABEL V=2", ("six==1",)),
    ],
)
def test_a_variable_is_used_only_where_every_builder_gives_it_one_value(init, lines, pip):
    image = carried(init, f"ARG V=3\nFROM rayproject/ray:2.54.0\n{lines}\nRUN pip install six==${{V:-0}}\n")
    assert image.contents.pip == pip
    assert [entry.partition(": ")[2] for entry in image.application.todo] == (
        [] if pip else ["RUN pip install six==${V:-0}"]
    )
    assert image.contents.env == ({"V": "1"} if "ENV" in lines else {})


def test_a_dockerfile_that_installs_cuda_itself_is_told_where_cuda_comes_from(init):
    image = carried(init, "FROM python:3.11-slim\nRUN pip install ray==2.54.0\nENV CUDA_VERSION=12.8.0\n")
    (entry,) = image.application.todo
    assert "a 'base' of NVIDIA's" in entry
    assert (image.flavor, image.contents.env) == ("gpu", {})


def test_of_a_row_of_commands_and_of_stages_only_the_rest_is_under_todo(init):
    stages = "FROM golang AS tool\nRUN go build\nFROM rayproject/ray-ml:2.54.0-gpu\nRUN pip install six && make all\n"
    image = carried(init, stages)
    assert [entry.partition(" (")[0] for entry in image.application.todo] == [
        "Dockerfile:1: FROM golang AS tool",
        "Dockerfile:3: FROM rayproject/ray-ml:2.54.0-gpu",
        "Dockerfile:4: RUN make all",
    ]
    assert (image.contents.pip, image.flavor) == (("six",), "gpu")
    assert "Dockerfile:4: RUN make all" in cli("lock", status=2).stderr


def test_a_copied_file_that_git_ignores_is_named_unless_it_holds_credentials(init, tmp_path):
    run("git", "init", tmp_path / "My App")
    dockerfile = "FROM rayproject/ray:2.54.0\nWORKDIR /app\nCOPY svc.py weights.bin .env ./\n"
    image = carried(init, dockerfile, **{".gitignore": "*.bin\n.env", "weights.bin": "", ".env": "A=1"})
    assert image.contents.files == {"weights.bin": "/app/weights.bin"}
    assert "it holds credentials" in image.application.todo[0]


def test_what_the_code_takes_from_the_official_image_is_installed(init):
    image = carried(
        init, "FROM rayproject/ray:2.54.0\nRUN pip install numpy==2.0", **{"job.py": "import numpy\nimport pandas"}
    )
    assert image.contents.pip == ("numpy==2.0", "pandas")


def test_a_dockerfile_that_is_not_valid_is_under_todo(init):
    image = carried(init, "FROM rayproject/ray:2.54.0\nENV PASSWORD=two words\n")
    assert image.application.todo == (
        "Dockerfile:2: this line is not valid, so nothing of the Dockerfile is carried over",
    )


def test_of_several_dockerfiles_none_is_guessed(init):
    (image,) = init({"a.Dockerfile": "FROM rayproject/ray:2.9.0", "Dockerfile.gpu": "FROM rayproject/ray:2.54.0"})
    assert "Dockerfile.gpu, a.Dockerfile: none was read" in image.application.todo[0]
    assert "delete this matrix" in image.application.todo[0]
    for name in ("a.Dockerfile", "matrix.yaml"):
        (image.application.folder / name).unlink()
    (image,) = init({})
    assert (image.ray_version, image.application.todo) == ("2.54.0", ())


@pytest.mark.parametrize(
    "lines",
    [
        "ENV HF_TOKEN={}",
        "ENV A=1 DB_PASSWORD='{}' B=2",
        "ENV API_KEY {}",
        "ENV DATABASE=postgres://app:{}@db.example/app",
        "ENV HOOK=https://hooks.example/T0/9f8e7d6c5b4a3210{}",
        "ARG TOKEN={}\nENV COPY_OF_IT=$TOKEN\nLABEL a=$TOKEN\nRUN pip install git+https://$TOKEN@git.example/a",
        "ARG TOKEN={0}\nRUN echo {0} > /a\nENV AGAIN={0}",
        "ARG PIP_INDEX_URL=https://me:{}@private.example/simple",
        "RUN pip install -i https://me:{}@private.example/simple six",
        "RUN curl -u me:{} https://files.example/a",
        "RUN echo 'machine files.example login me password {}' > ~/.netrc",
        "RUN pip install six && poetry config http-basic.team me {}",
        "RUN echo root:{} | chpasswd",
        "RUN aws configure set aws_secret_access_key {}",
        "COPY <<EOF /etc/a\nmachine files.example login me password {}\nEOF",
        "# ENV HF_TOKEN={}\nVOLUME /data",
        "ENV PASSWORD={} is not valid",
        'CMD ["serve", "--token", "{}"]',
    ],
)
def test_a_secret_in_a_dockerfile_reaches_neither_the_matrix_nor_the_output(init, tmp_path, lines):
    secret = f"hunter{len(lines)}"
    image = carried(init, f"FROM rayproject/ray:2.54.0\n{lines.format(secret)}\n")
    assert secret not in (tmp_path / "My App/matrix.yaml").read_text() + init.said
    assert image.application.todo or image.contents.extra_indexes
    assert image.contents.ignore == ("/Dockerfile",)


def test_a_dockerfile_that_is_not_read_takes_no_secret_into_the_image(init):
    others = {"ci/[old].Dockerfile": "FROM debian\nENV API_KEY hunter2"}
    image = carried(init, f"FROM python:3.12@sha256:{'a1' * 32}\nRUN pip install ray", **others)
    assert image.contents.ignore == (r"/ci/\[old\].Dockerfile",)


def test_uv_may_take_its_requirements_from_a_pyproject(init):
    lines = (
        "FROM python:3.12\nCOPY . /app\nRUN uv pip install -r /app/pyproject.toml\nRUN uv pip install -r /app/a/b.toml"
    )
    image = carried(init, lines, **{"pyproject.toml": project('dependencies = ["ray"]'), "a/b.toml": "[project]"})
    assert not image.contents.requirements
    assert image.application.todo == ("Dockerfile:4: RUN uv pip install -r /app/a/b.toml",)


def test_the_bounds_of_a_dockerfile_hold_beside_later_and_other_ones(init):
    lines = "RUN pip install 'ray<2.60' 'numpy<2' six==1.0 idna==1.0\nRUN pip install 'numpy>1' 'six>=2' 'idna<3'"
    image = carried(init, f"FROM python:3.12\n{lines}", **{"requirements.txt": "ray"})
    assert (image.ray_version, image.contents.pip) == ("2.54.0", ("numpy<2,>1", "six>=2", "idna<3,==1.0"))


def test_a_private_packages_dependencies_do_not_move_to_the_public_index_in_silence(init):
    image = carried(init, "FROM rayproject/ray:2.54.0\nRUN pip install -i https://private.example/simple acme")
    assert image.contents.extra_indexes["index1"].packages == ("acme",)
    assert "the dependencies of acme from index1" in cli("lock", status=2).stderr


def test_a_command_keeps_the_shell_that_the_dockerfile_chose(init):
    image = carried(init, 'FROM rayproject/ray:2.54.0\nSHELL ["/bin/bash", "-c"]\nCMD source a.sh && b $C')
    assert image.contents.command == ("/bin/bash", "-c", "source a.sh && b $C")


@pytest.mark.parametrize("line", ["COPY prod/app.ini app.ini", "COPY prod/ ./"])
def test_a_copy_that_a_file_of_the_project_would_hide_is_under_todo(init, line):
    tree = {"app.ini": "debug", "prod/app.ini": "quiet"}
    image = carried(init, f"FROM rayproject/ray:2.54.0\nWORKDIR /app\nCOPY . .\n{line}", **tree)
    assert "app.ini would hide it" in image.application.todo[0]


def test_a_dockerfiles_own_ignore_file_is_under_todo(init):
    image = carried(init, "FROM rayproject/ray:2.54.0\nCOPY . .", **{"Dockerfile.dockerignore": "customers.csv"})
    assert "move its lines to .dockerignore" in image.application.todo[0]


def test_a_source_that_cannot_be_looked_up_is_under_todo(init):
    image = carried(init, f"FROM rayproject/ray:2.54.0\nCOPY {'a-' * 200} /a")
    assert image.application.todo[0].startswith("Dockerfile:2: COPY a-a-")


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
    assert (image.application.import_path, "Found: src.api.main:app." in init.said) == (None, True)
    (tmp_path / "My App/matrix.yaml").unlink()
    (image,) = init({"deploy/my serve.yaml": "applications:\n- {name: a, import_path: 'src.api.main:app'}\n"})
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
