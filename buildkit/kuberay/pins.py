"""Write an image's tag and digest into a team's own files, and prove the edit by what they render to.

An edit stands only if every use of the image then has the digest, and nothing else that renders has changed. So the
edits that are tried here need not be right: a wrong one is taken back.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from buildkit.errors import BadInput, Failure, first_few
from buildkit.kuberay import deploy_entries, image_uses, manifests, yaml_edits
from buildkit.kuberay.check import clusters
from buildkit.kuberay.check.values import releases
from buildkit.kuberay.deploy_entries import Chart, Deployment, Entry, Kustomization, PlainFile, shown
from buildkit.kuberay.image_uses import Use, WantedImage, YamlPath
from buildkit.kuberay.manifests import children, dig, text
from buildkit.kuberay.yaml_edits import Edit
from buildkit.project import git
from buildkit.util import files
from buildkit.util.yamlfile import Text, line_of

_GENERATED_NAME = re.compile(r"(.+)-[2456789bcdfghkmt]{10}")
_NAME_THE_VALUES = (
    "Keep its values in files, and write {chart: FOLDER, values: [FILE]} under `deploy` in its place. "
    "`helm pull --untar` gives you the folder of a remote chart."
)

_Attempt = tuple[Path, Callable[[str], str]]
"""A file, and what to make of its text."""


@dataclass(frozen=True)
class Rendering:
    """What a deployment gives to the cluster."""

    deployment: Deployment
    text: str
    wanted: WantedImage

    @cached_property
    def documents(self) -> list[Any]:
        is_rendered = self.deployment.tool is not None
        return manifests.parse(self.text, self.deployment.name, allow_repeated_keys=is_rendered)

    @cached_property
    def uses(self) -> list[Use]:
        """With those of repositories that only have the same last name."""
        return self.wanted.uses_in(self.documents)

    @property
    def own(self) -> list[Use]:
        return [use for use in self.uses if self.wanted.owns(use)]

    @property
    def stale(self) -> list[Use]:
        return [use for use in self.own if not self.wanted.is_pinned(use)]

    def describe(self, path: YamlPath) -> str:
        """A place in it, for a message."""
        document = self.documents[int(path[0])] if int(path[0]) < len(self.documents) else None
        keys = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path[1:]).lstrip(".")
        kind, name = text(document, "kind"), text(document, "metadata", "name")
        return f"{keys} of the {kind} {name}" if kind and name else keys

    def values(self, without: Sequence[Use]) -> dict[YamlPath, Any]:
        """Every scalar by its path, without the version of these uses, and without hashes of what else is there."""
        found = {
            path: value for index, each in enumerate(self.documents) for path, value in self._leaves(each, (index,))
        }
        for use in sorted(without, key=lambda use: use.span or (0, 0), reverse=True):
            if use.span:
                found[use.path] = found[use.path][: use.span[0]] + use.name + found[use.path][use.span[1] :]
            for key in (use.keys[what] for what in ("tag", "digest") if what in use.keys):
                found.pop((*use.path, key), None)
        names = [text(each, "metadata", "name") for each in self.documents if dig(each, "kind") == "ConfigMap"]
        generated = {name: match[1] for name in names if name and (match := _GENERATED_NAME.fullmatch(name))}
        return {
            path: generated.get(value, value)
            for path, value in found.items()
            if not (path[-2:-1] == ("annotations",) and str(path[-1]).startswith("checksum/"))
        }

    def _leaves(self, node: Any, path: YamlPath) -> Iterator[tuple[YamlPath, Any]]:
        if isinstance(node, Text) and (document := self.wanted.embedded(node)) is not None:
            yield from self._leaves(document, (*path, 0))
        elif children(node):
            for key, child in children(node):
                yield from self._leaves(child, (*path, key))
        else:
            yield path, node if isinstance(node, str) else json.dumps(node)


def _render(deployment: Deployment, wanted: WantedImage) -> Rendering:
    return Rendering(deployment, deployment.render(), wanted)


def _differences(before: dict[YamlPath, Any], after: dict[YamlPath, Any]) -> list[YamlPath]:
    return [path for path in before | after if before.get(path) != after.get(path)]


def not_named(wanted: WantedImage) -> BadInput:
    """The error for `deploy` entries that would not run the app's image at all."""
    repository = wanted.reference.repository
    return BadInput(
        f"none of the files under `deploy` names the image {repository}.",
        f"Write `image: {repository}` in the manifests, or that `repository` in the Helm values.",
    )


