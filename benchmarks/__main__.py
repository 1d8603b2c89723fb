"""python -m benchmarks [MEASURE...]: all measures, or the named ones.

Each takes both sides of its ratios itself, and replaces its figures in results.json as soon as it ends.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks import builds, embedder, launcher, loops, torch_app
from buildkit.docker.engine import Engine
from buildkit.util import files

RESULTS = Path(__file__).with_name("results.json")
MEASURES = (
    *(torch_app.torch_app, embedder.embedder, loops.layer_search, builds.cold_builds, loops.make_images),
    *(loops.plan, loops.noop_release, launcher.launcher, builds.by_hand_under_qemu, torch_app.torch_pull),
)

by_name = {measure.__name__: measure for measure in MEASURES}
if unknown := set(sys.argv[1:]) - by_name.keys():
    sys.exit(f"There is no measure {', '.join(sorted(unknown))}. Choose from: {', '.join(by_name)}.")

engine = Engine()
figures = json.loads(RESULTS.read_text()) if sys.argv[1:] and RESULTS.exists() else {}
figures |= {
    "machine": f"{engine.info.cpus} {engine.info.arch} cores",
    "engine": f"Docker {engine.info.version}, buildx {engine.buildx_version}",
}
with tempfile.TemporaryDirectory(prefix="ray-buildkit-bench-") as top:
    for name in sys.argv[1:] or by_name:
        figures[name] = by_name[name](Path(top))
        print(json.dumps({name: figures[name]}), flush=True)
        files.write_json(RESULTS, figures)
