"""The user's own resources or Helm values, under the operator."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from buildkit.check import LARGEST_FILE, clusters, placeholders, values
from buildkit.e2e import proofs
from buildkit.e2e.checks import READ_LOGS
from buildkit.e2e.kubectl import Kubectl, Object
from buildkit.e2e.sites import KINDS, Site
from buildkit.e2e.view import name_of
from buildkit.errors import BadInput
from buildkit.oci.reference import Reference
from buildkit.results import Check, Result, Verdict, cannot_tell, failures, passed, skipped
from buildkit.util import yamlfile

_CHECK_NAMES = {
    "RayCluster": "cluster-ready",
    "RayJob": "rayjob",
    "RayService": "rayservice",
    "RayCronJob": "raycronjob",
}
_PROOFS = {"RayCluster": proofs.cluster_works, "RayJob": proofs.job_succeeds, "RayService": proofs.service_answers}
_REMEDY = f"`ray-buildkit check` may find the cause in the file. {READ_LOGS}"


def _mappings(node: Any) -> Iterator[Object]:
    if isinstance(node, dict):
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _mappings(child)


def _objects(text: str, name: str) -> Iterator[Object]:
    """As Kubernetes reads them, and with no namespace of their own."""
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)
    for document in json.loads(json.dumps(list(filter(None, yaml.load_all(text))), default=str)):
        is_list = isinstance(document, dict) and document.get("kind") == "List"
        for item in document.get("items") or () if is_list else [document]:
            metadata = item.get("metadata") if isinstance(item, dict) else None
            if not (isinstance(metadata, dict) and metadata.get("name") and item.get("kind")):
                raise BadInput(f"{name} has a document with no kind or no metadata.name.", "Give each both.")
            metadata.pop("namespace", None)
            yield item


@dataclass(frozen=True)
class Manifest:
    """One file: either objects, or values of the ray-cluster chart."""

    name: str
    objects: list[Object]
    values: str | None
    images: list[str]
    token_secrets: dict[str, str]
    """The name and key of each Secret that Ray's token is taken from, and that the file does not hold."""

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        """Refuse a file that cannot be applied, before anything is started."""
        text, name = yamlfile.read_text(path, LARGEST_FILE), str(path)
        documents = placeholders.parse(text, name)
        found = [cluster for document in documents for cluster in clusters.find(document)]
        are_values = len(documents) == 1 and values.are_values(documents[0])
        objects = [] if are_values else list(_objects(text, name))
        if not are_values and not any(item["kind"] in KINDS for item in objects):
            raise BadInput(f"{name} has no {', '.join(KINDS)} or Helm values.", "Is it the right file?")
        named = [each.image for cluster in found for each in (*cluster.groups, *cluster.companions)]
        named += [each["image"] for each in _mappings(objects) if "name" in each and isinstance(each.get("image"), str)]
        return cls(
            name, objects, text if are_values else None, _images(named, name), _token_secrets(documents, objects)
        )


def _images(named: list[str | None], file: str) -> list[str]:
    for image in named:
        if image is None:
            raise BadInput(f"{file} leaves an image to the chart's default.", "Set image.repository and image.tag.")
        if found := placeholders.placeholder(image):
            raise BadInput(f"{file} names no image yet: it holds {found.what}.", "Fill that in first.")
        try:
            Reference.parse(image)
        except ValueError as error:
            raise BadInput(f"{file}: {error}", "`ray-buildkit check` gives the line.") from None
    return list(dict.fromkeys(map(str, named)))


def _token_secrets(documents: list[Any], objects: list[Object]) -> dict[str, str]:
    variables = [each for each in _mappings(documents) if each.get("name") == "RAY_AUTH_TOKEN"]
    sources = filter(None, (clusters.dig(each, "valueFrom", "secretKeyRef") for each in variables))
    wanted = {str(clusters.dig(source, "name")): str(clusters.dig(source, "key")) for source in sources}
    named = (clusters.dig(each, "authOptions", "secretName") for each in _mappings(documents))
    wanted |= dict.fromkeys(map(str, filter(None, named)), "auth_token")
    held = {name_of(item) for item in objects if item["kind"] == "Secret"}
    return {name: key for name, key in wanted.items() if name not in held}


def require_namespaced(kubectl: Kubectl, manifest: Manifest) -> None:
    """Refuse a file that would make something outside a namespace of this cluster."""
    # An API that is down makes this fail, after it has listed all others.
    listing = kubectl.call("api-resources", "--namespaced=true", "--no-headers").stdout.splitlines()
    namespaced = {(api.rpartition("/")[0], kind) for *_, api, _, kind in map(str.split, listing)}
    for item in manifest.objects:
        api_group = str(item.get("apiVersion")).rpartition("/")[0]
        if api_group != "ray.io" and (api_group, item["kind"]) not in namespaced:
            raise BadInput(
                f"{manifest.name} holds the {item['kind']} {name_of(item)}, which no namespace there can hold.",
                "Take it out of the file: with --context, nothing outside the test's namespace is touched.",
            )


def _try(site: Site, item: Object) -> Result:
    kind, name = item["kind"], name_of(item)

    def judge(site: Site) -> Verdict:
        if not site.knows(kind):
            return skipped(f"this operator has no {kind}")
        if kind not in _PROOFS or item.get("spec", {}).get("suspend"):
            return cannot_tell("it was accepted, but does not run now")
        return _PROOFS[kind](site.workload(kind, name), site.patience)

    return Check(_CHECK_NAMES[kind], _REMEDY, judge).run(site, f"{kind}/{name}", "native")


def run(site: Site, manifest: Manifest) -> list[Result]:
    """Apply the file, and try each of its Ray resources."""

    def apply(site: Site) -> Verdict:
        objects = [proofs.token_secret(name, key) for name, key in manifest.token_secrets.items()]
        objects += [item for item in manifest.objects if item["kind"] not in _CHECK_NAMES or site.knows(item["kind"])]
        if objects:
            site.kubectl.apply(*objects)
        if manifest.values is not None:
            return proofs.values_work(site, "ray", manifest.values)
        return passed(f"the API server accepted its objects ({len(objects)})")

    first = Check("apply" if manifest.values is None else "helm-values", _REMEDY, apply)
    results = [first.run(site, manifest.name, "native")]
    if not failures(results):
        results += [_try(site, item) for item in manifest.objects if item["kind"] in _CHECK_NAMES]
    return results
