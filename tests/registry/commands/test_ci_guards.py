"""Which refs the CI files let release. Each run ends where the first command after the guards would start."""

import sys

import pytest

from buildkit.commands.init import ci_files
from tests.support import forge
from tests.support.github import run_workflow
from tests.support.gitlab import run_pipeline

LET_THROUGH = "the release has started"


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    work = tmp_path_factory.mktemp("work")
    (work / "pyproject.toml").write_text('[project]\nname = "shop"\nversion = "1.2.0"\n')
    (work / "matrix.yaml").write_text("registry: registry.example/team\napps: {shop: {ray: 2.61.0}}\n")
    for ci in ("github", "gitlab"):
        ci_files.write(work / "matrix.yaml", ci)
    with forge.serving(work, tmp_path_factory.mktemp("forge") / "top") as served:
        plan = f'[ "$1" != plan ] || exec "{sys.executable}" -m buildkit "$@"'
        served.program("ray-buildkit", f'{plan}\nprintf "the release has %s" started; exit 1\n')
        served.program("docker", "cat")
        yield served, served.push()


def ending(run):
    """Return what the step that ended the run printed."""
    with pytest.raises(AssertionError) as stopped:
        run()
    return str(stopped.value)


REFS = [
    ("tags/v1.2.0", True, LET_THROUGH),
    ("heads/release-1.2", True, LET_THROUGH),
    ("heads/feature", False, "is not protected"),
    ("tags/v1.2.0", False, "is not protected"),
    *((f"tags/{tag}", True, f"The git tag is {tag}, but") for tag in ("v1.3.0", "v1.2", "v2.61.0")),
]


@pytest.mark.parametrize(("ref", "protected", "said"), [*REFS, ("heads/trunk", False, LET_THROUGH)])
def test_github_releases_only_a_protected_ref_that_agrees_with_the_version(hub, ref, protected, said):
    served, sha = hub
    event = "push" if ref.startswith("tags/") else "workflow_dispatch"
    assert said in ending(lambda: run_workflow(served, "release.yml", sha, event, ref, protected=protected))


@pytest.mark.parametrize(("ref", "protected", "said"), REFS)
def test_gitlab_releases_only_a_protected_ref_that_agrees_with_the_version(hub, ref, protected, said):
    kind, _, name = ref.partition("/")
    given = {"CI_COMMIT_TAG" if kind == "tags" else "CI_COMMIT_BRANCH": name, "REGISTRY_PASSWORD": "secret"}
    given["CI_COMMIT_REF_PROTECTED"] = str(protected).lower()
    assert said in ending(lambda: run_pipeline(*hub, "push" if kind == "tags" else "web", **given))
