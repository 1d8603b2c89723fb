"""`pin`: write the published tag and digest into the team's own manifests, and change no other byte."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.errors import BadInput, NotReady
from buildkit.kuberay import kustomize, own_files, pins
from buildkit.kuberay.check import LARGEST_FILE, deploy_entries, placeholders
from buildkit.kuberay.check.deploy_entries import shown
from buildkit.matrix.plan.images import Image
from buildkit.registry.reference import Reference
from buildkit.release.pipeline import Pipeline
from buildkit.release.publish import Outcome
from buildkit.release.verifying import verify_images
from buildkit.results import Result, Status, failures
from buildkit.util import files, yamlfile
from buildkit.util.progress import Progress

_CHECK = "pin"


@dataclass(frozen=True)
class _File:
    """A file as it is on disk, with its byte-order mark and line endings, and the places to pin in it."""

    path: Path
    encoding: str
    text: str
    places: list[pins.Place]

    @classmethod
    def read(cls, path: Path, wanted: Reference) -> "_File":
        placeholders.parse(yamlfile.read_text(path, LARGEST_FILE), shown(path))
        data = path.read_bytes()
        encoding = yamlfile.encoding_of(data)
        text = data.decode(encoding)
        return cls(path, encoding, text, pins.places(text, shown(path), wanted))

    @property
    def pinned(self) -> str:
        return pins.edited(self.text, self.places)

    def write(self) -> None:
        """Keep the file's mode, and a link that leads to it."""
        path = self.path.resolve()
        mode = path.stat().st_mode
        files.write_atomic(path, self.pinned.encode(self.encoding))
        path.chmod(mode)


def _entries(image: Image) -> tuple[Path, ...]:
    return image.application.deploy if image.application else ()


def _result(where: str, status: Status, detail: str, remedy: str = "") -> Result:
    return Result(where, _CHECK, status, "static", 0.0, detail, remedy)


def _files_to_pin(entry: Path, wanted: Reference) -> list[_File]:
    read = [_File.read(path, wanted) for path in own_files.manifests_of(entry)]
    exact = [[place for place in file.places if place.repository == wanted.repository] for file in read]
    alike = [(file, place) for file in read for place in file.places]
    if alike and not any(exact):
        file, place = alike[0]
        raise BadInput(
            f"{shown(file.path)}:{place.line} names {place.repository}, but the image is in {wanted.repository}.",
            f"Release it with --registry {place.repository.rpartition('/')[0]}, or correct the file.",
        )
    chosen = [replace(file, places=places) for file, places in zip(read, exact, strict=True) if places]
    # Other overlays may share the bases, so they stay as they are when a kustomization overrides their image.
    for file in chosen:
        if own_files.kustomize_folder(entry) and any(place.is_override for place in file.places):
            return [each for each in chosen if each.path.is_relative_to(file.path.parent) or each is chosen[0]]
    return chosen


def _confirm(folder: Path, wanted: Reference) -> list[Result]:
    """Ask kustomize whether every image of the app that it renders is now the pinned one."""
    name = shown(folder)
    try:
        rendered = kustomize.render(Path(name))
    except NotReady as error:
        detail = f"what it renders to was not confirmed: {error.cause}"
        return [replace(_result(name, "skipped", detail, error.remedy), reason="could not run")]
    for place in pins.places(rendered, name, wanted):
        if place.repository == wanted.repository and place.edits:
            detail = f"line {place.line} of what kustomize renders still names another version of {wanted.repository}"
            return [_result(name, "failed", detail, f"Set that image with a patch in {name}, and run `pin` again.")]
    return []


def require_pinnable(images: Sequence[Image]) -> None:
    """Refuse, before any work, a selection in which `pin` would find nothing to write, or could not write it."""
    if not any(map(_entries, images)):
        raise BadInput("none of the selected images has `deploy` files.", "List them under the app's `deploy`.")
    for image in filter(_entries, images):
        wanted = Reference.parse(f"{image.repository}:{image.home_tag}@sha256:{'0' * 64}")
        if not [file for entry in _entries(image) for file in _files_to_pin(entry, wanted)]:
            raise deploy_entries.not_named(wanted)


def write(image: Image, digest: str, *, check: bool = False) -> list[Result]:
    """Pin one image. With `check`, nothing is written, and a file that would change fails."""
    wanted = Reference.parse(f"{image.repository}:{image.home_tag}@{digest}")
    version, results = f"{wanted.tag}@{digest}", []
    found = {file.path.resolve(): file for entry in _entries(image) for file in _files_to_pin(entry, wanted)}
    for file in found.values():
        if file.pinned == file.text:
            results.append(_result(shown(file.path), "passed", f"it names {version} already"))
        elif check:
            detail = f"it does not name {version}"
            results.append(_result(shown(file.path), "failed", detail, "Run `ray-buildkit pin`, and commit the file."))
        else:
            file.write()
            results.append(_result(shown(file.path), "passed", f"wrote {version}"))
    if all(result.status == "passed" for result in results):
        for folder in filter(None, map(own_files.kustomize_folder, _entries(image))):
            results += _confirm(folder, wanted)
    return results


def pin_released(outcomes: Sequence[Outcome], progress: Progress) -> None:
    """Pin each image that a release has published. One that cannot be pinned gets a problem, though its tags moved."""
    for outcome in outcomes:
        if outcome.problem or not outcome.digest:
            continue
        results = write(outcome.image, outcome.digest)
        for result in results:
            if result.settles:
                progress.note(f"{result.target}: {result.detail}")
            else:
                outcome.problem = f"it was published, but {result.target}: {result.detail.rstrip('.')}. {result.remedy}"
                outcome.not_ready = not failures(results)


def pin(pipeline: Pipeline, images: Sequence[Image], *, check: bool = False) -> list[Result]:
    """Pin what the registry holds, but only if `verify` finds that it is the tested build of this checkout."""
    results: list[Result] = []
    if not any(map(_entries, images)):
        require_pinnable(images)
    for planned in filter(_entries, images):
        unverified = [result for result in verify_images(pipeline, [planned]) if not result.settles]
        image = pipeline.project.at_destination(planned)
        require_pinnable([image])
        published = None if unverified else pipeline.repository(image).resolve(image.home_tag)
        if published:
            results += write(image, published.digest, check=check)
        else:
            why = f"{unverified[0].target}: {unverified[0].detail}" if unverified else f"{image.home_tag} is gone"
            detail = f"the build of this checkout is not published, so nothing was pinned ({why})"
            results.append(_result(image.id, "failed", detail, "Run `ray-buildkit release --pin`."))
    return results
