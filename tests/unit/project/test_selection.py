"""An app has the files that git lists, less what .dockerignore, `ignore` and our own files take off."""

import os
import shutil
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from buildkit.errors import BadInput, NotReady
from buildkit.images import listing
from buildkit.project.context import Context
from buildkit.project.exclusions import Exclusions
from buildkit.project.outputs import Outputs
from buildkit.project.selection import Selection
from buildkit.project.snapshot import Snapshot
from buildkit.state.project import Project
from tests.support.checkouts import PYPROJECT, Warnings, app_copy, app_matrix, git, write
from tests.support.git import commit
from tests.support.tools import ROOT, cli, cli_json

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 90000000\n"


@pytest.fixture
def repo(tmp_path):
    """A work tree whose root is an app."""
    folder = write(tmp_path / "repo", {"matrix.yaml": app_matrix(), "pyproject.toml": PYPROJECT, "a.py": "x"})
    commit(folder)
    return folder


@pytest.fixture
def monorepo(tmp_path):
    """A work tree with the app in app/."""
    folder = write(tmp_path / "mono", {"matrix.yaml": app_matrix("app"), "app/pyproject.toml": PYPROJECT})
    commit(folder)
    return folder


def taken(folder, progress=None):
    """The names beside those that every test has."""
    names = app_copy(folder / "matrix.yaml", progress)
    return {name for name in names if os.path.basename(name) not in (".gitignore", ".dockerignore", "pyproject.toml")}


def selected(folder, **rules):
    selection = Selection(Context(lambda: folder, **rules), Exclusions(Outputs(folder / "no-record")))
    return {name for name, entry in selection.entries.items() if not entry.is_folder}


NAMES = ["a.py", "b.log", "data/keep.csv", "data/big.csv", "data/d/a.py", "d/config/secrets.json", "d/config/a.py"]
NAMES += ["d/lib", "lib/a.py", "d/sp ace", "d/:x", "d/[a].py", "d/#x", "d/é.py"]
PATTERN = st.builds(
    "{}{}".format,
    st.sampled_from(["", "", "!"]),
    st.sampled_from(
        [
            *("*", "*/", "**", "*.py", "/*.py", "*.log", "data", "data/", "data/*", "data/**", "data/keep.csv", "d/"),
            *("/d", "d/*", "config/", "secrets.json", "lib/", "lib", "**/a.py", "d/**/a.py", "[a-b].*", "[", "a\\"),
            *("\\[a\\].py", "\\#x", "sp\\ ace", "?.py", "**.csv", "[[:alpha:]].log", "lib \r"),
        ]
    ),
)
RULES = st.lists(PATTERN, max_size=4)


def committed(folder):
    """What a commit of everything would hold. No code of ours asks git in this way."""
    git(folder, "add", "--all")
    return set(git(folder, "ls-tree", "-r", "-z", "--name-only", git(folder, "write-tree").strip()).split("\0")) - {""}


@settings(max_examples=40)
@given(RULES, RULES, st.sets(st.sampled_from(NAMES), max_size=2), st.booleans())
@example(["secrets.json", "config/"], ["!config/"], set(), True)
@example(["secrets.json", "config/"], ["!config/"], set(), False)
@example(["data/**", "!data/keep.csv"], [], set(), True)
@example(["*", "!*/", "!*.py"], [], {"b.log"}, True)
@example(["*", "!*/", "!*.py"], [], set(), False)
def test_the_files_are_those_that_git_would_commit(tmp_path_factory, top, nested, forced, is_work_tree):
    folder = write(tmp_path_factory.mktemp("git"), [*NAMES, "kept"])
    write(folder, {".gitignore": "\n".join([*top, "!/kept"]), "d/.gitignore": "\n".join(nested)})
    if is_work_tree:
        git(folder, "init")
        git(folder, "--literal-pathspecs", "add", "--force", "kept", *forced)
    ours = selected(folder, gitignore=True)
    assert (folder / ".git").exists() == is_work_tree
    git(folder, "init")
    assert ours == committed(folder)


@settings(max_examples=25)
@given(RULES, st.booleans())
@example(["d/*", "!d/config/", "*.json"], False)
def test_ignore_means_what_the_same_lines_mean_to_git(tmp_path_factory, patterns, is_project):
    folder, patterns = write(tmp_path_factory.mktemp("ignore"), [*NAMES, "kept"]), [*patterns, "!/kept"]
    ours = selected(folder, ignore=tuple(patterns), gitignore=is_project)
    git(folder, "init")
    write(folder, {".git/info/exclude": "\n".join(patterns)})
    assert ours == committed(folder)


