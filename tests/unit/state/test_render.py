"""Generated folders, offline."""

import json
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from buildkit.errors import BadInput
from buildkit.state import ownership, render
from buildkit.state.project import Project
from tests.support.packages import put
from tests.support.tools import ROOT, as_if_locked_today, cli, copy_lock, locked_project, plan_of

FOLDER = "dockerfiles/ray-2.61.0-py312-cpu"


def dockerfile(path):
    project = Project(path)
    return render.rendered(project, project.plan.images[0])["Dockerfile"]


def instructions(text):
    return [line.split()[0] for line in text.replace("\\\n", " ").split("\n") if line and not line.startswith("#")]


@pytest.mark.parametrize("command", ["lock", "render"])
def test_the_committed_folders_are_current(command):
    assert "All is current" in cli(command, "--check", "-f", ROOT / "matrix.yaml").stdout


def test_no_committed_lock_or_dockerfile_names_a_url():
    assert not [
        path
        for path in (ROOT / "dockerfiles").rglob("*")
        if path.is_file() and path.parent.name != "steps" and re.search("https?://", path.read_text())
    ]


def test_every_run_is_on_the_build_platform():
    for path in (ROOT / "dockerfiles").glob("*/Dockerfile"):
        native = set()
        for stage in re.split(r"^FROM ", path.read_text(), flags=re.M)[1:]:
            words = stage.partition("\n")[0].split()
            if words[0] == "--platform=$BUILDPLATFORM" or words[0] in native:
                native.add(words[-1])
            else:
                assert "\nRUN " not in stage
        assert "tools" in native
    project = Project(ROOT / "matrix.yaml")
    assert not any(render.recipe_of(project, image).runs_on_target for image in project.plan.images)


def test_drift_fails_the_checks_and_render_mends_it(tmp_path):
    path = locked_project(tmp_path)
    path.write_text(path.read_text() + "  env: {A: b}\n")
    assert "Dockerfile differs" in cli("render", "--check", "-f", path, status=1).stdout
    cli("render", "-f", path)
    cli("render", "--check", "-f", path)

    (tmp_path / FOLDER / "requirements-ray.txt").write_text("ray==1\n")
    assert "edited requirements-ray.txt" in cli("lock", "--check", "-f", path, status=1).stdout
    assert "Run `ray-buildkit lock`" in cli("render", "-f", path, status=2).stderr


def contents(folder):
    return {path: path.read_bytes() for path in (folder / "dockerfiles").rglob("*") if path.is_file()}


def write_all(path):
    project = Project(path)
    return render.write(project, project.plan.images)


OLD_MARKER = '{"format": 1, "matrices": ["matrix.yaml"], "overridden": false, "files": ["Dockerfile"]}'


@pytest.mark.parametrize("marker", ["current", "old", "none"])
def test_a_handwritten_dockerfile_is_never_overwritten(tmp_path, marker):
    path = locked_project(tmp_path)
    if marker == "none":
        (tmp_path / FOLDER / "generated.json").unlink()
    elif marker == "old":
        (tmp_path / FOLDER / "generated.json").write_text(OLD_MARKER)
    (tmp_path / FOLDER / "Dockerfile").write_text("FROM scratch\n")
    before = contents(tmp_path)
    assert "Dockerfile was written or edited by hand" in cli("render", "-f", path, status=2).stderr
    assert contents(tmp_path) == before
    (tmp_path / FOLDER / "Dockerfile").unlink()
    assert tmp_path / FOLDER / "Dockerfile" in write_all(path)


@pytest.mark.parametrize("name", ["Dockerfile", "seal.py"])
def test_an_edit_after_rendering_stops_render_before_it_writes_anything(tmp_path, name):
    path = locked_project(tmp_path, "  env: {A: b}\n")
    write_all(path)
    (edited,) = (tmp_path / "dockerfiles").rglob(name)
    edited.write_text(edited.read_text() + "# mine\n")
    path.write_text(path.read_text().replace("A: b", "A: c"))
    before = contents(tmp_path)
    with pytest.raises(BadInput, match=f"{name} was written or edited by hand"):
        write_all(path)
    assert contents(tmp_path) == before


def test_line_endings_that_git_converted_are_no_edit(tmp_path):
    path = locked_project(tmp_path, "  env: {A: b}\n")
    generated = tmp_path / FOLDER / "Dockerfile"
    generated.write_bytes(generated.read_bytes().replace(b"\n", b"\r\n"))
    write_all(path)
    assert generated.read_bytes() == dockerfile(path).encode()


