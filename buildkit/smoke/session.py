"""One image's smoke test: the audit first, and then what the level asks for."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from shutil import rmtree

from buildkit import audit
from buildkit.audit import ImageSource, ScannedImage
from buildkit.docker.engine import Engine
from buildkit.errors import BadInput
from buildkit.results import Result, failures
from buildkit.smoke.control_plane import ControlPlanes
from buildkit.smoke.emulator import blamed
from buildkit.smoke.lab import Lab
from buildkit.smoke.operator import checks as operator_checks
from buildkit.smoke.ray import order as ray_suite
from buildkit.util import tasks
from buildkit.util.progress import Progress
from buildkit.util.settings import Mirrors


@dataclass(frozen=True)
class Tester:
    engine: Engine
    level: str
    logs: Path
    progress: Progress
    base: str
    """What the test control plane is built on."""
    mirrors: Mirrors

    def test(
        self,
        name: str,
        sources: Sequence[ImageSource],
        tested: set[str],
        *,
        is_ray: bool | None = None,
        crds: Path | None = None,
    ) -> list[Result]:
        """Results for the architectures in `tested`. Other candidates serve for comparison, or as the head."""
        with self.progress.step(f"smoke {name}") as say:
            say("audit")
            siblings = tasks.each(ScannedImage.read, sources)
            is_ray = any(scanned.site for scanned in siblings) if is_ray is None else is_ray
            chosen = [scanned for scanned in siblings if scanned.arch in tested]
            results = [result for scanned in chosen for result in audit.judge(scanned, siblings, is_ray=is_ray)]
            if self.level != "quick":
                results += (
                    self._not_run(chosen) if failures(results) else self._run(name, siblings, tested, is_ray, crds, say)
                )
        return sorted(results, key=lambda result: result.target)

    def _not_run(self, siblings: Sequence[ScannedImage]) -> list[Result]:
        reason = "nothing was run, because the audit failed"
        return [Result(scanned.source.target, "run", "skipped", "static", 0.0, reason) for scanned in siblings]

    def _run(
        self,
        name: str,
        siblings: Sequence[ScannedImage],
        tested: set[str],
        is_ray: bool,
        crds: Path | None,
        say: Callable[[str], None],
    ) -> list[Result]:
        if not is_ray and not any(scanned.ours or scanned.which("/manager") for scanned in siblings):
            raise BadInput(
                f"{name} holds neither Ray nor an operator's /manager.", "`ray-buildkit audit` checks any image."
            )
        logs = self.logs / re.sub(r"[^\w.-]+", "_", name)
        rmtree(logs, ignore_errors=True)
        planes = ControlPlanes(self.engine, self.base, self.mirrors, self.logs, self.progress)
        needed = [
            scanned
            for scanned in siblings
            if scanned.arch in tested or (is_ray and scanned.arch == self.engine.info.arch)
        ]
        with Lab(self.engine, logs) as lab:
            say("load")
            all_loaded = tasks.each(lab.load, needed)
            if is_ray:
                results = ray_suite.run(lab, all_loaded, tested, self.level, planes, say)
            else:
                say("operator")
                runs = tasks.each(lambda loaded: operator_checks.run(lab, loaded, self.level, planes, crds), all_loaded)
                results = [result for run in runs for result in run]
            if failures(results):
                lab.keep_logs()
                self.progress.warn(f"{name} failed; its containers' logs are in {logs}")
        return [blamed(result) for result in results]
