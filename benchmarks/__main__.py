"""python -m benchmarks [MEASURE...]: all measures, or the named ones and those whose images they use.

Each replaces its figures in results.json as soon as it ends, so a run that fails keeps what it has measured.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks import chart, measures
from buildkit.docker.engine import Engine
from buildkit.util import files

RESULTS = Path(__file__).with_name("results.json")

by_name = {measure.__name__: measure for measure in measures.ALL}
if unknown := set(sys.argv[1:]) - by_name.keys():
    sys.exit(f"There is no measure {', '.join(sorted(unknown))}. Choose from: {', '.join(by_name)}.")
chosen = {by_name[name] for name in sys.argv[1:] or by_name}
for measure in reversed(measures.ALL):
    if measure in chosen and measure in measures.NEEDS:
        chosen.add(measures.NEEDS[measure])

engine = Engine()
figures: measures.Figures = json.loads(RESULTS.read_text()) if sys.argv[1:] and RESULTS.exists() else {}
figures |= {
    "machine": f"{engine.info.cpus} {engine.info.arch} cores",
    "engine": f"Docker {engine.info.version}, buildx {engine.buildx_version}",
}
with tempfile.TemporaryDirectory(prefix="ray-buildkit-bench-") as top:
    for measure in filter(chosen.__contains__, measures.ALL):
        measured = measure(Path(top))
        print(json.dumps(measured), flush=True)
        figures |= measured
        files.write_json(RESULTS, figures)

# Machines vary from run to run, so the ratio and the chart are made only from builds of the same run.
if measures.baseline in chosen:
    figures["arm64_speedup"] = round(figures["baseline_seconds"] / figures["cold_build_seconds"]["arm64"], 1)
    files.write_json(RESULTS, figures)
    files.write_atomic(RESULTS.with_suffix(".svg"), chart.svg(figures))
    print(f"arm64 is built {figures['arm64_speedup']} times as fast as under QEMU. See benchmarks/results.json.")
