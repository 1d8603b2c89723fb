"""Let `ray.init()` start a node under QEMU. Every Python of an emulated test suite imports this as it starts.

The raylet waits only 15 s for each port that its agent chooses, and an emulated agent takes longer to start. So the
ports are chosen beforehand, as runtime/emulator.py does for `ray start`. Nothing happens until Ray is imported.
"""

import importlib
import socket
import sys
from contextlib import ExitStack
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path
from typing import Any

PORTS = ("metrics_agent_port", "metrics_export_port", "runtime_env_agent_port", "dashboard_agent_listen_port")


def choose_ports(node: Any) -> None:
    with ExitStack() as held:
        for name in PORTS:
            if not getattr(node._ray_params, name, None):
                listener = held.enter_context(socket.create_server(("", 0)))
                setattr(node._ray_params, name, listener.getsockname()[1])
    if node_id := getattr(node, "_node_id", None):  # the raylet waits for this file even if it was told the port
        port = node._ray_params.dashboard_agent_listen_port
        Path(node._session_dir, f"dashboard_agent_listen_port_{node_id}").write_text(str(port))


def aid(module: Any) -> None:
    importlib.import_module("ray_buildkit_usercustomize")
    original = module.Node.start_raylet

    def start_raylet(node: Any, *arguments: Any, **options: Any) -> Any:
        choose_ports(node)
        return original(node, *arguments, **options)

    module.Node.start_raylet = start_raylet


class Loader(SourceFileLoader):
    def exec_module(self, module: Any) -> None:
        super().exec_module(module)
        aid(module)


class Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        spec = PathFinder.find_spec(name, path) if name == "ray._private.node" else None
        if spec and spec.origin:
            spec.loader = Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, Finder)
