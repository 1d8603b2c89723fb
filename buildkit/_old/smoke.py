"""Old names of the audit and the smoke tests."""

from buildkit._old import Moved

_RENAMED = {"Half": "audit.scanned:ScannedImage", "Candidate": "audit.scanned:ImageSource"}


MOVED = Moved(
    modules={
        **{
            f"smoke.{name}": [f"smoke.ray.{name}"]
            for name in ("autoscaler_checks", "driver", "node_checks", "payloads", "scaled_cluster", "shell_checks")
        },
        "audit.half": ["audit.scanned"],
        "lookup": ["audit.lookup"],
        "smoke.kuberay": ["smoke.ray.nodes", "kuberay.pods"],
        "smoke.operator_checks": ["smoke.operator.checks"],
        "smoke.ray.app_checks": ["_old.app_serves"],
        "smoke.ray_suite": ["smoke.ray.order"],
    },
    names={
        "audit": _RENAMED,
        "audit.scanned": _RENAMED,
        "smoke.control_plane": {"Planes": "smoke.control_plane:ControlPlanes"},
        "smoke.lab": {"Subject": "smoke.lab:LoadedImage"},
        "smoke.ray.node_checks": {
            "Trial": "smoke.ray.node_checks:ClusterMember",
            **{name: f"smoke.ray.init_checks:{name}" for name in ("INIT", "init_closed_port", "init_live_head")},
        },
    },
    reworded={
        "audit": ["judge"],
        "audit.scanned": ["ScannedImage", "ScannedImage.read"],
        "smoke.emulator": ["require_emulator"],
        "smoke.lab": ["LoadedImage", "Lab.load", "Lab.run", "emulator_env"],
        "smoke.operator.checks": ["Deployment", "run"],
        "smoke.ray.autoscaler_checks": ["run"],
        "smoke.ray.node_checks": ["ClusterMember"],
        "smoke.ray.nodes": ["Node", "Cluster.start"],
        "smoke.ray.order": ["run"],
        "smoke.ray.scaled_cluster": ["ScaledCluster"],
        "smoke.ray.shell_checks": ["Shell"],
        "smoke.session": ["Tester.test"],
    },
)
