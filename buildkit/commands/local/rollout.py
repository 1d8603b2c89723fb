"""Deploy a Serve config on the node, scaled down to fit, and follow it until it runs or fails."""

import secrets
from copy import deepcopy
from typing import Any

from buildkit.commands.local.serve_node import HTTP_PORT, LEAST_CPUS, ServeNode
from buildkit.kuberay import serve_config
from buildkit.kuberay.serve_config import Config
from buildkit.runtime import emulator

_VARIABLE = "RAY_BUILDKIT_RELOAD"


def _for_this_node(config: Config, mark: str) -> Config:
    """A new value of a variable makes Serve import each application again, in new processes."""
    config = deepcopy(config)
    config.pop("proxy_location", None)
    # Ray says what is wrong with a part that is no mapping.
    if isinstance(http := config.get("http_options") or {}, dict):
        config["http_options"] = http | {"host": "127.0.0.1", "port": HTTP_PORT}
    for application in config["applications"]:
        runtime_env = application.get("runtime_env") or {}
        if isinstance(runtime_env, dict) and isinstance(variables := runtime_env.get("env_vars") or {}, dict):
            application["runtime_env"] = runtime_env | {"env_vars": variables | {_VARIABLE: mark}}
    return config


def _for_emulation(config: Config) -> Config:
    """Give each deployment that the config lists the time that its health checks need under QEMU."""
    config = deepcopy(config)
    for application in config["applications"]:
        for deployment in application["deployments"]:
            deployment |= emulator.PATIENT_REPLICA
    return config


def _mark_of(deployment: Config) -> object:
    runtime_env = (deployment.get("ray_actor_options") or {}).get("runtime_env") or {}
    return (runtime_env.get("env_vars") or {}).get(_VARIABLE)


class Rollout:
    """One deployment of the code as it is now."""

    def __init__(self, node: ServeNode, config: Config, *, is_emulated: bool = False) -> None:
        self.routes = serve_config.routes(config)
        self.is_running = False
        self.problem: str | None = None
        self._node = node
        self._is_emulated = is_emulated
        self._mark = secrets.token_hex(4)
        self._config = _for_this_node(config, self._mark)
        self._names = [serve_config.name_of(application) for application in config["applications"]]
        self._has_seen_the_code = False
        scaled = serve_config.scale_down(self._config)
        self.changes = scaled.changes
        node.deploy(scaled.config)

    def advance(self) -> None:
        """Wait a moment for the node's next report, and act on it."""
        report = self._node.report()
        if report is None:
            return
        if "refused" in report:
            self.problem = f"Ray refuses the Serve config: {report['refused']}"
            return
        applications: dict[str, Any] = {name: report["applications"].get(name) for name in self._names}
        if not all(applications.values()):
            return
        for name, application in applications.items():
            if application["status"] == "DEPLOY_FAILED":
                self.problem = f"the application {name} did not start: {application['message']}"
                return
        running = {name: application["deployments"] for name, application in applications.items()}
        if not all(found and all(_mark_of(each) == self._mark for each in found) for found in running.values()):
            return  # Serve is still importing the code
        if not self._has_seen_the_code:
            self._has_seen_the_code = True
            # Only now is it known what the deployments ask for in their code.
            scaled = serve_config.scale_down(self._config, running)
            if self._is_emulated or scaled.changes != self.changes or sum(map(len, running.values())) > LEAST_CPUS:
                self.changes = scaled.changes
                self._node.deploy(_for_emulation(scaled.config) if self._is_emulated else scaled.config)
                return
        if all(each["status"] == "RUNNING" and each["settled"] for each in applications.values()):
            self.is_running = True
