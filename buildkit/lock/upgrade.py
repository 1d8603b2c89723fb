"""The one migration: a lock that was made for an earlier generation of the recipes.

Today's recipe gives such a lock another digest. So every pin stays and the revision rises by one, which leaves the
image that was published under its -rN tag. A release that changes the digests raises `files.GENERATION`, and needs no
other migration.
"""

from dataclasses import replace

from buildkit.lock import files, revisions
from buildkit.lock.files import AnyLock
from buildkit.matrix.plan.images import Image


def with_old_pins(old: AnyLock, resolved: AnyLock) -> AnyLock:
    """Return the lock that was resolved from `old`, with the very same Python packages if it asks for the same.

    A resolver only prefers the old pins. It would move one that today's list of known problems rules out.
    A package that pip's or uv's settings place elsewhere does move, since the old lock has the public one of that name.
    """
    is_placed_elsewhere = any("set_by" in entry.origin for entry in resolved.entries())
    if old.inputs != resolved.inputs or old.pins() == resolved.pins() or is_placed_elsewhere:
        return resolved
    others = {name: text for name, text in resolved.lists.items() if name not in files.PYTHON_LISTS}
    return replace(resolved, lists=others | {name: old.lists[name] for name in files.PYTHON_LISTS if name in old.lists})


def at_next_revision(old: AnyLock, new: AnyLock, image: Image) -> AnyLock:
    """Return the new lock, one revision above the old one.

    A lock does not say which of an app's versions were published, so a version that is new gets revision 1 too.
    """
    return revisions.with_number(new, image, revisions.of(old, image) + 1)
