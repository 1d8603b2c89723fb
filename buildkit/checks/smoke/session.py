"""One image's smoke test: the audit first, and then what the level asks for."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from shutil import rmtree

from buildkit.checks import audit
from buildkit.checks.audit import ImageSource, ScannedImage
from buildkit.checks.smoke import attempts
from buildkit.checks.smoke.suite import SUITES, Definition, SuiteRun
from buildkit.docker.engine import Engine
from buildkit.errors import BadInput
from buildkit.matrix.plan import environment
from buildkit.results import Result, failures, not_run
from buildkit.runtime.kubernetes.helper_images import HelperImages
from buildkit.runtime.lab import Lab
from buildkit.util import tasks
from buildkit.util.progress import Doing, Progress, side_by_side
from buildkit.util.settings import Mirrors


@dataclass(frozen=True)
class Tester:
    """Tests images at one level."""

    engine: Engine
    level: str
    logs: Path
    progress: Progress
    base: str
    """What the test control plane is built on."""
    mirrors: Mirrors
    alone: attempts.Alone = nullcontext

    def test(
        self,
        name: str,
        sources: Sequence[ImageSource],
        tested: set[str],
        *,
        is_ray: bool | None = None,
        crds: Path | None = None,
        suite: str | None = None,
        only_app: bool = False,
    ) -> list[Result]:
        """Results for the architectures in `tested`. Other sources serve for comparison, or as the head.

        Without a `suite`, what the image holds decides. With `only_app`, the checks that `checks_of_ray` names
        are left out, and have no result.
        """
        if self.level != "quick":
            for source in sources:  # An unset variable is refused before any work, and a secret is hidden from here on.
                environment.resolve(source.expected.test)
        is_ray = SUITES[suite].holds_ray if suite else is_ray
        with self.progress.step(f"smoke {name}") as say:
            doing = side_by_side(say)
            with doing("audit"):
                siblings, results = audit.examine(sources, tested, is_ray=is_ray)
            if self.level != "quick" and failures(results):
                results += _not_run(siblings, tested)
            elif self.level != "quick":
                definition = SUITES[suite or _suite_for(name, siblings, is_ray)]
                results += self._run(name, definition, siblings, tested, crds, doing, only_app=only_app)
        return sorted(results, key=lambda result: result.target)

    def _run(
        self,
        name: str,
        definition: Definition,
        siblings: Sequence[ScannedImage],
        tested: set[str],
        crds: Path | None,
        doing: Doing,
        *,
        only_app: bool,
    ) -> list[Result]:
        if definition.run is None:
            return []
        logs = self.logs / re.sub(r"[^\w.-]+", "_", name)
        rmtree(logs, ignore_errors=True)
        helpers = HelperImages(self.engine, self.base, self.mirrors, self.logs, self.progress)
        needed = tested | ({self.engine.info.arch} if definition.holds_ray else set())
        with Lab(self.engine, logs) as lab:
            with doing("load the image"):
                loaded = tasks.each(lab.load, [scanned for scanned in siblings if scanned.arch in needed])
            run = SuiteRun(lab, loaded, tested, self.level, helpers, crds, doing, only_app, self.progress.note)
            with lab.keeping(loaded if definition.holds_ray else ()):
                results = attempts.judge(definition, run, self.alone, self.progress)
        if failures(results):
            self.progress.warn(f"{name} failed; its containers' logs are in {logs}")
        elif not_run(results) and logs.exists():
            self.progress.warn(f"{name} could not be tested here; its containers' logs are in {logs}")
        return results


def _not_run(siblings: Sequence[ScannedImage], tested: set[str]) -> list[Result]:
    detail = "nothing was run, because the audit failed"
    targets = (scanned.source.target for scanned in siblings if scanned.arch in tested)
    return [Result(target, "run", "skipped", "static", 0.0, detail, reason="could not run") for target in targets]


def _suite_for(name: str, siblings: Sequence[ScannedImage], is_ray: bool | None) -> str:
    if any(scanned.site for scanned in siblings) if is_ray is None else is_ray:
        return "ray"
    if any(scanned.ours or scanned.which("/manager") for scanned in siblings):
        return "operator"
    raise BadInput(f"{name} holds neither Ray nor an operator's /manager.", "`ray-buildkit audit` checks any image.")
