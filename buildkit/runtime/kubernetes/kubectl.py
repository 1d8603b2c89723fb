"""kubectl and helm, kept to one namespace of one cluster."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from buildkit.docker.engine import CommandResult
from buildkit.results import Rejected
from buildkit.runtime.logs import last_words
from buildkit.runtime.places import Place
from buildkit.util import processes, tasks
from buildkit.util.processes import Finished

Object = dict[str, Any]
"""A Kubernetes object, as JSON."""


def output(done: Finished, what: str) -> str:
    """What a program printed, if it succeeded. Otherwise the running check fails."""
    if done.code != 0:
        how = "did not end in time" if done.code is None else "failed"
        raise Rejected(f"{what} {how}: {last_words(done.stderr or done.stdout, 4)}")
    return done.stdout


@dataclass(frozen=True)
class Kubectl:
    """The two programs run on this machine or in the node, so each is given as the start of a command line."""

    kubectl: Sequence[str]
    helm: Sequence[str]
    namespace: str

    def call(self, *words: str, stdin: str = "", timeout: float = 90, interruptible: bool = True) -> Finished:
        """Run kubectl."""
        command = [*self.kubectl, f"--namespace={self.namespace}", *words]
        return processes.run(command, timeout=timeout, stdin=stdin.encode(), interruptible=interruptible)

    def require(self, *words: str, stdin: str = "") -> str:
        """The output of a call that must succeed."""
        return output(self.call(*words, stdin=stdin), f"kubectl {words[0]}")

    def get(self, *kinds: str) -> list[Object]:
        """All objects of these kinds. A run makes hundreds of these calls, so one that fails is made again."""
        words = ("get", ",".join(kinds), "--output=json")
        if (done := self.call(*words)).code != 0:
            tasks.pause(3)
            done = self.call(*words)
        found: list[Object] = json.loads(output(done, "kubectl get"))["items"]
        return found

    def apply(self, *documents: str | Object, dry_run: bool = False) -> None:
        """Each is the text of a manifest, or an object. It is the server that validates them."""
        texts = (each if isinstance(each, str) else json.dumps(each) for each in documents)
        options = ["--server-side", "--validate=false", *(["--dry-run=server"] if dry_run else [])]
        self.require("apply", *options, "--filename=-", stdin="---\n" + "\n---\n".join(texts))

    def patch(self, kind: str, name: str, path: str, value: object) -> None:
        """Set a field, or with a path that ends in `/-`, add to a list."""
        change = json.dumps([{"op": "add", "path": path, "value": value}])
        self.require("patch", kind, name, "--type=json", f"--patch={change}")

    def install(self, release: str, chart: str, values: str) -> None:
        """Install a Helm chart."""
        # With KubeRay's CRDs, the schema for Helm's own validation is many megabytes.
        options = [f"--namespace={self.namespace}", "--values=-", "--disable-openapi-validation"]
        command = [*self.helm, "install", release, chart, *options]
        output(processes.run(command, timeout=300, stdin=values.encode()), "helm install")

    def ray_resources(self) -> list[str]:
        """Which of KubeRay's resources the cluster knows, such as rayjobs.ray.io."""
        return self.require("api-resources", "--api-group=ray.io", "--output=name").split()


@dataclass(frozen=True)
class Pod(Place):
    """The first container of a Pod, which is Ray's."""

    kubectl: Kubectl
    pod: Object

    def execute(self, command: Sequence[str], timeout: float, stdin: bytes = b"") -> CommandResult:
        where = (self.pod["metadata"]["name"], f"--container={self.pod['spec']['containers'][0]['name']}")
        done = self.kubectl.call("exec", "--stdin", *where, "--", *command, stdin=stdin.decode(), timeout=timeout)
        return CommandResult(done.code, done.stdout + done.stderr)