def _require_clear_uses(renderings: Sequence[Rendering], wanted: WantedImage) -> None:
    """Refuse entries in which it is not clear what to pin. Some may be for another registry, as after a promotion."""
    repository = wanted.reference.repository
    uses = [(each, use) for each in renderings for use in each.uses]
    for rendering, use in uses:
        if wanted.owns(use) is None:
            raise BadInput(
                f"{rendering.deployment.name}: {rendering.describe(use.path)} names {use}, "
                f"and nothing tells whether that is meant for {repository}:{wanted.reference.tag}.",
                "Write the repository in full there, with the present tag of the image that it is meant for.",
            )
    if uses and not any(use.repository == repository for _, use in uses):
        rendering, use = uses[0]
        raise BadInput(
            f"{rendering.deployment.name} names {use.repository}, but the image is in {repository}.",
            f"Release it with --registry {str(use.repository).rpartition('/')[0]}, or correct the file.",
        )


def _require_readable(rendering: Rendering) -> None:
    """Refuse what may run the image in a way that neither the checks nor a pin can see."""
    name = rendering.deployment.name
    for document in rendering.documents:
        if other := next((each for each in clusters.unread(document) if each.status == "skipped"), None):
            remedy = _NAME_THE_VALUES if any(releases(document)) else "Leave it out of `deploy`."
            raise BadInput(f"{name}:{other.line}: {other.detail}.", remedy)
        for release in releases(document):
            if release.unread and any(
                rendering.wanted.owns(use) is not False for use in rendering.wanted.uses_in([release.node])
            ):
                cause = f"{name}:{line_of(release.node)}: nothing shows what this release runs, since {release.unread}."
                raise BadInput(cause, _NAME_THE_VALUES)
    for use in rendering.uses:
        mapping: Any = rendering.documents
        for step in use.path:
            mapping = dict(children(mapping)).get(step)
        if key := next((key for key in use.keys.values() if isinstance(dig(mapping, key), dict | list)), None):
            cause = f"{name}:{line_of(mapping, [key])}: the image's `{key}` is a mapping or a list, and must be text."
            raise BadInput(cause, f'Write `{key}: ""`, or give it a value in quotes.')


def _render_entry(entry: Entry, wanted: WantedImage) -> list[Rendering]:
    renderings = [_render(deployment, wanted) for deployment in deploy_entries.deployments_of(entry)]
    for each in renderings:
        _require_readable(each)
    return renderings


def render_all(entries: Sequence[Entry], wanted: WantedImage) -> list[Rendering]:
    """Render an app's entries. They must name its image, and leave no doubt about where."""
    found: dict[Deployment, Rendering] = {}
    for entry in entries:
        found |= {each.deployment: each for each in _render_entry(entry, wanted)}
    _require_clear_uses(list(found.values()), wanted)
    if not any(each.own for each in found.values()):
        raise not_named(wanted)
    return list(found.values())


@dataclass(frozen=True)
class Preview:
    """What a deployment renders to, with a new image in place of the one that it names. No file has changed."""

    name: str
    text: str
    tool: str | None
    """The program that rendered it. If there is one, line numbers are those of its output."""
    names_the_image: bool


