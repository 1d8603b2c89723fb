"""What the release that wrote format 1 meant by its files and results. Nothing here may change."""

from buildkit.matrix.model import Contents
from buildkit.util import files

_STEPS = (
    *("online.sh", "tools.sh", "tools.txt", "install_conda.py", "seal.py"),
    *("system_layer.sh", "bytecode.py", "python_layer.py", "wheel_layer.py", "launcher.py"),
)
RENDERED = ("Dockerfile", *(f"steps/{name}" for name in _STEPS))
"""What it wrote beside a lock."""
OVERRIDABLE = "operator-"
"""The ids that an option could bring about, so that no matrix need list them."""

CHECKS = (
    *("platform", "elf-machine", "entrypoint", "user", "size-budget", "ray-version", "bytecode"),
    *("path-login-shell", "path-shell", "path-exec", "wget", "default-extra", "cli-commands", "node-start"),
    *("probe-raylet", "probe-gcs", "probe-http", "task", "cross-arch", "restricted", "init-closed-port"),
    *("init-live-head", "node-stays-up", "job", "serve", "runtime-env", "operator-starts"),
)
"""Those that a pass at their level implied, beside the matrix's own. Others could be skipped for want of a program."""
MAY_NOT_APPLY = ("size-budget", "probe-gcs", "probe-http", "cross-arch", "job", "serve")
_CODE = "b6a3ba66871d08d3e8eddb284d522ac97853398df85c3de0d2935fec88cc3de0"


def suite(contents: Contents) -> str:
    """The hash by which its receipts and lists named their checks."""
    own = contents.model_dump(mode="json", include={"checks", "allow_foreign", "size_budget_mb"})
    return files.hash_value([_CODE, own])
