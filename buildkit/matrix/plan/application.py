"""What an application's image is meant to run, and what deploys it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from buildkit.kuberay.deploy_entries import Entry
from buildkit.kuberay.serve_config import Config, of_import_path, parse
from buildkit.matrix.model import Job, Request


@dataclass(frozen=True)
class Application:
    """The part of an entry under `apps` that tests and deploy files need."""

    name: str
    folder: Path
    """The project's folder."""
    import_path: str | None
    """Its Serve application, if `serve` is an import path."""
    serve_config: str | None
    """The text of its Serve config, if `serve` is a file."""
    requests: tuple[Request, ...]
    """Those of `serve_request` and `test.requests`."""
    jobs: Mapping[str, Job]
    deploy: tuple[Entry, ...]
    """The team's own manifests, Helm values, charts and kustomize folders."""
    dependencies: tuple[str, ...] = ()
    """The names of the packages that the project itself asks for, with its chosen extras and groups."""
    todo: tuple[str, ...] = ()
    """What `init` could not carry over, and nobody has dealt with yet."""
    declines_conda: bool = False
    """Whether its entry says `environment: none`."""

    @property
    def config(self) -> Config | None:
        """What to deploy, for either form of `serve`. It is None if the app serves nothing."""
        if self.serve_config is not None:
            return parse(self.serve_config, f"the Serve config of {self.name}")
        return of_import_path(self.import_path, self.name) if self.import_path else None
