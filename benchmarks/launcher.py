"""`ray health-check` in KubeRay's init container."""

from pathlib import Path

from benchmarks.harness import NOW, Figures
from buildkit.checks.audit import ScannedImage
from buildkit.checks.audit.lookup import in_store
from buildkit.docker.engine import Engine
from buildkit.kuberay import pods
from buildkit.runtime.lab import Lab
from buildkit.runtime.nodes import Cluster
from buildkit.state.project import Project
from buildkit.util import tasks

_TIME_LAUNCHER = """
started=$EPOCHREALTIME; "${@:2}" health-check --address "$1" >/dev/null 2>&1; code=$?; cd /sys/fs/cgroup
echo $code $started $EPOCHREALTIME $(cat memory.peak memory/memory.max_usage_in_bytes 2>/dev/null)
"""
_LAUNCHERS = {
    "ours": ["ray"],
    "stock": ["python", "-c", "import sys; from ray.scripts.scripts import main; sys.exit(main())"],
}


def launcher(top: Path) -> Figures:
    """Ours against Ray's own entry point, in the same image, under the init container's limits."""
    engine, projects = Engine(), []
    only = f"architectures: {engine.info.arch}\n"
    for name, extras, version in (("launcher", "default, serve, data", "2.61.0"), ("other-ray", "default", "2.58.2")):
        matrix = NOW.project(top / name, extras, only) / "matrix.yaml"
        matrix.write_text(matrix.read_text().replace("2.61.0", version))
        for command in ("lock", "render", "build"):
            NOW(matrix.parent, command, "ray-*")
        projects.append(Project(matrix))
    with Lab(engine, top) as lab:
        subject, other = (lab.load(ScannedImage(in_store(p, p.plan.images[0].id)[0])) for p in projects)
        live, older = Cluster(lab, patient=False), Cluster(lab, patient=False)
        older.token = live.token
        for cluster, head in ((live, subject), (older, other)):
            node = cluster.start(head)
            assert node.wait_until_started() and node.probe(pods.RAYLET_PROBE, 60)

        def measure(name: str, address: str) -> Figures:
            command = ["/bin/bash", "-c", _TIME_LAUNCHER, "time", address, *_LAUNCHERS[name]]
            container = lab.run(subject, name, command, live.env, **pods.INIT_LIMITS)
            container.finish(600)
            code, started, ended, peak = container.logs().split()[:4]
            return {
                "status": int(code),
                "seconds": round(float(ended) - float(started), 1),
                "peak_mib": round(int(peak) / 2**20),
            }

        # Files that a container is the first to read count as its memory, so the page cache is warmed.
        lab.run(subject, "warm", [*_LAUNCHERS["stock"], "--help"]).finish(120)
        addresses = {
            "live_head": live.address,
            "closed_port": live.address.replace(":6379", ":1"),
            "other_version": older.address,
        }
        cases = [(name, case) for case in addresses for name in _LAUNCHERS]
        measured = tasks.each(lambda each: measure(each[0], addresses[each[1]]), cases, limit=2)
    figures: Figures = {case: {} for case in addresses}
    for (name, case), figure in zip(cases, measured, strict=True):
        figures[case][name] = figure
    return figures
