"""A revision takes its version's tags only with the source that the version was published with."""

import json
import secrets
from dataclasses import replace

import pytest

from buildkit.lock import files, revisions
from buildkit.registry import manifests
from buildkit.registry.manifests import Manifest
from buildkit.registry.registry import Registries
from buildkit.state.current import Builds
from buildkit.state.project import Project
from buildkit.state.receipts import Receipt
from tests.support import images
from tests.support.builds import RAY
from tests.support.git import commit
from tests.support.images import Link, Moded
from tests.support.tools import as_if_locked_today, cli, cli_json, copy_lock, edit

APP = "app-greeter"
CODE = "src/greeter/api.py"


class Team:
    """The people who work on one image of a project."""

    def __init__(self, project, glob):
        self.root, self._overrides, self._glob = project.root, project.overrides, glob
        self.repository = Registries().repository(self.open()[1].repository)

    def open(self):
        project = Project(self.root / "matrix.yaml", self._overrides)
        return project, project.plan.select([self._glob])[0].image

    def write(self, name, text="# unreleased\n"):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.root / name).open("a") as out:
            out.write(text)

    def patch(self):
        """Raise the revision as `patch` and the migration do. Whatever else the lock holds stays."""
        project, image = self.open()
        lock = files.read(project.folder(image))[0]
        files.write(project.folder(image), revisions.with_number(lock, image, image.revision + 1))

    def publish(self, *options, status=0, layers=(), **settings):
        """Publish a new build, whose top layers are these."""
        cli("render")
        project, image = self.open()
        for target in image.targets:
            made = images.make(project.store, target.arch, {"dependencies": secrets.token_hex()}, *layers, **settings)
            stack, evidence = Manifest.read(project.store, made).layers, images.evidence(target, made.digest)
            project.save(Receipt(target.id, Builds(project).fingerprint(target), made, stack, smoke=evidence))
        return cli("publish", image.id, *options, status=status).stderr

    def tags(self):
        return images.held(self.repository.name, self.repository.tags())

    def refused(self, *options, **more):
        before, said = self.tags(), self.publish(*options, status=1, **more)
        assert self.tags() == before
        return said

    def forget_source_hash(self):
        """Make the published lists look as an earlier release wrote them."""
        for tag in self.repository.tags():
            listed = json.loads(self.repository.manifest(self.repository.resolve(tag)))
            del listed["annotations"]["io.ray-buildkit.source"]
            self.repository.push_manifest(manifests.encode(listed), manifests.INDEX, tag)


@pytest.fixture
def team(app):
    team = Team(app, APP)
    team.write("conf/settings.ini", "[shop]\n")
    team.write("tool.sh", "true\n")
    (app.root / "current").symlink_to("tool.sh")
    edit(app.file.path, "project: .", "project: ., files: {conf: /etc/shop}")
    return team


@pytest.fixture
def operator(app):
    team = Team(app, APP)
    team.write("operator/go.mod", "module example.com/operator\n\ngo 1.24\n")
    team.write("operator/main.go", "package main\n\nfunc main() {}\n")
    team.write("matrix.yaml", "operator: {version: v0.1.0, source: operator}\n")
    copy_lock("operator-v0.1.0", app.dockerfiles / "operator-v0.1.0")
    as_if_locked_today(Project(app.file.path))
    return Team(app, "operator-*")


def layers_of(root):
    """Return the two top layers that release 65945cb made of this project."""
    own = {}
    for path in root.rglob("*"):
        name = path.relative_to(root).as_posix()
        if path.is_symlink():
            own[f"home/ray/app/{name}"] = Link(str(path.readlink()))
        elif path.is_file() and not name.startswith((".ray-buildkit/", "dockerfiles/")):
            own[f"home/ray/app/{name}"] = Moded(path.read_bytes(), path.stat().st_mode & 0o777)
    own |= {f"{images.SITE}/ray-buildkit-project.pth": "", "home/ray/app/src/greeter/__pycache__/api.pyc": ""}
    return {"etc/shop/settings.ini": Moded((root / "conf/settings.ini").read_bytes(), 0o644)}, own


@pytest.fixture(params=["today", pytest.param("an earlier release", marks=pytest.mark.extended)])
def released(request, team):
    team.publish(layers=layers_of(team.root))
    if request.param != "today":
        team.forget_source_hash()
    team.patch()
    return team


EDITS = {
    "code": lambda team: team.write(CODE),
    "a new module": lambda team: team.write("src/greeter/new.py"),
    "a deleted file": lambda team: (team.root / CODE).unlink(),
    "a mode": lambda team: (team.root / "tool.sh").chmod(0o755),
    "a copied file": lambda team: team.write("conf/settings.ini"),
    "data with the name of a lock": lambda team: team.write("src/greeter/requirements.txt"),
}


@pytest.mark.parametrize("change", EDITS)
def test_a_patch_does_not_publish_an_edit_under_the_version(released, change):
    EDITS[change](released)
    assert f"lock --revision 1 {APP}" in released.refused("--overwrite")


def test_a_patch_of_the_dependency_files_takes_the_tags(released):
    before = released.tags()
    for name in ("pyproject.toml", "requirements/dev.txt"):
        released.write(name, "# moved\n")
    released.publish()
    after = released.tags()
    assert after["0.1.0"] == after["latest"] == after["0.1.0-r1"] != after["0.1.0-r0"] == before["0.1.0"]