def preview(entry: Entry, wanted: WantedImage) -> list[Preview]:
    """Where nothing names the repository itself, the team deploys from another registry, and the last name decides."""
    renderings = _render_entry(entry, wanted)
    repository, previews = wanted.reference.repository, []
    is_named = any(use.repository == repository for each in renderings for use in each.uses)
    for each in renderings:
        exact = [use for use in each.uses if use.repository == repository and wanted.owns(use) is not False]
        chosen = exact if is_named else [use for use in each.uses if use.repository]
        edited = image_uses.edited(each.text, chosen, wanted)
        previews.append(Preview(each.deployment.name, edited, each.deployment.tool, bool(chosen)))
    return previews


def _source_uses(source: str, wanted: WantedImage) -> list[Use]:
    """What may be a stale use of the image in a file that a tool renders."""
    uses = wanted.uses_in(manifests.parse(source, "the file", allow_repeated_keys=True))
    named = [use for use in uses if use.repository == wanted.reference.repository]
    return [use for use in named if wanted.owns(use) is not False and not (wanted.is_pinned(use) and use.tag)]


def _edit_uses(wanted: WantedImage, only: YamlPath | None, source: str) -> str:
    return image_uses.edited(source, [use for use in _source_uses(source, wanted) if only in (None, use.path)], wanted)


def _in_files(paths: Sequence[Path], wanted: WantedImage) -> Iterator[_Attempt]:
    """Edit all uses in a file at once, and then each one that is left."""
    for path in paths:
        with suppress(BadInput):  # a file that is not YAML holds nothing to edit
            yield path, partial(_edit_uses, wanted, None)
            for use in _source_uses(PlainFile(path).render(), wanted):
                yield path, partial(_edit_uses, wanted, use.path)


def _add_override(item: dict[str, str], source: str) -> str:
    return yaml_edits.apply(source, yaml_edits.append(source, "images", item))


def _in_kustomization(overlay: Kustomization, rendering: Rendering) -> Iterator[_Attempt]:
    """Other overlays may share the bases, so those come last."""
    wanted = rendering.wanted
    own = [overlay.file.resolve(), *(path for path in overlay.parts() if path.is_file())]
    yield from _in_files(own, wanted)
    for name in dict.fromkeys(use.name for use in rendering.stale):
        item = {"name": name, "newTag": str(wanted.reference.tag), "digest": str(wanted.reference.digest)}
        yield own[0], partial(_add_override, item)
    yield from _in_files([path for path in overlay.files() if path not in own], wanted)


def _merged(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: _merged(under.get(key), value) for key, value in over.items()}


def _settings(values: Any, path: YamlPath, wanted: WantedImage) -> Iterator[tuple[YamlPath, dict[str, str]]]:
    """Values that may pin the image. Only the chart's templates know which keys they read, and how they join them."""
    keys = image_uses.keys_of(values)
    tag_keys = [key for key in manifests.entries(values) if re.fullmatch(r"(?i).*tag|(image_?)?version", key)]
    digest_key = keys.get("digest") or next((key for key in manifests.entries(values) if "digest" in key.lower()), None)
    name = text(values, keys["name"]) if keys else None
    if name is None or wanted.last_name in name:
        for tag_key in dict.fromkeys([keys["tag"], *tag_keys] if keys else tag_keys):
            if digest_key:
                both = wanted.values_for({"tag": tag_key, "digest": digest_key}, text(values, digest_key) or "")
                yield from ((path, each) for each in (both, {digest_key: both[digest_key]}))
            yield path, {tag_key: wanted.version}
    for key, child in children(values):
        if isinstance(child, Text) and isinstance(key, str):
            source = json.dumps({key: child})
            if (pinned := json.loads(_edit_uses(wanted, None, source))[key]) != child and key != keys.get("name"):
                yield path, {key: pinned}
        else:
            yield from _settings(child, (*path, key), wanted)


def _put(path: YamlPath, values: dict[str, str], source: str) -> str:
    return yaml_edits.apply(source, yaml_edits.put(source, path, values))


