"""Old names of tags, publishing and scanning."""

from buildkit._old import Moved

MOVED = Moved(
    modules={"tags": ["plan.tags"], "verify": ["publish.verify"]},
)
