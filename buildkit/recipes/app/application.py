"""Read what an entry under `apps` says about running its image."""

from collections.abc import Iterable
from pathlib import Path

from buildkit.kuberay import serve_config
from buildkit.matrix import MatrixFile
from buildkit.matrix.model import App
from buildkit.matrix.plan.application import Application
from buildkit.matrix.testing import Request
from buildkit.matrix.values import is_serve_config
from buildkit.util import yamlfile


def _serve_config(file: MatrixFile, name: str, path: Path) -> str:
    if not path.is_file():
        cause = f"apps.{name}: the Serve config {path} does not exist"
        raise file.error(("apps", name, "serve"), cause, "Give its path relative to the matrix file.")
    text = yamlfile.read_text(path)
    serve_config.parse(text, str(path))
    return text


def application_of(
    file: MatrixFile, name: str, app: App, folder: Path, dependencies: Iterable[str] = ()
) -> Application:
    """`folder` is the project's. The paths in the entry are relative to the matrix."""
    root = file.path.absolute().parent
    config = app.serve if app.serve and is_serve_config(app.serve) else None
    if app.test.requests and not (app.serve or app.deploy):
        cause = f"apps.{name}: it has 'test.requests', but no Serve application to send them to"
        raise file.error(("apps", name, "test", "requests"), cause, "Name a Serve config or an import path in 'serve'.")
    old = [Request(path=app.serve_request.path, body=app.serve_request.body or None)] if app.serve_request else []
    return Application(
        name,
        folder,
        import_path=None if config else app.serve,
        serve_config=_serve_config(file, name, root / config) if config else None,
        requests=(*old, *app.test.requests),
        jobs=app.jobs,
        deploy=app.deploy_entries(root),
        dependencies=tuple(dependencies),
    )
