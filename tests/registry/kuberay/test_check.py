"""`check` asks the registry what the images of a manifest are."""

from buildkit.state.store import Store
from tests.support import images, servers
from tests.support.ray_manifests import CLUSTER, beside_the_worker, findings, job, made, worker
from tests.support.tools import cli_json, failed


def test_images_are_looked_up_in_the_registry(prefix, tmp_path):
    store, ray = Store(tmp_path), f"{prefix}/ray"

    def half(arch, python):
        return images.make(store, arch, {}, Labels={"io.ray.ray-version": "2.58.2", "io.ray-buildkit.python": python})

    images.push(store, f"{ray}:2.58.2-py312", half("amd64", "3.12.13"))
    images.push(store, f"{ray}:2.58.2-py312-aarch64", half("arm64", "3.12.13"))
    images.push(store, f"{ray}:mine", half("amd64", "3.12.15"))

    assert findings(CLUSTER, repository=ray, status=0) == {}
    assert (
        "Use the tag 2.58.2-py312-aarch64."
        in findings(CLUSTER, "--arch", "arm64", repository=ray, status=1)["image-architecture", 12]
    )
    assert (
        "Use the tag 2.58.2-py312."
        in findings(worker("2.58.2-py312-gpu"), repository=ray, status=1)["image-absent", 21]
    )
    other_ray = CLUSTER.replace("2.58.2", "2.58.1")
    assert "Publish it" in findings(other_ray, repository=ray, status=1)["image-absent", 12]
    other_python = CLUSTER.replace("py312", "py311")
    assert "Publish it" in findings(other_python, repository=ray, status=1)["image-absent", 12]
    assert "3.12.15, and the head 3.12.13" in findings(worker("mine"), repository=ray, status=1)["python-mismatch", 21]

    images.push(store, f"{prefix}/ranker:3.1.0", half("amd64", "3.12.13"))
    app = CLUSTER.replace("2.58.2-py312", "3.1.0")
    assert findings(app, repository=f"{prefix}/ranker", status=0) == {}
    wrong = findings(app.replace("2.58.2", "3.1.0"), repository=f"{prefix}/ranker", status=1)
    assert "has Ray 2.58.2" in wrong["ray-version", 6]

    images.push(store, f"{prefix}/shipper:1", images.make(store, "arm64", {}))
    sidecar = beside_the_worker(f"  - image: {prefix}/shipper:1")
    assert list(findings(sidecar, repository=ray, status=1)) == [("image-architecture", 22)]
    with servers.Server(lambda request: request.answer(403)) as closed:
        assert list(findings(CLUSTER, repository=f"{closed.host}/ray", status=1)) == [
            ("image-lookup", 12),
            ("image-lookup", 21),
        ]
        sidecar = beside_the_worker(f"  - image: {closed.host}/shipper:1")
        assert list(findings(sidecar, repository=ray, status=0)) == [("image-lookup", 22)]


def test_the_files_come_from_the_registry(store, prefix):
    text = job("uv run main.py").replace("IMAGE", images.push(store, f"{prefix}/ray:2.61.0", made(store)))
    assert "needs uv" in failed(cli_json("check", "-", input=text, status=1)["results"])["job-entrypoint"]
