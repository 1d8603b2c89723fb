"""Load Ray's command line, then its commands' modules, then the extras': under QEMU each takes half a minute alone."""

import importlib
import importlib.util
import sys

from ray.scripts.scripts import cli

commands, compiled = (names.split(",") for names in sys.argv[1:])
cli.main(["--help"], standalone_mode=False)
for module in commands:  # the command line hides why one of these does not load
    importlib.import_module(module)
if "job" not in cli.commands:
    sys.exit("`ray job` is missing")
print("The commands have loaded.", flush=True)

for module in compiled:
    if importlib.util.find_spec(module.partition(".")[0]):
        importlib.import_module(module)
