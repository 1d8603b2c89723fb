"""An image with `deploy` entries, and manifests to put under them."""

from dataclasses import replace

from buildkit.matrix.plan.application import Application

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
    deploy = tuple(folder / entry for entry in entries or files)
    return replace(image, application=Application("shop", folder, None, None, requests, {}, deploy))