def test_ignore_takes_off_a_tracked_file_and_cannot_bring_back_an_ignored_one(repo):
    write(repo, {".gitignore": ".env\n!a.py", ".env": "x", "b.py": "x"})
    write(repo, {"matrix.yaml": app_matrix(more="ignore: [a.py, '!.env']")})
    assert taken(repo) == {"b.py"}


def test_a_submodule_follows_its_own_rules_and_must_be_checked_out(repo, tmp_path):
    commit(write(tmp_path / "sub", {"lib/x.py": "x", ".gitignore": "*.tmp"}))
    write(repo, {".gitignore": "lib/", "lib/built.py": "x"})
    git(repo, "submodule", "add", tmp_path / "sub", "vendor/sub")
    commit(repo)
    write(repo, ["vendor/sub/new.py", "vendor/sub/a.tmp"])
    commit(write(repo / "nested", {"lib/y.py": "x"}))
    assert taken(repo) == {"a.py", ".gitmodules", "vendor/sub/lib/x.py", "vendor/sub/new.py", "nested/lib/y.py"}

    git(tmp_path, "clone", repo, "clone")
    with pytest.raises(BadInput, match=r"(?s)vendor/sub .* not checked out.*git submodule update"):
        taken(tmp_path / "clone")
    write(tmp_path / "clone", {"matrix.yaml": app_matrix(more="ignore: [sub/]")})
    assert taken(tmp_path / "clone") == {"a.py", ".gitmodules"}


def test_a_sparse_checkout_that_lacks_a_file_is_an_error(repo):
    commit(write(repo, ["src/b.py", "docs/c.md"]))
    git(repo, "sparse-checkout", "set", "src")
    with pytest.raises(BadInput, match=r"docs/c\.md .* not checked out"):
        taken(repo)
    write(repo, {".dockerignore": "docs"})
    assert taken(repo) == {"a.py", "src/b.py"}


def test_the_work_tree_counts_and_not_the_index(repo):
    commit(write(repo, ["gone.py", "was_file", "was_folder/x.py", "other/x.py"]))
    (repo / "gone.py").unlink()
    (repo / "was_file").unlink()
    shutil.rmtree(repo / "was_folder")
    (repo / "was_folder").symlink_to("other")
    odd = ["was_file/y.py", "line\nbreak", *([os.fsdecode(b"caf\xe9")] if sys.platform == "linux" else [])]
    assert taken(write(repo, odd)) == {"a.py", "other/x.py", "was_folder", *odd}


