"""One image's smoke test: the audit first, and then what the level asks for."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from shutil import rmtree

from buildkit import audit, tasks
from buildkit.audit import Candidate, Half
from buildkit.engine import Engine
from buildkit.errors import BadInput
from buildkit.progress import Progress
from buildkit.results import Result, failures
from buildkit.settings import Mirrors
from buildkit.smoke import operator_checks, ray_suite
from buildkit.smoke.control_plane import Planes
from buildkit.smoke.emulator import blamed
from buildkit.smoke.lab import Lab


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
        candidates: Sequence[Candidate],
        tested: set[str],
        *,
        is_ray: bool | None = None,
        crds: Path | None = None,
    ) -> list[Result]:
        """Results for the architectures in `tested`. Other candidates serve for comparison, or as the head."""
        with self.progress.step(f"smoke {name}") as say:
            say("audit")
            halves = tasks.each(Half.read, candidates)
            is_ray = any(half.site for half in halves) if is_ray is None else is_ray
            chosen = [half for half in halves if half.arch in tested]
            results = [result for half in chosen for result in audit.judge(half, halves, is_ray=is_ray)]
            if self.level != "quick":
                results += (
                    self._not_run(chosen) if failures(results) else self._run(name, halves, tested, is_ray, crds, say)
                )
        return sorted(results, key=lambda result: result.target)

    def _not_run(self, halves: Sequence[Half]) -> list[Result]:
        reason = "nothing was run, because the audit failed"
        return [Result(half.candidate.target, "run", "skipped", "static", 0.0, reason) for half in halves]

    def _run(
        self,
        name: str,
        halves: Sequence[Half],
        tested: set[str],
        is_ray: bool,
        crds: Path | None,
        say: Callable[[str], None],
    ) -> list[Result]:
        if not is_ray and not any(half.ours or half.which("/manager") for half in halves):
            raise BadInput(
                f"{name} holds neither Ray nor an operator's /manager.", "`ray-buildkit audit` checks any image."
            )
        logs = self.logs / re.sub(r"[^\w.-]+", "_", name)
        rmtree(logs, ignore_errors=True)
        planes = Planes(self.engine, self.base, self.mirrors, self.logs, self.progress)
        needed = [half for half in halves if half.arch in tested or (is_ray and half.arch == self.engine.info.arch)]
        with Lab(self.engine, logs) as lab:
            say("load")
            subjects = tasks.each(lab.load, needed)
            if is_ray:
                results = ray_suite.run(lab, subjects, tested, self.level, planes, say)
            else:
                say("operator")
                runs = tasks.each(lambda subject: operator_checks.run(lab, subject, self.level, planes, crds), subjects)
                results = [result for run in runs for result in run]
            if failures(results):
                lab.keep_logs()
                self.progress.warn(f"{name} failed; its containers' logs are in {logs}")
        return [blamed(result) for result in results]
