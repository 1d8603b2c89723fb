"""Lock, build and test the last patch of every Ray minor, natively: `make sweep`.

A row that has passed is kept, so a run that was stopped goes on where it was.
"""

import argparse
import json
import platform
import shutil
import sys
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from packaging.version import Version

from buildkit import api
from buildkit.kuberay import known_problems
from buildkit.lock.python.ray_releases import RayIndex
from buildkit.matrix.model import Indexes
from buildkit.results import failures, not_run
from buildkit.util import arch, files, tasks
from buildkit.util.settings import Mirrors

OLDEST = Version("2.30")
FIRST_WITH_PY312 = Version("2.31")
EXTRAS = ("default", "serve", "data")
MATRIX = """\
version: 1
architectures: [{arch}]
compression: zstd  # quicker to write and to load, and the files are the same
ray:
  versions: ["{ray}"]
  python: ["{python}"]
  extras: [{extras}]
"""


@dataclass(frozen=True)
class Row:
    """How one release fared."""

    ray: str
    python: str
    problem: str
    """Empty if it passed."""
    seconds: int


def last_patches(releases: Iterable[Version], oldest: Version = OLDEST) -> list[Version]:
    """The highest release of each minor, newest first."""
    by_minor = {release.release[:2]: release for release in sorted(releases) if release >= oldest}
    return sorted(by_minor.values(), reverse=True)


def _problem(project: api.Project) -> str:
    try:
        api.lock(project)
        api.render(project)
        api.build(project)
        results = api.smoke(project)
    except api.BuildkitError as error:
        return error.cause
    return "; ".join(f"{result.check}: {result.detail}" for result in failures(results) or not_run(results)[:1])


def attempt(release: Version, folder: Path) -> Row:
    """Take one release through level standard. A failure's logs and image stay in `folder`."""
    started = time.monotonic()
    python = "3.12" if release >= FIRST_WITH_PY312 else "3.11"
    native = arch.normalize(platform.machine())
    shutil.rmtree(folder, ignore_errors=True)
    files.write_atomic(
        folder / "matrix.yaml", MATRIX.format(arch=native, ray=release, python=python, extras=", ".join(EXTRAS))
    )
    project = api.Project(folder / "matrix.yaml")
    problem = _problem(project)
    if not problem:
        shutil.rmtree(project.state)
    return Row(str(release), python, problem, round(time.monotonic() - started))


def row_of(release: Version, home: Path, *, again: bool) -> Row:
    """The kept row if it passed, and else a new one."""
    path = home / f"{release}.json"
    if path.exists() and not again:
        kept = Row(**json.loads(path.read_text("utf-8")))
        if not kept.problem:
            return kept
    row = attempt(release, home / str(release))
    files.write_json(path, asdict(row))
    print(f"{row.ray}: {row.problem or 'passed'} ({row.seconds} s)", file=sys.stderr, flush=True)
    return row


def table(rows: Iterable[Row]) -> str:
    """The rows as Markdown, with what `lock` does for each release and what `plan` says of it."""
    lines = ["| Ray | Python | `standard` | `lock` adds or holds back | `plan` warns of |", "|---|---|---|---|---|"]
    for row in rows:
        held = [constraint.allowed for constraint in known_problems.constraints(row.ray, EXTRAS)]
        mended = ", ".join(f"`{each}`" for each in (*known_problems.undeclared(row.ray, EXTRAS), *held))
        warned = ", ".join(problem.id for problem in known_problems.of(row.ray) if problem.plan)
        result = " ".join(row.problem.replace("|", r"\|").split()) or "passed"
        lines.append(f"| {row.ray} | {row.python} | {result} | {mended} | {warned} |")
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="*", type=Version, help="only these")
    parser.add_argument("--again", action="store_true", help="also those that have passed")
    parser.add_argument("--jobs", type=int, default=2, help="how many releases at once")
    parser.add_argument("--home", type=Path, default=Path(".ray-buildkit/sweep"), help="where the rows are kept")
    options = parser.parse_args()
    releases = options.releases or last_patches(RayIndex(Mirrors.choose(Indexes()).python).releases())
    rows = tasks.each(lambda release: row_of(release, options.home, again=options.again), releases, options.jobs)
    print(table(rows))
    return 1 if any(row.problem for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