def test_a_dry_run_and_a_pull_requests_diff_tell_of_the_refusal(released):
    released.write(CODE)
    released.refused("--dry-run")
    (image,) = cli_json("publish", APP, "--dry-run", status=1)["images"]
    assert {"0.1.0", "latest"} <= {change["tag"] for change in image["changes"] if change.get("conflict")}
    assert "This revision will not be published" in cli("diff", "--published", "--markdown", APP).stdout


def test_consent_is_for_one_revision_and_one_state_of_the_source(team):
    team.publish()
    team.write(CODE)
    cli("lock", "--revision", "next", APP)
    consented = (team.root / CODE).read_text()
    team.write(CODE)
    team.refused()
    (team.root / CODE).write_text(consented)
    team.patch()
    team.refused()
    cli("lock", "--revision", "2", APP)
    team.publish()
    team.patch()
    team.publish()
    assert team.tags()["0.1.0"] == team.tags()["0.1.0-r3"]


def test_a_new_version_needs_no_consent(released):
    released.write(CODE)
    edit(released.root / "matrix.yaml", "project: .", "project: ., version: 0.2.0")
    released.publish()
    assert released.tags()["latest"] == released.tags()["0.2.0"]


def test_an_earlier_image_that_does_not_show_its_source_stops_the_release(team):
    team.publish()
    team.forget_source_hash()
    team.patch()
    assert "does not say which source" in team.refused()


@pytest.fixture
def ray(project):
    """A Ray image with no app, which copies a folder."""
    team = Team(project, RAY)
    for name in ("conf/settings.ini", "conf/other.ini"):
        team.write(name, "[shop]\n")
    team.write("matrix.yaml", "  files: {conf: /etc/shop}\n")
    return team


def copied_layer(root):
    return {f"etc/shop/{path.name}": Moded(path.read_bytes(), 0o644) for path in (root / "conf").iterdir()}


@pytest.mark.parametrize("published", ["today", pytest.param("by an earlier release", marks=pytest.mark.extended)])
def test_the_files_of_a_ray_image_are_held_to_the_same_rule(ray, published):
    ray.publish(layers=[copied_layer(ray.root), {"of-a-template": ""}])
    if published != "today":
        ray.forget_source_hash()
    ray.patch()
    other = ray.root / "conf/other.ini"
    for change in (lambda: ray.write("conf/other.ini"), other.unlink):
        change()
        said = ray.refused("--overwrite")
        assert f"lock --revision 1 {RAY}" in said and "a new version" not in said
    other.write_text("[shop]\n")
    ray.publish()
    ray.patch()
    ray.write("conf/new.ini")
    ray.refused()
    cli("lock", "--revision", "2", RAY)
    ray.publish()
    assert ray.tags()["2.61.0"] == ray.tags()["2.61.0-r2"]


def test_a_local_package_of_a_ray_image_is_held_to_the_same_rule(project):
    ray, folder = Team(project, RAY), project.dockerfiles / RAY
    ray.write("lib/pyproject.toml", '[project]\nname = "lib"\nversion = "1"\n')
    ray.write("lib/lib.py")
    lock = files.read(folder)[0]
    files.write(folder, replace(lock, lists={**lock.lists, files.SOURCE: '# {"folder": "lib"}\nlib\n'}))
    ray.publish()
    ray.patch()
    ray.write("lib/pyproject.toml", "# moved\n")
    ray.publish()
    ray.patch()
    ray.write("lib/lib.py")
    assert "the source has changed" in ray.refused()


def test_a_ray_image_with_none_of_the_teams_files_needs_no_consent_until_it_gets_some(project):
    ray = Team(project, RAY)
    ray.publish()
    assert b"io.ray-buildkit.source" not in ray.repository.manifest(ray.repository.resolve("2.61.0"))
    ray.patch()
    ray.write("unrelated.py")
    ray.publish()
    ray.patch()
    ray.write("matrix.yaml", "  files: {unrelated.py: /opt/}\n")
    assert "unrelated.py is new" in ray.refused()


def test_the_operators_source_is_held_to_the_same_rule(operator):
    operator.publish()
    operator.patch()
    operator.write("operator/go.sum", "\n")
    operator.publish()
    operator.patch()
    operator.write("operator/main.go", "// unreleased\n")
    operator.refused()
    cli("lock", "--revision", "2", "operator-*")
    operator.publish()


def test_an_earlier_operator_is_known_by_its_program(operator):
    operator.publish(layers=[{"manager": "first"}])
    operator.forget_source_hash()
    operator.patch()
    operator.refused(layers=[{"manager": "second"}])
    operator.publish(layers=[{"manager": "first"}])


@pytest.mark.parametrize("change", ["code", "a deleted file", "a mode", "a copied file", "the matrix"])
def test_a_commits_tag_is_refused_while_the_images_files_differ_from_it(team, change):
    sha = commit(team.root)
    EDITS.get(change, lambda team: team.write("matrix.yaml"))(team)
    assert "names the current commit" in cli("release", APP, "--tag", sha, status=2).stderr
    spellings = (sha[:7], sha[:5], f"sha-{sha[:12]}", f"1.0-3-g{sha[:8]}", f"build{sha[:7].upper()}")
    for tag in spellings if change == "code" else ():
        assert "names the current commit" in cli("publish", APP, "--tag", tag, status=2).stderr
    assert team.tags() == {}
    team.publish("--tag", "try-this")
    team.publish("--tag", f"sha-{commit(team.root)}")
