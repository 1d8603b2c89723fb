"""Read what an entry under `apps` says about running its image."""

from pathlib import Path

from buildkit.matrix import MatrixFile
from buildkit.matrix.model import App
from buildkit.matrix.values import is_serve_config
from buildkit.plan.application import Application
from buildkit.util import yamlfile


def application_of(file: MatrixFile, name: str, app: App, folder: Path) -> Application:
    """`folder` is the project's. The paths in the entry are relative to the matrix."""
    root = file.path.absolute().parent
    config = app.serve if app.serve and is_serve_config(app.serve) else None
    return Application(
        name,
        folder,
        import_path=None if config else app.serve,
        serve_config=yamlfile.read_text(root / config) if config else None,
        requests=app.test.requests,
        jobs=app.jobs,
        deploy=tuple(root / path for path in app.deploy),
    )
