"""python -m benchmarks [MEASURE...]: with names, only those are run and printed, and no file is written."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks import chart, measures
from buildkit import files
from buildkit.engine import Engine

engine, names = Engine(), sys.argv[1:]
figures: measures.Figures = {
    "machine": f"{engine.info.cpus} {engine.info.arch} cores",
    "engine": f"Docker {engine.info.version}, buildx {engine.buildx_version}",
}
with tempfile.TemporaryDirectory(prefix="ray-buildkit-bench-") as top:
    for measure in measures.ALL:
        if not names or measure.__name__ in names:
            measured = measure(Path(top))
            print(json.dumps(measured), flush=True)
            figures |= measured

if not names:
    figures["arm64_speedup"] = round(figures["baseline_seconds"] / figures["cold_build_seconds"]["arm64"], 1)
    files.write_json(Path(__file__).with_name("results.json"), figures)
    files.write_atomic(Path(__file__).with_name("results.svg"), chart.svg(figures))
    print(f"arm64 is built {figures['arm64_speedup']} times as fast as under QEMU. See benchmarks/results.json.")
