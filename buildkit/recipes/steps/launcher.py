#!/opt/ray/bin/python
"""Ray's command line, kept lean for the two commands that every Pod runs.

It would first load its state, job and Serve commands, and through them pandas. That is too much for KubeRay's init
container, which is fixed at 256Mi and 200m, and `ray start --block` would hold it for as long as the Pod lives. Ray
copes without those commands, so they are hidden. Its own code does the work, and other commands are left as they are.
"""

import sys

if __name__ == "__main__":
    if sys.argv[1:2] in (["health-check"], ["start"]):
        hidden = ("ray.serve.scripts", "ray.util.state.state_cli", "ray.dashboard.modules.job.cli")
        sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    from ray.scripts.scripts import main

    sys.exit(main())
