"""The image of the throwaway node. It is built when it is first needed, and the engine keeps it."""

import tempfile
from pathlib import Path

from buildkit.docker.builds import network_secrets, run_logged
from buildkit.docker.engine import BuildRequest, Engine
from buildkit.errors import NotReady
from buildkit.lock.base import Bases
from buildkit.recipes import templating
from buildkit.util import files
from buildkit.util.progress import Progress
from buildkit.util.settings import Mirrors

_KUBERNETES = "1.34.*"  # templates/e2e/small-requests.yaml uses an API that is in beta in this release
_CONDA = [
    *(f"kubernetes-{part} {_KUBERNETES}" for part in ("server", "node", "client")),
    *("etcd", "coredns", "kubernetes-helm"),
]
_PROGRAMS = [
    *("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "kubelet", "kubectl"),
    *("etcd", "coredns", "helm"),
]
_APT = [
    "catatonit",
    "conntrack",
    "containerd",
    "containernetworking-plugins",
    "iproute2",
    "iptables",
    "openssl",
    "runc",
]


def ensure(engine: Engine, base: str, mirrors: Mirrors, logs: Path, progress: Progress) -> str:
    """The image's name in the engine."""
    dockerfile = templating.template("e2e/node.Dockerfile.j2", {"programs": _PROGRAMS, "packages": _APT})
    contents = {"Dockerfile": dockerfile, **templating.steps(templating.COMMON_STEPS)}
    name = f"ray-buildkit.invalid/node:{files.hash_value([contents, _CONDA, base])[:16]}"
    if engine.has_image(name):
        return name
    from buildkit.lock import conda  # the solver takes a while to import

    arch, bases = engine.info.arch, Bases(progress)
    records = conda.Conda(mirrors.conda).solve(_CONDA, arch, bases.glibc(base))
    if records is None:
        raise NotReady(
            f"the conda channel lacks one of these for {arch}: {', '.join(_CONDA)}.",
            "Use a channel that has them, or test on a cluster of your own with --context.",
        )
    with tempfile.TemporaryDirectory() as folder, network_secrets(mirrors) as secrets:
        for path, text in (contents | {"conda.txt": conda.listing({arch: records})}).items():
            files.write_atomic(Path(folder, path), text)
        arguments = {"BASE": bases.find(base).pinned}
        request = BuildRequest(Path(folder), arch, {"type": "docker", "name": name}, arguments, secrets=secrets)
        run_logged(engine, request, "node", logs, progress)
    return name
