"""A throwaway Kubernetes API: real etcd and kube-apiserver, in a container with no route out."""

import json
import re
import secrets
from dataclasses import dataclass
from typing import Any

from buildkit.errors import Failure
from buildkit.recipes.dockerfile import BASE, Copy, Stage
from buildkit.results import Rejected
from buildkit.runtime.kubernetes.helper_images import HelperImages, programs
from buildkit.runtime.lab import Lab
from buildkit.runtime.logs import last_words
from buildkit.runtime.places import Container
from buildkit.util import tasks

_PROGRAMS = ["etcd", "kubernetes-server", "curl", "openssl"]
_INSTALLED = programs("/opt/plane", "rm -f kube-controller-manager kube-scheduler kube-proxy kubelet kubeadm etcdctl")
_IMAGE = Stage(
    "control-plane", BASE, ["USER 0:0", Copy(["/opt/plane"], "/opt/plane", _INSTALLED), "ENV PATH=/opt/plane/bin:$PATH"]
)
_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
# Older autoscalers call this name on port 443, whatever their environment says.
_HOST = "kubernetes.default"
_START = f"""
set -e; cd /tmp
openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=kubernetes -addext subjectAltName=DNS:{_HOST} \\
  -keyout key.pem -out /account/ca.crt 2>/dev/null
printf %s "$TOKEN" >/account/token; printf default >/account/namespace; chmod -R a+rX /account
echo "$TOKEN,smoke,1,system:masters" >tokens.csv
ETCD_UNSUPPORTED_ARCH=arm64 etcd --data-dir /dev/shm/etcd >etcd.log 2>&1 &
exec kube-apiserver --etcd-servers=http://127.0.0.1:2379 --secure-port=443 --advertise-address="$(hostname -i)" \\
  --tls-cert-file=/account/ca.crt --tls-private-key-file=key.pem --token-auth-file=tokens.csv \\
  --service-account-key-file=key.pem --service-account-signing-key-file=key.pem \\
  --service-account-issuer=https://{_HOST} --service-cluster-ip-range=10.96.0.0/24 \\
  --disable-admission-plugins=ServiceAccount --authorization-mode=RBAC
"""
RAYCLUSTERS = "/apis/ray.io/v1/namespaces/default/rayclusters"
PODS = "/api/v1/namespaces/default/pods"


@dataclass(frozen=True)
class ControlPlane:
    """A running API server, and the service account that reaches it."""

    container: Container
    token: str
    account: str

    def pod_options(self) -> dict[str, Any]:
        """What the kubelet gives every container, other than the name of the API server."""
        env = {
            "KUBERNETES_SERVICE_HOST": _HOST,
            "KUBERNETES_SERVICE_PORT": "443",
            "KUBERNETES_SERVICE_PORT_HTTPS": "443",
        }
        return {"env": env, "volumes": [(self.account, _ACCOUNT, "ro")]}

    @property
    def hosts(self) -> list[tuple[str, str]]:
        return [(_HOST, self.container.address)]

    def fetch(self, url: str, *options: str, body: bytes = b"") -> tuple[int, str]:
        command = ["curl", "-s", "--noproxy", "*", "-m", "20", "-w", "\n%{http_code}", *options, url]
        text, _, status = self.container.execute(command, 60, body).output.rpartition("\n")
        return int(status) if status.isdecimal() else 0, text

    def _request(self, method: str, path: str, body: str | None = None) -> tuple[int, str]:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/yaml"
        options = ["-X", method, "--cacert", "/account/ca.crt", "--resolve", f"{_HOST}:443:127.0.0.1"]
        options += ["-H", f"Authorization: Bearer {self.token}"]
        options += ["-H", f"Content-Type: {kind}", "--data-binary", "@-"] if body else []
        return self.fetch(f"https://{_HOST}{path}", *options, body=(body or "").encode())

    def call(self, method: str, path: str, body: object = None) -> Any:
        """A body is YAML text, or a value to send as JSON."""
        status, text = self._request(method, path, body if body is None or isinstance(body, str) else json.dumps(body))
        if not 200 <= status < 300:
            raise Rejected(f"the API server answered {status} to {method} {path}: {' '.join(text.split())[:400]}")
        return json.loads(text)

    def answers(self, path: str, seconds: float) -> bool:
        return tasks.poll(lambda: self._request("GET", path)[0] == 200, seconds)

    def install(self, text: str) -> list[str]:
        """Create the CRDs in a YAML text, and wait until they are served; return their names."""
        names = []
        for document in re.split(r"^---.*$", text, flags=re.M):
            if "CustomResourceDefinition" in document:
                spec = self.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", document)["spec"]
                version = next(version["name"] for version in spec["versions"] if version["served"])
                self.answers(f"/apis/{spec['group']}/{version}/{spec['names']['plural']}", 30)
                names.append(f"{spec['names']['plural']}.{spec['group']}")
        return names


def start(lab: Lab, helpers: HelperImages) -> ControlPlane:
    """Return a control plane that is ready. It goes with the lab."""
    image = helpers.ensure(_IMAGE, _PROGRAMS)
    token, account = secrets.token_hex(16), lab.volume(f"account-{secrets.token_hex(2)}")
    container = lab.supervise(
        "control plane",
        image,
        ["/bin/bash", "-c", _START],
        envs={"TOKEN": token},
        volumes=[(account, "/account")],
        shm_size="512m",
    )
    plane = ControlPlane(container, token, account)
    if not (plane.answers("/readyz", 120) and plane.answers("/api/v1/namespaces/default", 30)):
        raise Failure(
            f"the test control plane did not start: {last_words(container.logs())}", "Run `ray-buildkit doctor`."
        )
    return plane
