"""A throwaway Kubernetes node: the real programs, in one privileged container with no route out."""

import io
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.docker.engine import Engine
from buildkit.errors import NotReady
from buildkit.recipes.dockerfile import BASE, Copy, Stage
from buildkit.recipes.tools import online, steps
from buildkit.registry.manifests import Content, Descriptor
from buildkit.registry.reference import Reference
from buildkit.runtime.kubernetes.helper_images import HelperImages, programs
from buildkit.runtime.kubernetes.kubectl import Kubectl
from buildkit.runtime.lab import Lab
from buildkit.runtime.logs import last_words
from buildkit.runtime.places import Container
from buildkit.state.archives import write_archive
from buildkit.util import tasks

FILES = Path(__file__).with_name("node_files")
_KUBERNETES = "1.34.*"  # node_files/small-requests.yaml uses an API that is in beta in this release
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
_APT_GET = "apt-get -qq -o Acquire::Retries=3 -o Dpkg::Options::=--force-unsafe-io"
_INSTALLED = programs("/opt/kubernetes", f"mkdir /out && cp --dereference {' '.join(_PROGRAMS)} /out/")
_IMAGE = Stage(
    "node",
    BASE,
    [
        "USER 0",
        steps("online.sh"),
        online(
            f"sh -c '{_APT_GET} update && {_APT_GET} install --no-install-recommends {' '.join(_APT)}'"
            " && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb"
        ),
        Copy(["/out/"], "/usr/local/bin/", _INSTALLED),
        "ENV KUBECONFIG=/var/lib/node/kubeconfig",
    ],
)
_BOOT = "until [ -e /etc/node/complete ]; do sleep 0.1; done; exec bash /etc/node/boot.sh"
_BOOT_SECONDS = 180
_NO_NODE = "It needs an engine that is not rootless and allows privileged containers. Or use --context."


@dataclass(frozen=True)
class KubernetesNode:
    """A node that is running."""

    engine: Engine
    container: Container

    def kubectl(self, namespace: str) -> Kubectl:
        """The node's own kubectl and helm."""
        inside = self.engine.inside(self.container.name)
        return Kubectl([*inside, "kubectl"], [*inside, "helm"], namespace)

    def load(self, content: Content, image: Descriptor, reference: Reference) -> None:
        """Give the node an image, so that it finds it under this name and does not pull it."""
        name = f"{reference.repository}{'@' if reference.digest else ':'}{reference.selector}"
        # containerd passes over an entry that is marked for another platform.
        unmarked = replace(image, platform={})
        command = ("ctr", "--namespace=k8s.io", "images", "import", "--all-platforms", "-")
        with self.engine.feeding(self.container.name, *command) as archive:
            write_archive(content, unmarked, name, archive)

    def copy(self, folder: Path, to: str) -> str:
        """Copy a folder into the node; where it is there."""
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w", dereference=True) as archive:
            archive.add(folder, to.lstrip("/"))
        with self.engine.feeding(self.container.name, "tar", "--extract", "--directory=/") as stream:
            stream.write(packed.getvalue())
        return to

    def logs(self) -> str:
        """The end of each of its programs' logs."""
        return self.container.execute(["sh", "-c", "tail -n 200 /var/lib/node/logs/*"], 30).output


def _boot(node: KubernetesNode) -> None:
    node.copy(FILES, "/etc/node")
    node.container.execute(["touch", "/etc/node/complete"], 30)

    def is_ready() -> bool:
        return "The node is ready." in node.container.logs()

    tasks.poll(lambda: is_ready() or not node.container.state().running, _BOOT_SECONDS)
    if not is_ready():
        said = last_words(node.container.logs()) or last_words(node.logs())
        raise NotReady(f"the Kubernetes node did not start: {said}", _NO_NODE)


@contextmanager
def started(helpers: HelperImages) -> Iterator[KubernetesNode]:
    """A node that is ready for Pods. It is removed, with all that is in it, however the block ends."""
    engine, image = helpers.engine, helpers.ensure(_IMAGE, _CONDA)
    with Lab(engine, helpers.logs) as lab:
        container = lab.supervise(
            "Kubernetes node",
            image,
            ["bash", "-c", _BOOT],
            privileged=True,
            cgroupns="private",
            tmpfs=["/run:exec"],
            volumes=[(lab.volume("node"), "/var/lib/node")],
        )
        node = KubernetesNode(engine, container)
        _boot(node)
        yield node
