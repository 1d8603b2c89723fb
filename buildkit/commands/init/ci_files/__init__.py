"""The files that `init` writes beside the matrix: the CI files, a Makefile, and lines in .gitattributes."""

import codecs
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from buildkit import matrix
from buildkit.commands.init.ci_files import needs, registries, toolkit
from buildkit.commands.init.ci_files.rendering import Setting
from buildkit.errors import BadInput
from buildkit.matrix.plan.images import Image
from buildkit.matrix.planner import make_plan
from buildkit.project.git import Checkout
from buildkit.util import files

WORKFLOWS = ("pull-request.yml", "release.yml", "patch.yml")
_COMMENT = "# ray-buildkit generates these files. A review folds them, except for the locks."
_FOLDED = "linguist-generated gitlab-generated -text"
_ON_GHCR = (
    "If you push to ghcr.io from this machine before CI does, CI may not push to that package. In the package's "
    'settings, under "Manage Actions access", give the repository the role Write.'
)
_ON_GITLAB = (
    "Protect the tags v*: otherwise they publish nothing, and a protected PROPOSAL_TOKEN is empty. "
    'A runner of your own must be privileged, and needs "/certs/client" among its volumes.'
)


@dataclass
class Written:
    """What `write` did."""

    files: dict[Path, bool] = field(default_factory=dict)
    """Each file, and whether it was written. A file that exists is kept."""
    notes: list[str] = field(default_factory=list)
    """What the user still has to do or know."""


def _exists(path: Path) -> bool:
    return path.exists() or path.is_symlink()


def _is_ours(path: Path) -> bool:
    """Whether a file is one that `init` wrote, now or in an earlier release, even if it has been edited since."""
    return path.is_file() and b"RAY_BUILDKIT_SOURCE" in path.read_bytes()


def _github(top: Path, setting: Setting) -> dict[Path, str]:
    """A project may have a release.yml of its own, which must not leave it without ours."""
    contents = {}
    for name in WORKFLOWS:
        path = top / ".github/workflows" / f"{setting.prefix}{name}"
        if _exists(path) and not _is_ours(path):
            path = path.with_name(f"ray-buildkit-{path.name}")
        contents[path] = setting.render(name)
    return contents


def _gitlab(top: Path, setting: Setting, notes: list[str]) -> dict[Path, str]:
    """GitLab reads one file. If the project has it already, ours is a second one for it to include."""
    main = path = top / ".gitlab-ci.yml"
    if setting.prefix or (_exists(main) and not _is_ours(main)):
        name = f".gitlab/{setting.prefix}ray-buildkit.yml"
        path = top / name
        if not (main.is_file() and name.encode() in main.read_bytes()):
            notes.append(f"Add `include: {name}` to {main}. Its jobs use the stages build, test and deploy.")
    return {path: setting.render("gitlab-ci.yml")}


def _ci_files(ci: str, top: Path, setting: Setting, source: toolkit.Source, notes: list[str]) -> dict[Path, str]:
    contents = _github(top, setting) if ci == "github" else _gitlab(top, setting, notes)
    for path, text in contents.items():
        if path.is_file() and path.read_bytes().splitlines() != text.encode().splitlines():
            notes.append(f"{path} differs from what init writes now. To renew it, delete it and run init again.")
    if not all(map(_exists, contents)):
        if source.note:
            notes.append(source.note)
        if setting.registry.kind == "local":
            own = "ghcr.io" if ci == "github" else "the project's registry on GitLab"
            notes.append(f"CI cannot reach {setting.registry.host}, the matrix's registry, so it publishes to {own}.")
        if ci == "gitlab":
            notes.append(_ON_GITLAB)
        elif setting.registry.kind in ("local", "ghcr"):
            notes.append(_ON_GHCR)
    return contents


def _attribute_lines(images: Iterable[Image]) -> list[str]:
    """Make a review fold the generated files and show the locks.

    The patterns name our own folders alone, because dockerfiles/ may also hold files that people wrote.
    """
    lines = [_COMMENT, f"dockerfiles/steps/** {_FOLDED}"]
    for start in dict.fromkeys(image.id.partition("-")[0] for image in images):
        folder = f"dockerfiles/{start}-*"
        lines.append(f"{folder}/** {_FOLDED}")
        lines += [f"{folder}/{lock} -linguist-generated -gitlab-generated" for lock in ("lock.json", "*.txt")]
    return lines


def _add_attributes(path: Path, images: Iterable[Image]) -> bool:
    """Append the lines that the file lacks, and return whether it lacked any. Its own bytes do not change."""
    held = path.read_bytes() if path.exists() else b""
    present = {tuple(line.split()) for line in held.removeprefix(codecs.BOM_UTF8).splitlines()}
    missing = [line for line in map(str.encode, _attribute_lines(images)) if tuple(line.split()) not in present]
    if missing in ([], [_COMMENT.encode()]):
        return False
    newline = b"\r\n" if b"\r\n" in held else b"\n"
    with path.open("ab") as out:
        if held and not held.endswith(b"\n"):
            out.write(newline)
        out.writelines(line + newline for line in missing)
    return True


def _write(path: Path, ci: str | None) -> Written:
    file, root, written = matrix.load(path), path.parent, Written()
    plan, checkout = make_plan(file), Checkout.around(root)
    # CI services read their files at the top of the repository, wherever the matrix is.
    top = checkout.top if checkout and checkout.top != root.resolve() else root
    remote_host = urlsplit((checkout and checkout.url()) or "").hostname or ""
    if ci is None:
        ci = "gitlab" if "gitlab" in remote_host else "github"
    source = toolkit.source()
    setting = Setting(
        needs.of(file, plan, top.resolve()),
        registries.of(plan.default.repository, ci, remote_host),
        source.url,
        (root.resolve() / path.name).relative_to(top.resolve()).as_posix(),
        checkout.default_branch() if checkout else "main",
    )
    contents = {root / "Makefile": replace(setting, matrix=path.name).render("Makefile")}
    if ci != "none":
        contents |= _ci_files(ci, top, setting, source, written.notes)
    for each, text in contents.items():
        written.files[each] = not _exists(each)
        if written.files[each]:
            files.write_atomic(each, text)
    written.files[root / ".gitattributes"] = _add_attributes(root / ".gitattributes", plan.images)
    return written


def write(path: Path, ci: str | None = None) -> Written:
    """Write what the matrix at `path` needs. `ci` is github, gitlab or none; the default follows the git remote."""
    try:
        return _write(path, ci)
    except BadInput as error:
        cause = " ".join(filter(None, (error.cause, error.remedy)))
        return Written(notes=[f"No CI file was written: {cause} Then run `ray-buildkit init` again."])