def _edit_template(wanted: WantedImage, source: str) -> str:
    """A tag that the template takes from the values stays there."""
    uses = [use for use in wanted.in_text(source) if wanted.owns(use) and "{{" not in str(use)]
    return yaml_edits.apply(source, (Edit(*use.span, f"{use.name}:{wanted.version}") for use in uses if use.span))


def _in_chart(chart: Chart, wanted: WantedImage) -> Iterator[_Attempt]:
    """Other releases may share the earlier values files, so those come late. A pin that git ignores comes last."""
    paths = chart.values_files()
    merged: Any = {}
    for path in paths:
        merged = _merged(merged, deploy_entries.first_document(path) or {})
    for path in sorted(dict.fromkeys(reversed(paths)), key=lambda path: git.ignored_among(path.parent, [path.name])):
        yield from _in_files([path], wanted)
        for where, values in _settings(merged, (), wanted):
            yield path, partial(_put, where, values)
    yield from ((path, partial(_edit_template, wanted)) for path in chart.templates())


@dataclass
class _Editor:
    """Tries edits in the files themselves, where kustomize and Helm find everything else that they read."""

    wanted: WantedImage
    current: dict[Deployment, Rendering]
    """What the app's own deployments render to now."""
    others: Sequence[Entry]
    folder: Path
    originals: dict[Path, bytes] = field(default_factory=dict)
    _before: dict[Deployment, tuple[Rendering, set[YamlPath]]] = field(default_factory=dict)

    @cached_property
    def _bystanders(self) -> dict[Deployment, list[Path]]:
        """What the app does not name, but may share a file with, and its files."""
        named = list(self.current)
        found: list[Deployment] = []
        for entry in self.others:
            with suppress(BadInput):  # that app's own release reports it
                found += [each for each in deploy_entries.deployments_of(entry) if each.tool]
        found += [release for each in named if isinstance(each, Chart) for release in each.other_releases()]
        # The parts of what the app names are not deployed by themselves, unless they are overlays too.
        parts = {base for each in named if isinstance(each, Kustomization) for base in each.with_bases()}
        plain = {path for each in named if isinstance(each, PlainFile) for path in each.files()}
        homes = [Path(os.path.commonpath(each.files())) for each in named if each.files()]
        for each in deploy_entries.kustomizations_near([self.folder, *homes]):
            is_part = len(each.with_bases()) == 1 and (each in parts or not plain.isdisjoint(each.parts()))
            if not (is_part or each.is_component):
                found.append(each)
        own_files = [set(each.files()) for each in named]
        return {each: each.files() for each in found if each not in named and set(each.files()) not in own_files}

    def _remember(self, deployment: Deployment) -> None:
        """A chart may make random values, such as passwords. What differs between two runs is not compared."""
        if deployment not in self._before:
            first = self.current.get(deployment) or _render(deployment, self.wanted)
            second = _render(deployment, self.wanted) if isinstance(deployment, Chart) else first
            self._before[deployment] = first, set(_differences(first.values(()), second.values(())))

    def _harm(self, after: Rendering) -> str | None:
        before, random = self._before[after.deployment]
        is_own = after.deployment in self.current
        own = {use.path for use in before.own} if is_own else set()
        # An edit may not make a use of the image into something else, nor another image's use into one of ours.
        old, new = (each.values([use for use in each.own if use.path in own]) for each in (before, after))
        changed = [path for path in _differences(old, new) if path not in random]
        if changed:
            whose = "" if is_own else ", which this app's `deploy` does not name"
            return f"{after.describe(changed[0])} would change too in {after.deployment.name}{whose}"
        return None

    def _write(self, path: Path, data: bytes) -> None:
        mode = path.stat().st_mode
        files.write_atomic(path, data)
        path.chmod(mode)

    def restore(self) -> None:
        for path, data in self.originals.items():
            if path.read_bytes() != data:
                self._write(path, data)

    def _attempt(self, deployment: Deployment, path: Path, change: Callable[[str], str]) -> str | None:
        """Keep an edit that pins more and harms nothing. Return the harm, if that is all that speaks against it."""
        data = path.read_bytes()
        encoding = _encoding(data)
        try:
            edited = change(data.decode(encoding)).encode(encoding)
        except (BadInput, UnicodeError):  # a file that is not YAML holds nothing to edit
            return None
        if edited == data:
            return None
        sharing = [each for each in self.current if path in each.files() and each != deployment]
        sharing += [each for each, paths in self._bystanders.items() if path in paths]
        try:
            for each in (deployment, *sharing):
                self._remember(each)
        except BadInput as error:
            return f"something else that uses {shown(path)} might change, since {error.cause.rstrip('.')}"
        self.originals.setdefault(path, data)
        self._write(path, edited)
        harm = None
        try:
            after = [_render(deployment, self.wanted)]
            if len(after[0].stale) < len(self.current[deployment].stale):
                after += [_render(each, self.wanted) for each in sharing]
                if not (harm := next(filter(None, map(self._harm, after)), None)):
                    self.current |= {each.deployment: each for each in after if each.deployment in self.current}
                    return None
        except BadInput as error:
            harm = f"{shown(path)} would be spoilt, since {error.cause.rstrip('.')}"
        self._write(path, data)
        return harm

    def pin(self, deployment: Deployment) -> None:
        attempts: Iterator[_Attempt]
        if isinstance(deployment, Kustomization):
            attempts = _in_kustomization(deployment, self.current[deployment])
        elif isinstance(deployment, Chart):
            attempts = _in_chart(deployment, self.wanted)
        else:
            attempts = _in_files(deployment.files(), self.wanted)
        harms = []
        while self.current[deployment].stale and (attempt := next(attempts, None)):
            harms.append(self._attempt(deployment, *attempt))
        if self.current[deployment].stale:
            raise _cannot_pin(self.current[deployment], next(filter(None, reversed(harms)), None))


