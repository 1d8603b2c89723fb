"""The CI files and our scripts pass their linters."""

from buildkit.commands.init import ci_files
from buildkit.commands.init.ci_files import toolkit
from tests.support.ci_projects import APP, EVERYTHING, RAY, REGISTRIES, SOURCE, parsed, project
from tests.support.tools import ROOT, program, run


def test_every_variant_passes_actionlint_zizmor_and_gitlabs_schema(tmp_path, monkeypatch):
    cases = [(registry, matrix) for registry in REGISTRIES for matrix in (APP, EVERYTHING)]
    cases += [("ghcr.io/team", RAY + f"architectures: {arch}\n") for arch in ("amd64", "arm64")]
    for number, (registry, matrix) in enumerate(cases):
        path = project(tmp_path / str(number) / ("l'été 1" if number % 3 else ""), matrix, registry)
        run("git", "init", tmp_path / str(number))
        if number > 6:
            (path.parent / "deploy/kustomization.yaml").touch()
        monkeypatch.setattr(toolkit, "source", lambda source=SOURCE if number % 4 else None: toolkit.Source(source))
        ci_files.write(path, "github")
        ci_files.write(path, "gitlab")
    workflows = [*tmp_path.glob("*/.github/workflows/*.yml"), *(ROOT / ".github/workflows").glob("*.yml")]
    pipelines = [*tmp_path.glob("*/.gitlab-ci.yml"), *tmp_path.glob("*/.gitlab/*.yml")]
    assert (len(workflows), len(pipelines)) == (3 * len(cases) + 3, len(cases))
    # GitHub has had `queue` since May 2026, which is after actionlint 1.7.12.
    run(program("actionlint"), "-shellcheck=", '-ignore=unexpected key "queue" for "concurrency"', *workflows)
    run(program("zizmor"), "--offline", "--persona=pedantic", *workflows)
    run(program("check-jsonschema"), "--builtin-schema", "vendor.gitlab-ci", *pipelines)

    steps = [step for path in workflows for job in parsed(path)["jobs"].values() for step in job["steps"]]
    scripts = {step["run"] for step in steps if "run" in step}
    assert not [script for script in scripts if "${{" in script]
    for job in (job for path in pipelines for job in parsed(path).values()):
        scripts.add("\n".join([*job.get("before_script", ()), *job.get("script", ())]))
    for number, script in enumerate(scripts):
        (tmp_path / f"{number}.sh").write_text(script)
    # SC2016 objects to a variable in single quotes, which git's credential helper needs.
    run(program("shellcheck"), "--shell=bash", "--exclude=SC2016", *tmp_path.glob("*.sh"))


def test_our_scripts_pass_shellcheck():
    scripts = ["sandbox", "base-image", "make-venv", "with-test-programs"]
    run(program("shellcheck"), "--external-sources", ".ci/run", *(f"scripts/{name}" for name in scripts), cwd=ROOT)
    run("shellcheck", "--shell=sh", "--severity=warning", *(ROOT / "buildkit/recipes/steps").glob("*.sh"))
