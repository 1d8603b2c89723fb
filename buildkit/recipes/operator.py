"""The operator: a Go controller, cross-compiled into an image that holds little else."""

from pathlib import Path

from buildkit.docker.builds import COMPILER_FAILED
from buildkit.lock.files import CONDA
from buildkit.lock.inputs import OperatorLock
from buildkit.lock.workspace import Workspace
from buildkit.matrix.plan.images import OperatorImage
from buildkit.project.context import Context
from buildkit.recipes import templating
from buildkit.recipes.dockerfile import Copy, ImageSpec, LayerSpec, Mount, Run, Stage, pairs
from buildkit.recipes.protocol import Recipe
from buildkit.recipes.tools import TOOLS, online

_SOURCE = Stage("source", comment="Replaced by --build-context: the Go module.")
_FINISH = """mkdir -p /out/etc/ssl/certs /out/tmp \\
    && cp /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ \\
    && echo 'nonroot:x:65532:65532:nonroot:/:/sbin/nologin' >/out/etc/passwd \\
    && echo 'nonroot:x:65532:' >/out/etc/group \\
    && python3 /steps/seal.py"""


def _go_build(main: str) -> Run:
    """`go list` downloads the modules that the build needs into the cache, and the compiler then has no network.

    They are one step, because the builder may drop that cache between two.
    """
    package = main if main.startswith(".") else f"./{main}"
    target = "env GOOS=linux GOARCH=$TARGETARCH"
    download = f"{target} go list -deps -buildvcs=false {package} >/dev/null"
    build = f"{target} GOPROXY=off go build -trimpath -buildvcs=false -ldflags='-s -w' -o /out/manager {package}"
    command = f"{download} \\\n    && ({build} || exit {COMPILER_FAILED})"
    return online(command, Mount("/source", origin=_SOURCE), cached=True)


def _layer(go_version: str, go_build: Run) -> LayerSpec:
    """No lock pins the certificates in it, so it is never reused."""
    install = f"python3 /steps/install_conda.py /lock/conda.txt $BUILDARCH /opt/go --or-solve go-nocgo=={go_version}"
    variables = "PATH=/opt/go/bin:$PATH GOTOOLCHAIN=local CGO_ENABLED=0 GOMODCACHE=/cache/go/modules"
    go = Stage(
        "go",
        TOOLS,
        [
            Copy([CONDA], "/lock/"),
            "ARG BUILDARCH",
            online(install, cached=True),
            f"ENV {variables} GOCACHE=/cache/go/build",
            "WORKDIR /source",
        ],
    )
    return LayerSpec("manager", Stage("manager", go, ["ARG TARGETARCH", go_build, Run(_FINISH)]), is_reusable=False)


def operator_recipe(project: Workspace, image: OperatorImage, lock: OperatorLock) -> Recipe:
    """Make the recipe of the operator's image."""
    main, commit = lock.resolved["main"], lock.resolved["commit"]

    def module() -> Path:
        return project.sources.get(image, commit).folder

    labels = {
        "org.opencontainers.image.title": "Kubernetes operator",
        "org.opencontainers.image.version": image.version,
        **({"org.opencontainers.image.revision": commit} if commit else {}),
        "io.ray-buildkit.image": image.id,
        **image.contents.labels,
    }
    recipe = Recipe(
        contexts={"source": Context(module, ignore=("/.venv/", "__pycache__/"))},
        on_base=False,
        crds=lambda: module() / "config" / "crd" / "bases",
        source=module,
    )
    go_build = _go_build(main)
    layers = [_layer(lock.resolved["go"], go_build)]
    spec = ImageSpec("scratch", layers, [pairs("LABEL", labels)], "65532:65532", 'ENTRYPOINT ["/manager"]')
    values = {"go_build": go_build, "named_contexts": {"source": "the operator's Go module"}}
    return templating.complete(recipe, spec, "operator.Dockerfile.j2", project.root, image, lock, values)