def _encoding(data: bytes) -> str:
    """A byte-order mark stays in the text, so that it is written back in the same order."""
    encoding = json.detect_encoding(data).removesuffix("-sig")
    return f"{encoding}-{'le' if data[0] == 0xFF else 'be'}" if encoding in ("utf-16", "utf-32") else encoding


def stale_places(rendering: Rendering) -> str:
    """For a message: the uses that are not pinned."""
    return first_few([f"{rendering.describe(use.path)} names {use}" for use in rendering.stale], 2)


def _cannot_pin(rendering: Rendering, harm: str | None) -> Failure:
    cause = f"no file was changed, because in {rendering.deployment.name}, {stale_places(rendering)}"
    if harm:
        remedy = "Give the image a value that nothing else uses, or name under `deploy` all that is to change with it."
        return Failure(f"{cause}, and if that were pinned, {harm}.", remedy)
    remedy = {
        "kustomize": f"Set that value with a patch in {rendering.deployment.name}.",
        "Helm": "Let the template take the image's tag from the values.",
    }.get(rendering.deployment.tool or "", "Write the image there as REPOSITORY:TAG.")
    return Failure(f"{cause}, and no edit of its files pins that.", remedy)


def pin(renderings: Sequence[Rendering], others: Sequence[Entry], folder: Path) -> list[Path]:
    """Pin all of an app's deployments, or restore every file. Return the files that changed.

    `others` are the entries of the other apps. Outside git, overlays that nobody names are looked for below `folder`.
    """
    editor = _Editor(renderings[0].wanted, {each.deployment: each for each in renderings}, others, folder)
    try:
        for deployment in list(editor.current):
            editor.pin(deployment)
        if undone := next((each for each in editor.current.values() if each.stale), None):
            raise _cannot_pin(undone, None)
    except BaseException:
        editor.restore()
        raise
    return [path for path, data in editor.originals.items() if path.read_bytes() != data]