@pytest.mark.parametrize("name", [FOLDER, f"{FOLDER}/Dockerfile", f"{FOLDER}/generated.json"])
def test_nothing_is_written_through_a_link(tmp_path, name):
    path = locked_project(tmp_path, "  env: {A: b}\n")
    (tmp_path / name).symlink_to((tmp_path / name).rename(tmp_path / "dockerfiles/elsewhere"))
    before = contents(tmp_path)
    with pytest.raises(BadInput, match=f"{name} is a link"):
        write_all(path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("release", ["format-1-released", "released-9e0063e/project"])
def test_what_an_old_release_rendered_is_known_as_ours(tmp_path, release):
    folder = shutil.copytree(ROOT / "tests/data" / release / FOLDER, tmp_path / "folder")
    (folder / "steps/mine.sh").write_text("mine")
    found = {path.relative_to(folder).as_posix() for path in (folder / "Dockerfile", *folder.glob("steps/*"))}
    assert set(ownership.rendered_files(folder)) == found - {"steps/mine.sh"}


def test_a_changed_requirements_file_is_drift(tmp_path):
    path = locked_project(tmp_path, "  requirements: r.txt\n")
    (tmp_path / "r.txt").write_text("# nothing yet\n")
    cli("lock", "--check", "-f", path)
    (tmp_path / "r.txt").write_text("-r more.txt\n")
    (tmp_path / "more.txt").write_text("six==1.16.0 \\\n  --hash=sha256:0\n", encoding="utf-16")
    assert "another 'pip'" in cli("lock", "--check", "-f", path, status=1).stdout
    (tmp_path / "more.txt").write_text("six\n--trusted-host x\n")
    assert "more.txt:2: the option --trusted-host" in cli("lock", "--check", "-f", path, status=2).stderr


def test_a_folder_that_left_the_matrix_stays_until_prune(tmp_path):
    path = locked_project(tmp_path)
    old = tmp_path / "dockerfiles/ray-1.0.0-py312-cpu"
    old.mkdir()
    (old / "lock.json").write_bytes((tmp_path / FOLDER / "lock.json").read_bytes())
    cli("render", "-f", path)
    assert "is not in the matrix" in cli("render", "--check", "-f", path, status=1).stdout
    cli("prune", "-f", path)
    assert not old.exists()
    assert (tmp_path / FOLDER / "lock.json").exists()


def test_a_project_extends_or_replaces_a_template(tmp_path):
    path = locked_project(tmp_path)
    assert "echo" not in dockerfile(path)
    own = tmp_path / "templates/ray.Dockerfile.j2"
    own.parent.mkdir()
    own.write_text(
        '{% extends "ray-buildkit/ray.Dockerfile.j2" %}\n{% block user %}\nRUN echo {{ image.flavor }}\n{% endblock %}'
    )
    assert "USER 1000:100\nRUN echo cpu\nCMD" in dockerfile(path)
    assert "FROM base\nUSER root\n" in dockerfile(path)
    project = Project(path)
    assert render.recipe_of(project, project.plan.images[0]).runs_on_target


def with_blocks(folder, name="ray", **blocks):
    text = "".join(f"{{% block {block} %}}\n{body}\n{{% endblock %}}\n" for block, body in blocks.items())
    put(folder, {f"templates/{name}.Dockerfile.j2": f'{{% extends "ray-buildkit/{name}.Dockerfile.j2" %}}\n{text}'})


def recipe_in(path):
    project = Project(path)
    return render.recipe_of(project, project.plan.images[0])


def test_each_block_stands_where_the_manual_says(tmp_path):
    path = locked_project(tmp_path)
    with_blocks(tmp_path, **{name: f"# <{name}>" for name in ("stages", "system", "root", "user", "command")})
    order = ["AS tools", "<stages>", "FROM base\n", "from=system /out/", "<system>", "from=ray /out/", "LABEL"]
    text = dockerfile(path)
    found = [text.index(each) for each in (*order, "<root>", "USER 1000:100", "<user>", "<command>")]
    assert found == sorted(found)
    assert "CMD" not in text


def test_the_operators_go_build_can_be_replaced(tmp_path):
    copy_lock("operator-v0.1.0", tmp_path / "dockerfiles/operator-v0.1.0")
    shutil.copytree(ROOT / "examples/operator", tmp_path / "src")
    put(tmp_path, {"matrix.yaml": "operator: {version: v0.1.0, source: src}\n"})
    with_blocks(tmp_path, "operator", compile="RUN make")
    recipe = recipe_in(tmp_path / "matrix.yaml")
    assert "FROM go AS manager\nARG TARGETARCH\nRUN make\nRUN mkdir" in recipe.dockerfile
    assert (recipe.layers, recipe.sealed, recipe.runs_on_target) == (("manager",), True, False)


def test_the_text_of_a_heredoc_is_no_instruction(tmp_path):
    path = locked_project(tmp_path)
    script = "RUN python3 <<EOF\nfrom pathlib import Path\ncopy --from=project secrets /\nEOF"
    with_blocks(tmp_path, root=script)
    recipe = recipe_in(path)
    assert (recipe.runs_on_target, recipe.sealed, recipe.layers, recipe.contexts) == (True, False, (), {})
    with_blocks(tmp_path, stages=f"FROM tools AS mine\n{script}")
    recipe = recipe_in(path)
    assert (recipe.runs_on_target, recipe.sealed, recipe.layers[-1]) == (False, True, "ray")


def test_the_scripts_are_written_once_and_the_copies_of_an_old_release_go(tmp_path):
    shutil.copytree(ROOT / "tests/data/released-9e0063e/project", tmp_path, dirs_exist_ok=True)
    mine = put(tmp_path / FOLDER / "steps", {"mine.sh": "true"}) / "mine.sh"
    project = as_if_locked_today(Project(tmp_path / "matrix.yaml"))
    render.write(project, project.plan.images)
    assert list(project.dockerfiles.rglob("seal.py")) == [tmp_path / "dockerfiles/steps/seal.py"]
    assert list(project.dockerfiles.glob("*/steps")) == [mine.parent]
    assert list(mine.parent.iterdir()) == [mine]


def test_a_second_matrix_leaves_the_first_one_current(tmp_path):
    path = locked_project(tmp_path)
    write_all(path)
    copy_lock("operator-v0.1.0", tmp_path / "other/operator-v0.1.0").rename(tmp_path / "dockerfiles/operator-v0.1.0")
    shutil.copytree(ROOT / "examples/operator", tmp_path / "src")
    put(tmp_path, {"second.yaml": "operator: {version: v0.1.0, source: src}\n"})
    write_all(tmp_path / "second.yaml")
    cli("prune", "-f", tmp_path / "second.yaml")
    assert write_all(path) == []


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("FROM x\n{{ imgae }}", "j2:2: .*'imgae' is undefined"),
        ("{% block %}", "j2:1: "),
        ("FROM x\nRUN <<EOF\ntrue\n", "not give a valid Dockerfile"),
        ("{% block user %}ENV A=b{% endblock %}", "with no FROM"),
        ("FROM x AS steps\nFROM y AS Steps\n", "two stages the name 'steps'"),
    ],
)
def test_a_broken_template_is_named_with_its_line(tmp_path, text, said):
    path = locked_project(tmp_path)
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/ray.Dockerfile.j2").write_text(text)
    with pytest.raises(BadInput, match=said):
        dockerfile(path)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    path = locked_project(tmp_path_factory.mktemp("plain"))
    return path, path.read_text()


