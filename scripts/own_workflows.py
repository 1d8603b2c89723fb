"""Write this repository's own release and patch workflows. They install ray-buildkit from their own checkout."""

from pathlib import Path

from buildkit import matrix
from buildkit.commands.init.ci_files import needs, registries
from buildkit.commands.init.ci_files.rendering import Setting
from buildkit.matrix.planner import make_plan

ROOT = Path(__file__).resolve().parent.parent


def workflows() -> dict[Path, str]:
    """Return each file's text. Pull requests are covered by ci.yml, which is written by hand."""
    file = matrix.load(ROOT / "matrix.yaml")
    plan = make_plan(file)
    setting = Setting(needs.of(file, plan, ROOT), registries.of(plan.default.repository, "github", ""), source=".")
    return {ROOT / ".github/workflows" / name: setting.render(name) for name in ("release.yml", "patch.yml")}


if __name__ == "__main__":
    for path, text in workflows().items():
        path.write_text(text, "utf-8")
