"""The user's own resources or Helm values, read before anything is started."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from buildkit.errors import BadInput
from buildkit.kuberay import manifests
from buildkit.kuberay.check import check_text, clusters, values
from buildkit.kuberay.check.images import Catalogue
from buildkit.kuberay.deploy_entries import Kustomization, PlainFile
from buildkit.kuberay.manifests import dig, entries, mappings
from buildkit.matrix.model import Request
from buildkit.registry.reference import Reference
from buildkit.results import failures
from buildkit.runtime.kubernetes.kubectl import Object
from buildkit.runtime.kubernetes.sites import KINDS
from buildkit.runtime.kubernetes.view import name_of
from buildkit.util import yamlfile


def _objects(documents: list[Any], name: str) -> Iterator[Object]:
    """As Kubernetes reads them. They all go into the test's namespace, so their own namespaces are removed."""
    for document in yamlfile.typed(documents, as_kubernetes=True):
        is_list = isinstance(document, dict) and document.get("kind") == "List"
        for item in document.get("items") or () if is_list else [document]:
            metadata = entries(item, "metadata")
            if not (metadata.get("name") and item.get("kind")):
                raise BadInput(f"{name} has a document with no kind or no metadata.name.", "Give each both.")
            namespace = metadata.pop("namespace", None)
            for subject in mappings(item.get("subjects")) if item["kind"] == "RoleBinding" else ():
                if subject.get("namespace") == namespace:
                    subject.pop("namespace", None)
            if item["kind"] != "Namespace":
                yield item


@dataclass(frozen=True)
class ManifestBundle:
    """What is applied together: objects, values of the ray-cluster chart, or both."""

    name: str
    objects: list[Object]
    values: str | None
    images: list[str]
    token_secrets: dict[str, str]
    """The name and key of each Secret that Ray's token is taken from, and that the file does not hold."""
    has_findings: bool = False
    """Whether `check` fails on it, so that it is worth suggesting."""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The app's `test.env`, for the Secrets that the objects name."""
    requests: Sequence[Request] = ()
    routed_paths: frozenset[str] = frozenset()
    """The paths of those requests for which any RayService of the app has a route."""

    @classmethod
    def read(cls, path: Path) -> "ManifestBundle":
        """Read a file or a kustomize folder. One that cannot be applied is refused."""
        text = (Kustomization.at(path) or PlainFile(path)).render()
        manifest = cls.parse(text, str(path))
        if not manifest.runs_ray:
            raise BadInput(f"{path} has no {', '.join(KINDS)} or Helm values.", "Is it the right file?")
        return manifest

    @classmethod
    def parse(cls, text: str, name: str) -> "ManifestBundle":
        documents = manifests.parse(text, name)
        found = [cluster for document in documents for cluster in clusters.find(document)]
        are_values = len(documents) == 1 and values.are_values(documents[0])
        objects = [] if are_values else list(_objects(documents, name))
        named = [each.image for cluster in found for each in (*cluster.groups, *cluster.companions)]
        named += [each["image"] for each in mappings(objects) if "name" in each and isinstance(each.get("image"), str)]
        images, tokens = _images(named, name), _token_secrets(documents, objects)
        _, findings = check_text(text, name, Catalogue(None), None)
        return cls(name, objects, text if are_values else None, images, tokens, bool(failures(findings)))

    @property
    def runs_ray(self) -> bool:
        return self.values is not None or any(item["kind"] in KINDS for item in self.objects)

    @property
    def specs(self) -> list[Any]:
        """The objects, and the spec of the RayCluster that the chart makes of the values."""
        made = [values.as_spec(document) for document in yamlfile.parse(self.values or "", self.name)]
        return [*self.objects, *yamlfile.typed(made, as_kubernetes=True)]


def _images(named: list[str | None], file: str) -> list[str]:
    for image in named:
        if image is None:
            raise BadInput(f"{file} leaves an image to the chart's default.", "Set image.repository and image.tag.")
        if found := manifests.placeholder(image):
            raise BadInput(f"{file} names no image yet: it holds {found.what}.", "Fill that in first.")
        try:
            Reference.parse(image)
        except ValueError as error:
            raise BadInput(f"{file}: {error}", "`ray-buildkit check` gives the line.") from None
    return list(dict.fromkeys(map(str, named)))


def _token_secrets(documents: list[Any], objects: list[Object]) -> dict[str, str]:
    variables = [each for each in mappings(documents) if each.get("name") == "RAY_AUTH_TOKEN"]
    sources = filter(None, (dig(each, "valueFrom", "secretKeyRef") for each in variables))
    wanted = {str(dig(source, "name")): str(dig(source, "key")) for source in sources}
    named = (dig(each, "authOptions", "secretName") for each in mappings(documents))
    wanted |= dict.fromkeys(map(str, filter(None, named)), "auth_token")
    held = {name_of(item) for item in objects if item["kind"] == "Secret"}
    return {name: key for name, key in wanted.items() if name not in held}
