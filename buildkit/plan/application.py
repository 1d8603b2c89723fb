"""What an application's image is meant to run, and what deploys it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from buildkit.matrix.testing import Job, Request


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
    jobs: Mapping[str, Job]
    deploy: tuple[Path, ...]
    """The team's own manifests, Helm values and kustomize folders."""
