"""Old names of `check`, `e2e` and the deploy files."""

from buildkit._old import Moved

MOVED = Moved(
    modules={"known_problems": ["kuberay.known_problems"]},
    names={
        "release.record": {name: f"_old.recorded_images:{name}" for name in ("deploy_files", "helm_values")},
        "e2e.manifests": {name: f"e2e.applying:{name}" for name in ("require_namespaced", "run")},
        "cli.checking": {"check": "cli.clusters:check"},
    },
)
