"""The operator: a Go controller, cross-compiled into an image that holds little else."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NotRequired

from buildkit.lock.files import CONDA, BaseInputs, BaseResolved, Lock
from buildkit.lock.moves import GO
from buildkit.matrix import MatrixFile
from buildkit.matrix.model import Contents
from buildkit.matrix.plan import architectures_of
from buildkit.matrix.plan.images import Image
from buildkit.project.context import Context
from buildkit.recipes.dockerfile import Copy, ImageSpec, LayerSpec, Mount, Run, Stage, pairs
from buildkit.recipes.protocol import Recipe
from buildkit.recipes.tools import TOOLS, online
from buildkit.recipes.versioned import tagging
from buildkit.util.redact import without_login

if TYPE_CHECKING:
    from buildkit.lock.resolve import Locker
    from buildkit.lock.source import Source
    from buildkit.lock.workspace import Workspace


@dataclass(frozen=True)
class OperatorImage(Image):
    """The image of the matrix's `operator`."""

    kind = "operator"
    suite = "operator"
    operator_chart = "kuberay-operator"

    source: str
    main: str | None


class OperatorInputs(BaseInputs):
    """What its lock depends on."""

    source: str
    go: str | None
    main: str | None


class OperatorResolved(BaseResolved):
    """What its lock pins."""

    go: str
    main: str
    commit: str | None
    revision: NotRequired[int]


OperatorLock = Lock[OperatorInputs, OperatorResolved]


def operator_inputs(image: OperatorImage, source: "Source | None") -> OperatorInputs:
    """A git source is pinned by its commit, so `source` is given for a folder only."""
    if source is None:
        return {"source": without_login(image.source), "go": None, "main": image.main, "base": image.base}
    return {"source": "folder", "go": source.go, "main": image.main or source.find_main(), "base": image.base}


_SOURCE = Stage("source", comment="Replaced by --build-context: the Go module.")
_FINISH = """mkdir -p /out/etc/ssl/certs /out/tmp \\
    && cp /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ \\
    && echo 'nonroot:x:65532:65532:nonroot:/:/sbin/nologin' >/out/etc/passwd \\
    && echo 'nonroot:x:65532:' >/out/etc/group \\
    && python3 /steps/seal.py"""


def _go_build(main: str) -> Run:
    """Modules are downloaded as the build needs them, once for all architectures, into the cache."""
    package = main if main.startswith(".") else f"./{main}"
    command = f"go build -trimpath -buildvcs=false -ldflags='-s -w' -o /out/manager {package}"
    return online(f"env GOOS=linux GOARCH=$TARGETARCH {command}", Mount("/source", origin=_SOURCE), cached=True)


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


class OperatorKind:
    """See `Kind`."""

    lock_types = (OperatorInputs, OperatorResolved)

    def plan(self, file: MatrixFile) -> Iterator[OperatorImage]:
        if not (operator := file.matrix.operator):
            return
        version, architectures = operator.version, architectures_of(file.matrix.architectures)
        name = f"operator-{version}"
        plain, aarch64, revision = tagging(file, name, version, architectures)
        yield OperatorImage(
            id=name,
            revision=revision,
            repository=f"{file.matrix.registry}/{operator.repository}",
            version=version,
            base=file.matrix.base,
            architectures=architectures,
            tags=plain,
            aarch64_tags=aarch64,
            contents=Contents.model_construct(labels=operator.labels, size_budget_mb=operator.size_budget_mb),
            source=operator.source,
            main=operator.main,
        )

    def warnings(self, images: Sequence[OperatorImage]) -> list[str]:
        return []

    def lock_inputs(self, project: "Workspace", image: OperatorImage) -> OperatorInputs:
        return operator_inputs(image, None if project.sources.is_git(image) else project.sources.get(image, None))

    def resolve(
        self, locker: "Locker", image: OperatorImage, inputs: OperatorInputs, old: OperatorLock | None
    ) -> OperatorLock:
        from buildkit.lock.conda import listing

        kept = old if old and old.inputs["source"] == inputs["source"] else None
        source = locker.project.sources.get(image, kept.resolved["commit"] if kept else None)
        base = locker.base(image, old)
        if old and CONDA in old.lists and source.builds_with(old.resolved["go"]) and not locker.moves.has(GO):
            go, packages = old.resolved["go"], old.lists[CONDA]
        else:
            go, solution = locker.conda.go(source.go, base["glibc"])
            packages = listing(solution)
        main = image.main or source.find_main()
        resolved = OperatorResolved(
            base_digest=base["base_digest"], glibc=base["glibc"], go=go, main=main, commit=source.commit
        )
        return Lock(inputs, resolved, {CONDA: packages})

    def recipe(self, project: "Workspace", image: OperatorImage, lock: OperatorLock) -> Recipe:
        from buildkit.recipes import templating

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
