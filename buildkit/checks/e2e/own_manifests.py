"""Sort an app's `deploy` entries into the sets that are applied together."""

from dataclasses import replace

from buildkit.checks.e2e import answers
from buildkit.checks.e2e.manifests import ManifestBundle
from buildkit.errors import BadInput
from buildkit.kuberay import pins
from buildkit.matrix.plan import environment, requests
from buildkit.matrix.plan.deployable import wanted_image
from buildkit.matrix.plan.images import Image
from buildkit.registry.reference import Reference
from buildkit.runtime.kubernetes.kubectl import Object
from buildkit.runtime.kubernetes.view import name_of


def _key(item: Object) -> tuple[str, str]:
    return item["kind"], name_of(item)


def _clash(one: ManifestBundle, other: ManifestBundle) -> bool:
    return not set(map(_key, one.objects)).isdisjoint(map(_key, other.objects))


def _joined(one: ManifestBundle, other: ManifestBundle) -> ManifestBundle:
    """Where both hold an object of one name, that of the first is kept."""
    held = set(map(_key, one.objects))
    objects = one.objects + [item for item in other.objects if _key(item) not in held]
    tokens = other.token_secrets | one.token_secrets
    return replace(
        one,
        objects=objects,
        images=list(dict.fromkeys(one.images + other.images)),
        token_secrets={name: key for name, key in tokens.items() if ("Secret", name) not in map(_key, objects)},
        has_findings=one.has_findings or other.has_findings,
    )


def _sets(sources: list[pins.Preview]) -> list[ManifestBundle]:
    """Plain files go together, unless they define the same object, as those of two environments do.

    A kustomize folder, a chart and a values file each stand alone. Files with nothing of Ray's are added to every set.
    """
    alone, plain, shared = [], list[ManifestBundle](), []
    for source in sources:
        manifest = ManifestBundle.parse(source.text, source.name)
        if not manifest.runs_ray:
            shared.append(manifest)
        elif source.tool or manifest.values is not None:
            alone.append(manifest)
        elif plain and not _clash(plain[-1], manifest):
            plain[-1] = replace(_joined(plain[-1], manifest), name=f"{plain[-1].name}, {manifest.name}")
        else:
            plain.append(manifest)
    sets = plain + alone
    for manifest in shared:
        sets = [_joined(each, manifest) for each in sets]
    return sets


def read(image: Image, reference: Reference) -> list[ManifestBundle]:
    """The sets, with `reference` in place of the app's image, and with the app's requests and test variables."""
    assert image.application
    wanted = wanted_image(image, reference)
    sources = [source for entry in image.application.deploy for source in pins.preview(entry, wanted)]
    if not any(source.names_the_image for source in sources):
        raise pins.not_named(wanted)
    sets = _sets(sources)
    if not sets:
        raise BadInput(
            f"the `deploy` files of {image.id} hold no RayCluster, RayJob, RayService or ray-cluster values.",
            "Add those files to `deploy`. Without `deploy`, `e2e` runs the files that a release writes.",
        )
    routes = [answers.routes_of(item) for each in sets for item in each.objects if item["kind"] == "RayService"]
    stated = image.application.requests
    routed = {each.path for each in stated if any(requests.application_at(each.path, own) for own in routes)}
    env = environment.resolve(image.contents.test)
    return [replace(each, env=env, requests=stated, routed_paths=frozenset(routed)) for each in sets]
