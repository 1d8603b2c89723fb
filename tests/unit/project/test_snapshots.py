"""An image is its recipe: the fingerprint is the hash of what the builder is given, and of nothing else."""

import itertools
import os
import shutil
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from buildkit.docker.engine import EngineError
from buildkit.errors import BadInput, Failure
from buildkit.images import image as builder
from buildkit.state.fingerprint import inputs_of
from buildkit.state.project import Project
from tests.support import servers
from tests.support.git import commit
from tests.support.tools import COMMAND, ROOT, cli, copy_lock, locked_project

EXTENDS = '{% extends "ray-buildkit/ray.Dockerfile.j2" %}\n'


@pytest.fixture(autouse=True, scope="module")
def _no_base_to_look_up():
    with servers.Server(lambda request: request.answer(404)) as mirror, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_BUILDKIT_BASE_MIRROR", mirror.host)
        yield


def put(path, text="x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def operator_project(folder, source="src"):
    copy_lock("operator-v0.1.0", folder / "dockerfiles/operator-v0.1.0")
    shutil.copytree(ROOT / "examples/operator", folder / source, dirs_exist_ok=True)
    put(folder / "matrix.yaml", f"operator: {{version: v0.1.0, source: {source}}}")
    return folder / "matrix.yaml"


class Recorder:
    """Stands where buildx does, and notes all that it could read."""

    exports_oci = True

    def build(self, request):
        folders = {"": request.folder, **request.contexts}
        self.given = {"arguments": dict(request.arguments)}
        for name, folder in folders.items():
            for path in folder.rglob("*"):
                content = path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
                self.given[f"{name}/{path.relative_to(folder)}"] = content, path.lstat().st_mode
        raise EngineError("noted")
        yield


def build(project, inputs, arch="amd64"):
    recorder = Recorder()
    with suppress(Failure):
        builder.build(project, recorder, project.plan.select(arch=arch)[0], inputs, builder.ReuseOptions())
    return recorder.given


def look(path):
    """The fingerprint, and what the builder is given."""
    project = Project(path)
    inputs = inputs_of(project, project.plan.images[0])
    return inputs.fingerprint("amd64"), build(project, inputs)


PATHS = [
    *("src/x.go", "src/internal/dockerfiles/x.go", "src/deep/.git/index", "src/.venv/x", "src/tmp/a", "src/tmp/keep"),
    *("src/a.log", "src/deep/a.log", "README.md", "dockerfiles/operator-v0.1.0/.DS_Store", "src/.ray-buildkit/x"),
]
EDITS = st.tuples(st.sampled_from(PATHS), st.sampled_from(["a", "b", "remove", "755", "600", "link", "touch"]))


def edit(path, action, source):
    if action in ("a", "b", "remove", "link"):
        path.unlink(missing_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
    if action in ("a", "b"):
        path.write_text(action)
    elif action == "link":
        path.symlink_to(os.path.relpath(source / "go.mod", path.parent))
    elif path.is_file():
        path.touch() if action == "touch" else path.chmod(int(action, 8))


@given(st.lists(EDITS, min_size=1, max_size=4))
@pytest.mark.extended
def test_an_edit_changes_the_fingerprint_exactly_when_it_changes_what_the_builder_is_given(tmp_path_factory, edits):
    folder = tmp_path_factory.mktemp("edits")
    path = operator_project(folder)
    put(folder / "src/.dockerignore", "tmp\n!tmp/keep\n*.log\n")
    seen = [look(path)]
    for name, action in edits:
        edit(folder / name, action, folder / "src")
        seen.append(look(path))
    for (one, one_given), (other, other_given) in itertools.combinations(seen, 2):
        assert (one == other) == (one_given == other_given)


def test_dockerignore_is_read_as_docker_reads_it(tmp_path):
    path = operator_project(tmp_path)
    put(tmp_path / "src/.dockerignore", "\ufeff# all but Go\r\n**\r\n!**/*.go\r\n**/*_test.go\r\n! ./go.* \r\n")
    for name in ("internal/dockerfiles/x.go", "internal/x_test.go", "internal/notes.txt", "docs/a.md"):
        put(tmp_path / "src" / name)
    taken = {name.removeprefix("source/") for name in look(path)[1] if name.startswith("source/")}
    go = {each.relative_to(tmp_path / "src").as_posix() for each in (tmp_path / "src").rglob("*.go")}
    assert {name for name in taken if "." in name} == go - {"internal/x_test.go"} | {"go.mod", "go.sum"}
    assert "docs" not in taken


def test_an_edit_between_the_architectures_reaches_neither(tmp_path):
    project = Project(operator_project(tmp_path))
    inputs = inputs_of(project, project.plan.images[0])
    first = build(project, inputs, "amd64")
    put(tmp_path / "src/main.go", "package other")
    assert build(project, inputs, "arm64") == first


@pytest.mark.parametrize(
    ("block", "name"),
    [
        ("COPY mine.conf /etc/", "dockerfiles/ray-2.61.0-py312-cpu/mine.conf"),
        ("COPY --chown=1000 --from=project conf/mine.conf /etc/", "conf/mine.conf"),
        ('COPY --from=project ["my conf", "/etc/"]', "my conf/a"),
        ("RUN --mount=from=project,target=/p cp /p/mine.conf /tmp/", "mine.conf"),
    ],
)
def test_a_file_that_a_projects_template_copies_is_an_input(tmp_path, block, name):
    path = locked_project(tmp_path)
    put(tmp_path / "templates/ray.Dockerfile.j2", f"{EXTENDS}{{% block root %}}\n{block}\n{{% endblock %}}")
    put(tmp_path / name, "one")
    cli("render", "-f", path)
    before, _ = look(path)
    put(tmp_path / name, "two")
    after, handed = look(path)
    assert after != before
    assert b"two" in [value[0] for key, value in handed.items() if key != "arguments"]


@pytest.mark.parametrize(
    "block", ["COPY --from=project Dist/*.whl /w/", "RUN --mount=from=project,source=Dist,target=/p cp /p/* /tmp/"]
)
def test_a_template_can_name_a_folder_that_git_ignores(tmp_path, block):
    path = locked_project(tmp_path)
    put(tmp_path / "templates/ray.Dockerfile.j2", f"{EXTENDS}{{% block root %}}\n{block}\n{{% endblock %}}")
    put(tmp_path / ".gitignore", "Dist/")
    put(tmp_path / "Dist/a.whl")
    cli("render", "-f", path)
    commit(tmp_path)
    assert "project/Dist/a.whl" in look(path)[1]


@pytest.mark.parametrize("kind", ["files", "source"])
def test_our_own_output_is_no_input(tmp_path, kind):
    path = locked_project(tmp_path, "  files: {.: /app}\n") if kind == "files" else operator_project(tmp_path, ".")
    cli("render", "-f", path)
    before, _ = look(path)
    cli("verify", "-f", path, "--junit", tmp_path / "reports/new/verify.xml", "--registry", mirror(), status=1)
    with (tmp_path / "run.log").open("w") as log:
        subprocess.run([*COMMAND, "verify", "-f", path, "--registry", mirror()], stdout=log, stderr=log, check=False)
    shutil.copytree(ROOT / "dockerfiles/operator-v0.1.0", tmp_path / "dockerfiles/another")
    assert (tmp_path / "reports/new/verify.xml").exists()
    assert look(path)[0] == before
    put(tmp_path / "reports/mine.txt")
    with_own_report, _ = look(path)
    assert with_own_report != before
    put(tmp_path / "dockerfiles/mine/lock.json")
    assert look(path)[0] != with_own_report


def mirror():
    return os.environ["RAY_BUILDKIT_BASE_MIRROR"]


def test_a_named_path_that_is_missing_or_ignored_is_an_error(tmp_path):
    path = locked_project(tmp_path, "  files: {app: /app}\n")
    cli("render", "-f", path)
    with pytest.raises(BadInput, match="does not exist"):
        look(path)
    put(tmp_path / "app/a")
    put(tmp_path / ".dockerignore", "app")
    with pytest.raises(BadInput, match="Add the line !app"):
        look(path)
