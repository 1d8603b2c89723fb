"""Old names of `check`, `e2e` and the deploy files."""

from buildkit._old import Moved

MOVED = Moved(
    modules={"known_problems": ["kuberay.known_problems"]},
    names={
        "release.record": {name: f"release.handouts:{name}" for name in ("deploy_files", "helm_values")},
        "cli.checking": {"check": "cli.clusters:check"},
    },
)
