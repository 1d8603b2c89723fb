#!/opt/ray/bin/python
"""Ray's command line, kept lean for `ray health-check`.

KubeRay runs that command in an init container fixed at 256Mi and 200m. Ray's command line would first
load its state, job and Serve commands, and through them pandas. It copes without them, so they are
hidden. Ray's own code still does the check, and every other command is left as it is.
"""

import sys

if __name__ == "__main__":
    if sys.argv[1:2] == ["health-check"]:
        for module in ("ray.serve.scripts", "ray.util.state.state_cli", "ray.dashboard.modules.job.cli"):
            sys.modules[module] = None  # type: ignore[assignment]
    from ray.scripts.scripts import main

    sys.exit(main())
