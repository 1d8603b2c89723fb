"""Fail unless `ray` is on PATH and this Python has Ray. Ray is not imported: that is slow under QEMU."""

import importlib.util
import os
import shutil
import sys

if not shutil.which("ray"):
    sys.exit(f"ray is not on PATH ({os.environ.get('PATH')})")
if not importlib.util.find_spec("ray"):
    sys.exit(f"python is {sys.executable}, which has no Ray")
