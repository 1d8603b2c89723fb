"""Let the checks of Ray itself stand when only an application's code has changed since they passed.

They stand if another image has the same configuration and the same layers below the last, has settled each of those
checks in its present version, and neither image's last layer can change how Ray runs. A task runs all the same, and
after any failure on those layers, only an image that has been tested since then can serve.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, takewhile
from typing import Any, NamedTuple

from buildkit.checks.audit import ImageSource, ScannedImage, lookup
from buildkit.checks.audit.overlay import LowerLayers
from buildkit.checks.smoke.app.imports import imports
from buildkit.checks.smoke.suite import checks_of, checks_of_ray
from buildkit.errors import Failure
from buildkit.matrix.plan import tags
from buildkit.matrix.plan.images import Target
from buildkit.registry import filesystem, manifests
from buildkit.registry.filesystem import Changes
from buildkit.registry.manifests import Content, Descriptor, Manifest
from buildkit.results import Result, failures
from buildkit.state import published
from buildkit.state.current import Build, Builds
from buildkit.state.evidence import Required, settled
from buildkit.state.receipts import Evidence

_VERSION_LABEL = "org.opencontainers.image.version"


class _Earlier(NamedTuple):
    """An image that was tested before."""

    content: Content
    image: Descriptor
    evidence: Evidence


def _earlier_images(builds: Builds, target: Target) -> Iterator[_Earlier]:
    """Look in the store first, from the most recently tested, and then in the image's repository."""
    store, receipts = builds.project.store, builds.project.receipts
    for digest in receipts.tested_digests():
        if (path := store.path(digest)).exists() and (evidence := receipts.evidence(digest)):
            yield _Earlier(store, Descriptor(manifests.MANIFEST, digest, path.stat().st_size), evidence)
    repository = builds.repository(target.image)
    own_tags = list(dict.fromkeys([*target.image.home_tags, "latest", f"latest{tags.AARCH64}"]))
    for listed in published.earlier_lists(repository, own_tags):
        receipt = published.receipt_in(listed, target)
        if receipt and receipt.smoke:
            # A failure that this machine has seen counts for more than what the list says.
            seen_here = receipts.evidence(receipt.image.digest)
            yield _Earlier(repository, receipt.image, checks_of(target.image).inherit(seen_here, receipt.smoke))


def _foundation(content: Content, image: Descriptor) -> tuple[Any, ...]:
    """Return all that decides how an image runs, apart from its last layer."""
    manifest = Manifest.read(content, image)
    config = manifest.read_config(content)
    settings = dict(config.get("config") or {})
    labels = {key: value for key, value in (settings.pop("Labels", None) or {}).items() if key != _VERSION_LABEL}
    return config.get("architecture"), [layer.digest for layer in manifest.layers[:-1]], settings, labels


def _carried_over(target: Target, checks: Sequence[Required], earlier: _Earlier) -> list[Result]:
    why = f"not run again, since only the app's code differs from {earlier.image.digest[:19]}"
    known = {result.check: result for result in earlier.evidence.results}
    results = []
    for check in checks:
        if result := known.get(check.name):
            if not result.reused_from:
                result = replace(result, detail=f"{why}: {result.detail}", reused_from=earlier.image.digest)
            results.append(replace(result, target=target.id, seconds=0.0))
        else:  # a published list says that a check was settled, and not how
            detail = f"{why}, which was published with this check settled"
            result = Result(target.id, check.name, "skipped", "static", 0.0, detail, reason="settled before")
            results.append(replace(result, reused_from=earlier.image.digest))
    return results


def _differs_in_last_layer_only(earlier: _Earlier, build: Build) -> bool:
    if earlier.image.digest == build.receipt.image.digest:
        return False
    return _foundation(earlier.content, earlier.image) == _foundation(build.content, build.receipt.image)


def _has_settled(earlier: _Earlier, checks: Sequence[Required]) -> bool:
    known = settled(earlier.evidence)
    return all(known.get(check.name) == check.version for check in checks)


def _last_layer(content: Content, image: Descriptor) -> Changes:
    return filesystem.scan(content, Manifest.read(content, image).layers[-1])


def _earlier_that_serves(builds: Builds, build: Build, checks: Sequence[Required]) -> _Earlier | None:
    alike = (
        earlier
        for earlier in _earlier_images(builds, build.target)
        if (failures(earlier.evidence.results) or _has_settled(earlier, checks))
        and _differs_in_last_layer_only(earlier, build)
    )
    candidates = takewhile(lambda earlier: not failures(earlier.evidence.results), alike)
    if (first := next(candidates, None)) is None:
        return None
    scanned = ScannedImage(lookup.of_build(builds, build))
    if scanned.site is None:  # it holds no Ray, which the checks will report
        return None
    below = LowerLayers(scanned, scanned.site)
    if why := below.interference(_last_layer(scanned.source.content, scanned.source.descriptor)):
        builds.project.progress.note(f"{build.target.id}: the checks of Ray itself run again, because {why}.")
        return None
    for earlier in chain([first], candidates):
        if below.interference(_last_layer(earlier.content, earlier.image)) is None:
            return earlier
    return None


def _for_one(builds: Builds, build: Build, checks: Sequence[Required]) -> list[Result] | None:
    evidence = build.receipt.evidence
    if failures(evidence.results if evidence else ()):
        return None
    try:
        earlier = _earlier_that_serves(builds, build, checks)
    except Failure:  # the registry cannot be asked, or has lost that image; running the checks is always right
        return None
    if earlier is None:
        return None
    builds.project.receipts.note_sources(build.receipt.image.digest, earlier.evidence.relies_on)
    return _carried_over(build.target, checks, earlier)


def results_that_stand(builds: Builds, current: Sequence[Build], level: str) -> list[Result]:
    """Return results for the checks of Ray itself, for all of these builds of one image, or none if they must run."""
    image = current[0].target.image
    of_ray = checks_of_ray(image) if image.application else frozenset()
    checks = [check for check in checks_of(image).at(level) if check.name in of_ray]
    if not checks:
        return []
    results: list[Result] = []
    for build in current:
        if (own := _for_one(builds, build, checks)) is None:
            return []
        results += own
    builds.project.progress.note(f"{image.id}: only the app's code has changed, so the checks of Ray itself stand.")
    return results


def with_known_imports(builds: Builds, source: ImageSource, standing: Sequence[Result]) -> ImageSource:
    """Note the image from which results stand, if today's check of imports has passed there with no warning."""
    checks = checks_of(source.planned).checks if source.planned else ()
    today = next((check.version for check in checks if check.name == imports.name), None)
    for digest in {result.reused_from for result in standing if result.target == source.target}:
        evidence = builds.project.receipts.evidence(digest) if digest else None
        is_today = evidence and today and evidence.versions.get(imports.name) == today
        results = evidence.results if evidence and is_today else ()
        if any((result.check, result.status) == (imports.name, "passed") for result in results):
            return replace(source, packages_imported_on=digest)
    return source
