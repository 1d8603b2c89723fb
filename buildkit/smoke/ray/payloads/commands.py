"""Load Ray's command line and then the modules named, in one process: under QEMU each takes half a minute."""

import importlib
import sys

from ray.scripts.scripts import cli

cli.main(["--help"], standalone_mode=False)
for module in sys.argv[1:]:  # the command line hides why one of these does not load
    importlib.import_module(module)
if "job" not in cli.commands:
    sys.exit("`ray job` is missing")