NASTY = st.lists(
    st.sampled_from(['"', "'", "\\", "\n", "\r", ",", "$(id)", "${A}", "{{ 7*7 }}", "`", " RUN x", "#", "é"])
).map("".join)


@given(NASTY)
def test_a_label_or_variable_stays_text(plain, text):
    path, start = plain

    def with_value(value):
        variable = json.dumps(value.replace("$", "$$"))
        path.write_text(f"{start}  env: {{A: {variable}}}\n  labels: {{b: {json.dumps(value)}}}\n")
        return dockerfile(path)

    if "\n" in text or "\r" in text:
        with pytest.raises(BadInput, match="line break"):
            with_value(text)
        return
    rendered = with_value(text)
    assert instructions(rendered) == instructions(with_value("x"))
    quoted = re.search(r'^ENV A="((?:[^"\\$]|\\.)*)"$', rendered, re.M)[1]
    assert re.sub(r"\\(.)", r"\1", quoted) == text


@pytest.mark.parametrize("entry", ["git; id", "$(id)", "-o=x", "a\nRUN id", "a,b", "{{ 7*7 }}"])
@pytest.mark.parametrize("key", ["apt", "pip", "extras"])
def test_a_package_entry_cannot_carry_a_command(key, entry):
    with pytest.raises(BadInput, match=f"ray.{key}"):
        plan_of(f"ray: {{versions: 2.61.0, python: 3.12, {key}: [{json.dumps(entry)}]}}")


@pytest.mark.parametrize(
    "files", ["{'../x': /x}", "{'$HOME': /x}", "{x: relative}", "{x: '/a\"b'}", "{/etc/passwd: /x}"]
)
def test_files_stay_inside_the_project(files):
    with pytest.raises(BadInput, match=r"ray\.files"):
        plan_of(f"ray: {{versions: 2.61.0, python: 3.12, files: {files}}}")
