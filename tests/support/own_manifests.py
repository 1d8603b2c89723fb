"""An image with `deploy` entries, and manifests to put under them."""

from dataclasses import replace

from buildkit.matrix.plan.application import Application
from buildkit.registry.reference import Reference
from buildkit.release import pinning
from tests.support.tools import plan_of

DIGEST = "sha256:" + "a" * 64
POD = "template: {spec: {containers: [{name: ray, image: 'IMAGE'}]}}"
CLUSTER = f"    rayVersion: 2.61.0\n    authOptions: {{mode: token}}\n    headGroupSpec:\n      {POD}\n"
SERVICE = f"""\
apiVersion: ray.io/v1
kind: RayService
metadata: {{name: shop}}
spec:
  serveConfigV2: |
    applications:
      - name: shop
        import_path: shop.api:app
  rayClusterConfig:
{CLUSTER}"""
JOB = f"""\
apiVersion: ray.io/v1
kind: RayJob
metadata: {{name: nightly}}
spec:
  entrypoint: ENTRYPOINT
  rayClusterSpec:
{CLUSTER}"""


def with_deploy(image, folder, files, *entries, requests=()):
    """Write the files, with IMAGE for the image's repository, and list the entries under the image's `deploy`."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.replace("IMAGE", image.repository))
    deploy = tuple(folder / entry if isinstance(entry, str) else entry for entry in entries or files)
    return replace(image, application=Application("shop", folder, None, None, requests, {}, deploy))


def statuses(results):
    return [result.reason or result.status for result in results]


class Team:
    """A folder of a team's own files, in which IMAGE stands for the repository r.example/ray."""

    def __init__(self, folder):
        self.folder = folder
        (self.planned,) = plan_of("registry: r.example\nray: {versions: 2.61.0, python: 3.12}").images
        self.pinned = f"r.example/ray:{self.planned.home_tag}@{DIGEST}"

    def write(self, files, newline="\n"):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text.replace("IMAGE", "r.example/ray"), newline=newline)

    def files(self):
        found = (path for path in self.folder.rglob("*") if path.is_file())
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in found}

    def changed(self, before):
        return [name for name, data in self.files().items() if before.get(name) != data]

    def image(self, *entries):
        return with_deploy(self.planned, self.folder, {}, *entries)

    def pin(self, *entries, check=False):
        return pinning.write(self.image(*entries), Reference.parse(self.pinned), [], self.folder, check=check)
