"""Run an app on one Ray node on this machine, until Ctrl-C."""

import socket
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from buildkit.commands.local import container, relay, serve_node
from buildkit.commands.local.container import LocalImage
from buildkit.commands.local.edits import Watcher
from buildkit.commands.local.rollout import Rollout
from buildkit.errors import BadInput, Failure, NotReady, first_few
from buildkit.kuberay import serve_config
from buildkit.kuberay.serve_config import Config
from buildkit.matrix.plan import environment
from buildkit.matrix.plan.images import Image
from buildkit.release.pipeline import Pipeline
from buildkit.state.project import Project
from buildkit.util import yamlfile
from buildkit.util.progress import Progress


@dataclass(frozen=True)
class Serving:
    """Where a running app answers."""

    target: str
    digest: str
    url: str
    routes: Mapping[str, str]
    """The route prefix of each application, by its name."""
    dashboard: str | None
    """None if the image's Ray is too old to ask for a token."""
    token: str | None


def _app_to_serve(project: Project, name: str | None) -> tuple[Image, Config]:
    images = [container.one_image(project, name)] if name else project.plan.images
    served = [(image, image.application.config) for image in images if image.application and image.application.config]
    if not served:
        raise BadInput(
            f"{images[0].id} has no Serve application." if name else "no app of the matrix has a Serve application.",
            "Under `apps`, give `serve` an import path or a Serve config. `ray-buildkit run` runs any other command.",
        )
    if len(served) > 1:
        ids = [image.id for image, _ in served]
        raise BadInput(f"several apps can be served: {first_few(ids)}.", f"Name one: ray-buildkit serve {ids[0]}")
    return served[0]


def _config_file(project: Project, image: Image) -> Path | None:
    if image.application is None or image.application.serve_config is None:
        return None
    return project.root / str(project.matrix.apps[image.application.name].serve)


def _dashboard_listener() -> socket.socket:
    try:
        return relay.listen(serve_node.DASHBOARD_PORT)
    except NotReady:
        return relay.listen(0)


def serve(
    pipeline: Pipeline,
    app: str | None = None,
    *,
    arch: str | None = None,
    port: int = serve_node.HTTP_PORT,
    watch: bool = False,
    offline: bool = False,
    on_ready: Callable[[Serving], None] = lambda serving: None,
) -> NoReturn:
    """Build the app if need be, and serve it until an exception, such as KeyboardInterrupt, ends the call.

    `on_ready` is called once, when every application runs.
    """
    project, progress = pipeline.project, pipeline.project.progress
    image, config = _app_to_serve(project, app)
    env = environment.resolve(image.contents.test)
    config_file = _config_file(project, image)
    with ExitStack() as stack:
        listener = stack.enter_context(relay.listen(port))
        target = container.one_target(pipeline, image, app, arch)
        if not offline and not pipeline.engine.has_bridge:
            progress.warn("this engine has no bridge network, so the app has no route out, as with --offline.")
            offline = True
        watcher = Watcher(project, image, config_file) if watch else None
        local = stack.enter_context(container.loaded(pipeline, target))
        if watcher:
            watcher.also_notice(pipeline.inputs(image).recipe.contexts.values())
        token, dashboard = serve_node.new_token(local), None
        running = stack.enter_context(serve_node.started(local, env, token, progress, offline=offline))
        inside = local.engine.inside(local.container)
        stack.enter_context(relay.relaying(listener, inside, serve_node.HTTP_PORT))
        if token:
            second = stack.enter_context(_dashboard_listener())
            stack.enter_context(relay.relaying(second, inside, serve_node.DASHBOARD_PORT))
            dashboard = relay.url_of(second)
        else:
            progress.warn("Ray checks a token only from 2.52 on, so its dashboard stays inside the container.")

        def announce(routes: Mapping[str, str]) -> None:
            on_ready(Serving(target.id, local.digest, relay.url_of(listener), routes, dashboard, token))

        def current_config() -> Config:
            return serve_config.parse(yamlfile.read_text(config_file), str(config_file)) if config_file else config

        how = " under emulation, which takes minutes" if local.is_emulated else ""
        progress.note(f"Starting Ray for {target.id}{how}.")
        _Session(local, running, watcher, progress, current_config, announce).run()


@dataclass
class _Session:
    """Deploy the app, and with a watcher deploy it again after each edit."""

    local: LocalImage
    node: serve_node.ServeNode
    watcher: Watcher | None
    progress: Progress
    config: Callable[[], Config]
    announce: Callable[[Mapping[str, str]], None]
    _has_announced: bool = False
    _changes: tuple[str, ...] = ()

    def run(self) -> NoReturn:
        rollout, started, is_told = self._deploy(), time.monotonic(), False
        while True:
            rollout.advance()
            if not is_told and (rollout.problem or rollout.is_running):
                self._tell(rollout, time.monotonic() - started)
                is_told = True
            if self.watcher and self.node.has_reported and (edited := self.watcher.copy_edits(self.local.place)):
                self.progress.note(f"Reloading, because {first_few(edited)} changed.")
                try:
                    rollout, started, is_told = self._deploy(), time.monotonic(), False
                except BadInput as error:
                    self.progress.warn(str(error))

    def _deploy(self) -> Rollout:
        return Rollout(self.node, self.config(), is_emulated=self.local.is_emulated)

    def _tell(self, rollout: Rollout, seconds: float) -> None:
        if rollout.problem and not self.watcher:
            remedy = "Fix the cause that it names. A variable that the app needs goes under `test.env`."
            raise Failure(rollout.problem, remedy)
        if rollout.problem:
            self.progress.note(f"Error: {rollout.problem}\nWaiting for an edit.")
            return
        if rollout.changes and rollout.changes != self._changes:
            self.progress.note(f"Scaled down to fit one node: {'; '.join(rollout.changes)}.")
        self._changes = rollout.changes
        if self._has_announced:
            self.progress.note(f"Reloaded in {seconds:.0f} s.")
        else:
            self._has_announced = True
            self.announce(rollout.routes)
