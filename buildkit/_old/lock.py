"""Old names of locks and their sources."""

from typing import Any

from buildkit._old import Moved, find


def _lock_operator(self: Any, image: Any, inputs: Any, old: Any) -> Any:
    return self.project.kind(image).resolve(self, image, inputs, old)


def _source_digest(self: Any) -> Any:
    return find("util.files:hash_tree")(self.folder, find("build.format1:UNHASHED"))


def _kind(self: Any, image: Any) -> Any:
    return find("kinds:of")(image)


MOVED = Moved(
    modules={name: [f"lock.{name}"] for name in ("base", "source")},
    names={
        "lock.inputs": {"operator_inputs": "kinds.operator:operator_inputs"},
        "lock.source": {"without_passwords": "util.redact:without_login"},
    },
    members={
        "lock.resolve": {"Locker.operator": (_lock_operator, "kinds.operator.OperatorKind.resolve")},
        "lock.source": {"Source.digest": (property(_source_digest), "build.fingerprint.inputs_of")},
        "lock.workspace": {"Workspace.kind": (_kind, "lock.protocol.Lockable.kind")},
    },
)