def test_a_git_hooks_variables_do_not_point_us_at_another_repository(repo, monorepo, monkeypatch):
    write(repo, {".gitignore": "a.py"})
    monkeypatch.setenv("GIT_DIR", str(monorepo / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(monorepo / ".git/index"))
    assert taken(repo) == {"a.py"}


def test_outside_a_work_tree_the_machines_git_settings_have_no_say(repo, tmp_path, monkeypatch):
    write(tmp_path, {"excludes": "*.bak", "config": f"[core]\nexcludesFile = {tmp_path / 'excludes'}"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    assert taken(write(repo, ["a.bak"])) == {"a.py"}
    shutil.rmtree(repo / ".git")
    assert taken(repo) == {"a.py", "a.bak"}


def test_a_damaged_repository_is_never_passed_over_in_silence(repo):
    write(repo, {".git/index": "damaged" * 20})
    with pytest.raises(NotReady, match="git cannot list the files"):
        taken(repo)
    shutil.rmtree(repo / ".git")
    write(repo, {".git": "gitdir: ../.git/modules/repo"})
    with pytest.raises(NotReady, match="leads to no repository"):
        taken(repo)
    (repo / ".git").unlink()
    assert taken(repo) == {"a.py"}


def test_a_machine_with_no_git_is_not_ready(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(NotReady, match="git is not installed"):
        taken(repo)


def test_what_an_image_has_that_its_commit_has_not(repo, tmp_path):
    def uncommitted():
        project = Project(repo / "matrix.yaml")
        return {path.relative_to(repo).as_posix() for path in listing.uncommitted(project, project.plan.images[0])}

    for name in ("sub", "moved"):
        commit(write(tmp_path / name, ["x.py"]))
        git(repo, "submodule", "add", tmp_path / name, name)
    write(repo, {".gitignore": "*.log", ".dockerignore": "docs"})
    commit(write(repo, ["gone.py", "hidden.py", "docs/edited.md", "docs/gone.md"]))
    (repo / "docs/gone.md").unlink()
    write(repo, {"docs/edited.md": "y", "docs/new.md": "y", "a.log": "y"})
    assert uncommitted() == set()

    git(repo, "update-index", "--assume-unchanged", "hidden.py")
    edited = dict.fromkeys(["a.py", "hidden.py", "new.py", "staged.py", "sub/x.py", "sub/new.py"], "y")
    git(write(repo, edited), "add", "staged.py")
    (repo / "gone.py").unlink()
    commit(repo / "moved")
    assert uncommitted() == {*edited, "gone.py", "moved"}


def test_an_edited_certificate_or_environment_outside_the_app_is_uncommitted_too(monorepo):
    named = {"ca.crt": "old", "environment.yml": "dependencies: [gdal]"}
    matrix = app_matrix("app", "ca_certificates: ca.crt, environment: environment.yml")
    commit(write(monorepo, {**named, "matrix.yaml": matrix, "notes.md": ""}))
    write(monorepo, {"ca.crt": "new", "environment.yml": "dependencies: [proj]", "notes.md": "new"})
    project = Project(monorepo / "matrix.yaml")
    assert [path.name for path in listing.uncommitted(project, project.plan.images[0])] == list(named)


def test_so_is_a_certificate_that_git_does_not_track_or_ignores(monorepo):
    matrix = app_matrix("app", "ca_certificates: [old.crt, new.crt, ignored.crt], environment: environment.yml")
    commit(write(monorepo, {"matrix.yaml": matrix, "old.crt": "", ".gitignore": "ignored.crt"}))
    added = {"environment.yml": "dependencies: [gdal]", "ignored.crt": "", "new.crt": ""}
    project = Project(write(monorepo, added) / "matrix.yaml")
    assert [path.name for path in listing.uncommitted(project, project.plan.images[0])] == list(added)


def test_dockerignore_follows_dockers_rules_and_not_gits(repo):
    write(repo, {".dockerignore": "**.secret\n*.md\n", "conf/db.secret": "x", "a.md": "x", "conf/b.md": "x"})
    assert taken(repo) == {"a.py", "conf/b.md"}
    write(repo, {".dockerignore": "[a"})
    with pytest.raises(BadInput, match=r"\.dockerignore: .*\[a"):
        taken(repo)


def test_no_matrix_is_taken_wherever_it_lies(repo):
    marker = '{"format": 1, "matrices": ["prod.yaml"], "overridden": false, "files": []}'
    (repo / "matrix.yaml").unlink()
    write(repo, {"conf/real.yaml": app_matrix(".."), "deploy/prod.yaml": "x", "deploy/notes.txt": "x"})
    shutil.copytree(ROOT / "dockerfiles/ray-2.61.0-py312-cpu", repo / "deploy/dockerfiles/app-other")
    write(repo, {"deploy/dockerfiles/app-other/generated.json": marker})
    (repo / "deploy/matrix.yaml").symlink_to("../conf/real.yaml")
    commit(repo)
    assert taken(repo / "deploy") == {"a.py", "deploy/notes.txt"}


def test_no_apps_deploy_files_are_taken(repo):
    other = "  other: {project: ., ray: 2.61.0, python: '3.12', deploy: [job.yaml]}\n"
    write(repo, {"matrix.yaml": app_matrix(more="deploy: [k8s/prod]") + other})
    commit(write(repo, dict.fromkeys(["k8s/prod/service.yaml", "job.yaml", "k8s/production.txt"], "kind: RayJob")))
    assert taken(repo) == {"a.py", "k8s/production.txt"}
    write(repo, {"matrix.yaml": app_matrix(more="deploy: [.]")})
    with pytest.raises(BadInput, match="holds the project of the app demo"):
        taken(repo)


def test_the_base_of_a_kustomize_folder_is_not_taken_either(repo):
    write(repo, {"matrix.yaml": app_matrix(more="deploy: [k8s/prod]"), "k8s/base/job.yaml": "kind: RayJob"})
    write(
        repo / "k8s",
        {"prod/kustomization.yaml": "resources: [../base]", "base/kustomization.yaml": "resources: [job.yaml]"},
    )
    assert taken(repo) == {"a.py"}


@pytest.mark.parametrize("is_work_tree", [True, False])
def test_a_project_that_git_ignores_is_an_error_whose_remedy_works(tmp_path, is_work_tree):
    write(tmp_path, {"matrix.yaml": app_matrix("build/app"), ".gitignore": "build/"})
    write(tmp_path / "build/app", {"pyproject.toml": PYPROJECT, "a.py": "x", "b.py": "x"})
    if is_work_tree:
        commit(tmp_path)
    with pytest.raises(BadInput, match=r"(?s)git ignores .*build/app.*git init"):
        taken(tmp_path)
    git(tmp_path, "init", "build/app")
    assert taken(tmp_path) == {"a.py", "b.py"}


def test_an_ignored_project_may_have_only_tracked_files(monorepo):
    write(monorepo, {".gitignore": "app/", "app/__pycache__/a.pyc": "x", "app/.venv/a": "x"})
    assert taken(monorepo) == set()
    with pytest.raises(BadInput, match=r"git ignores .*app, so the image would lack new\.py\."):
        taken(write(monorepo, ["app/new.py"]))


def test_a_project_with_no_file_left_is_an_error(repo):
    write(repo, {".dockerignore": "*"})
    with pytest.raises(BadInput, match="Add the line !pyproject"):
        taken(repo)
    with pytest.raises(BadInput, match="none of its code"):
        selected(repo, gitignore=True)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_lfs_pointer_is_an_error_unless_it_is_left_out(repo, newline):
    write(repo, {"model.onnx": LFS_POINTER.replace("\n", newline), "notes.md": f"It looks so:\n{LFS_POINTER}"})
    with pytest.raises(BadInput, match=r"(?s)LFS pointer stands in place of model\.onnx\..*git lfs pull"):
        taken(repo)
    write(repo, {".dockerignore": "*.onnx"})
    assert taken(repo) == {"a.py", "notes.md"}


def test_in_a_git_dependency_an_lfs_pointer_is_an_error_too(tmp_path):
    folder = write(tmp_path / "sources/dependency", {"test.bin": LFS_POINTER})
    exclusions = Exclusions(Outputs(tmp_path / "no-record"), downloads=tmp_path / "sources")
    with pytest.raises(BadInput, match=r"(?s)LFS pointer stands in place of test\.bin.*Clone it yourself"):
        Snapshot(Selection(Context(lambda: folder), exclusions))


def test_a_link_to_elsewhere_in_the_repository_becomes_what_git_lists_there(monorepo):
    write(monorepo, {"LICENSE": "MIT", "common/x.py": "shared", "common/.env": "x", ".gitignore": ".env"})
    links = {"app/LICENSE": "../LICENSE", "app/common": "../common", "app/COPYING": "LICENSE"}
    links |= {"common/y.py": "x.py", "common/LICENSE": "../LICENSE", "app/absolute": monorepo / "common/x.py"}
    for name, target in links.items():
        (monorepo / name).symlink_to(target)
    assert app_copy(monorepo / "matrix.yaml", warnings := Warnings()) == {
        "pyproject.toml": PYPROJECT,
        "LICENSE": "MIT",
        "COPYING": "-> LICENSE",
        "absolute": "shared",
        "common/x.py": "shared",
        "common/y.py": "-> x.py",
        "common/LICENSE": "MIT",
    }
    assert warnings.said == []


@pytest.mark.parametrize(
    ("target", "problem"),
    [
        ("../../outside", "is outside"),
        ("../missing", "does not exist"),
        ("..", "holds the link itself"),
        ("../one", "holds the link itself"),
        ("../.env", "is ignored"),
        ("../private", "is ignored"),
        ("../matrix.yaml", "never put into an image"),
    ],
)
def test_any_other_link_out_of_the_project_is_an_error(monorepo, target, problem):
    write(monorepo, {"../outside": "x", ".env": "x", ".gitignore": ".env", "private/a": "", ".dockerignore": "private"})
    write(monorepo, ["one/a", "two/a"])
    for name, leads_to in {"app/link": target, "one/two": "../two", "two/one": "../one"}.items():
        (monorepo / name).symlink_to(leads_to)
    with pytest.raises(BadInput, match=problem):
        taken(monorepo)
    write(monorepo, {"app/.dockerignore": "link"})
    assert taken(monorepo) == set()


@pytest.mark.parametrize("rules", [{"gitignore": True}, {"paths": ("conf",)}], ids=["project", "files"])
@pytest.mark.parametrize("target", ["local.py", "docker.py", "listed.py", "missing.py", "cache", "/etc/no-such-file"])
def test_a_link_to_what_the_image_lacks_is_an_error(repo, rules, target):
    write(repo, {".gitignore": "local.py\ncache", ".dockerignore": "conf/docker.py"})
    write(repo / "conf", ["local.py", "docker.py", "listed.py", "cache/a", "kept.py"])
    (repo / "conf/link").symlink_to(target)
    (repo / "conf/sound").symlink_to("kept.py")
    with pytest.raises(BadInput, match=r"conf/link .*is a link to"):
        selected(repo, ignore=("listed.py",), **rules)
    assert "conf/sound" in selected(repo, ignore=("link",), **rules)


@pytest.mark.parametrize("named", ["conf", "."])
def test_gits_rules_hold_in_a_named_folder(repo, named):
    commit(write(repo, {".gitignore": "secrets.yaml", "conf/app.yaml": "x"}))
    write(repo, ["conf/secrets.yaml", "conf/deep/secrets.yaml", "conf/new.yaml"])
    assert {name for name in selected(repo, paths=(named,)) if "/" in name} == {"conf/app.yaml", "conf/new.yaml"}
    assert "conf/secrets.yaml" in selected(repo, paths=(named, "conf/secrets.yaml"))
    for name in ("app.yaml", "new.yaml"):
        (repo / "conf" / name).unlink()
    assert "conf/secrets.yaml" not in selected(repo, paths=(named,), ignore=("deep/",))


@pytest.mark.parametrize("rule", ["models/", "models/*", "*.onnx"])
def test_a_named_folder_that_git_ignores_is_taken_whole(repo, rule):
    write(repo, {".gitignore": rule, "models/a.onnx": "x", "models/deep/b.onnx": "x"})
    assert selected(repo, paths=("models",)) == {"models/a.onnx", "models/deep/b.onnx"}


def test_what_git_takes_out_of_a_named_folder_is_never_dropped_in_silence(repo):
    commit(write(repo, {".gitignore": "*.onnx", "models/.gitkeep": "", "models/a.onnx": "x"}))
    with pytest.raises(BadInput, match=r"git ignores models/a\.onnx .* models holds nothing else"):
        selected(repo, paths=("models",))
    write(repo, ["models/labels.txt"])
    for ignore, count in (((), 1), (("*.onnx",), 0)):
        exclusions = Exclusions(Outputs(repo / "no-record"), warn=(warnings := Warnings()).warn)
        Selection(Context(lambda: repo, ("models",), ignore), exclusions)
        assert ["git ignores models/a.onnx" in text for text in warnings.said] == [True] * count


@pytest.mark.parametrize("ci", ["github", "gitlab"])
@pytest.mark.parametrize("own", [[], ["Makefile", ".gitlab-ci.yml", ".github/workflows/release.yml"]])
def test_what_init_wrote_is_in_no_image(repo, ci, own):
    cli("init", "--ci", ci, "-f", write(repo, own) / "matrix.yaml")
    assert len(git(repo, "ls-files", "--others").split()) >= len(own) + 2
    assert taken(repo) == {"a.py", *own}


def test_plan_lists_the_files_before_there_is_a_lock(monorepo):
    write(monorepo, {"matrix.yaml": app_matrix("app", "files: {conf: /etc/conf}"), ".gitignore": "*.log"})
    write(monorepo, ["app/a.py", "app/a.log", "conf/b", "other"])
    (image,) = cli_json("plan", "--files", "-f", monorepo / "matrix.yaml")["images"]
    assert image["files"] == [
        {"path": "app/a.py", "size": 1},
        {"path": "app/pyproject.toml", "size": len(PYPROJECT)},
        {"path": "conf/b", "size": 1},
    ]
    result = cli("plan", "--files", "-f", monorepo / "matrix.yaml")
    assert result.stdout.splitlines()[:2] == ["app-demo: files: 3, size: 0.0 MB", "  app/a.py"]
    assert "Only the project and the `files` of app-demo" in result.stderr
