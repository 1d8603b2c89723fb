"""Images and manifests for the tests of `check` and of the deploy files."""

import textwrap
from dataclasses import replace

from buildkit.kuberay.deploy import Deployable
from tests.support import images
from tests.support.own_manifests import DIGEST, JOB
from tests.support.tools import cli_json

RAY = Deployable(
    "ray-2.61.0-py312-cpu", "localhost:5000/ray", "2.61.0", DIGEST, "2.61.0", True, None, ("amd64", "arm64")
)


APP = replace(RAY, id="app-fraud", repository="localhost:5000/fraud", tag="1.10", serve="fraud.api:app")


CLUSTER = """\
apiVersion: v1
kind: ConfigMap
---
kind: RayCluster
spec:
  rayVersion: 2.58.2
  enableInTreeAutoscaling: true
  headGroupSpec:
    template:
      spec:
        containers:
          - image: REPO:2.58.2-py312
  workerGroupSpecs:
    - groupName: small
      replicas: 2
      minReplicas: 2
      template:
        spec:
          nodeSelector: {kubernetes.io/arch: amd64}
          containers:
            - image: REPO:2.58.2-py312 # worker
"""


def findings(text, *options, repository="ray", status):
    results = cli_json("check", "-", *options, input=text.replace("REPO", repository), status=status)["results"]
    return {(r["check"], int(r["target"].removeprefix("<stdin>:"))): f"{r['detail']} {r['remedy']}" for r in results}


def beside_the_worker(text):
    """The cluster, with more in the worker's Pod from line 22 on."""
    return CLUSTER + textwrap.indent(text, " " * 10)


def worker(tag):
    return CLUSTER.replace("2.58.2-py312 # worker", tag)


def made(store):
    files = dict.fromkeys((f"{images.SITE}/shop/api.py", "app/main.py", "opt/ray/bin/python", "app/src/lib.py"), "")
    files[f"{images.SITE}/project.pth"] = "# the app\n/app/src\nimport os\n"
    settings = {"WorkingDir": "/app", "Env": ["PATH=/opt/ray/bin:/usr/bin"]}
    return images.make(store, "amd64", images.ray_layer("amd64") | files, **settings)


def job(entrypoint, runtime_env=None):
    return JOB.replace("ENTRYPOINT", entrypoint) + (f"  runtimeEnvYAML: '{runtime_env}'\n" if runtime_env else "")
