"""The check that an image's models are the files that were locked. The build has checked each file's hash."""

from collections import Counter

from buildkit.checks.audit import ScannedImage
from buildkit.matrix.model import Contents
from buildkit.registry import filesystem
from buildkit.results import Check, Verdict, check, failed, passed


@check(
    "models",
    "Give the model a path that nothing else uses, or leave the other copy out with 'ignore'. "
    "The app's folder and the entries under 'files' are copied after the models.",
)
def models_intact(scanned: ScannedImage) -> Verdict:
    paths = scanned.source.expected.models
    if missing := [path for path in paths if not scanned.fs.get(path)]:
        return failed(f"the image has no {missing[0]}")
    folders = tuple(f"{path}/" for path in paths)
    copies: Counter[str] = Counter()
    for layer in scanned.manifest.layers:
        for path, node in filesystem.scan(scanned.source.content, layer):
            # A layer removes the file NAME with an entry .wh.NAME.
            name = path.replace("/.wh.", "/")
            if node is not None and f"{name}/".startswith(folders):
                copies[name] += 1
    if replaced := [name for name, count in copies.items() if count > 1]:
        return failed(f"a later layer replaces or removes {replaced[0]}, so it may not be the file that was locked")
    return passed(f"no other layer changes the files of {', '.join(paths)}")


def checks_for(expected: Contents) -> list[Check[ScannedImage]]:
    """An image without models has no such check."""
    return [models_intact] if expected.models else []
