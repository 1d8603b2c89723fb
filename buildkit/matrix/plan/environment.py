"""The variables under `test.env`, which only tests get."""

import json
import os
from collections.abc import Iterable

from buildkit.errors import BadInput
from buildkit.matrix.model import FromEnv, Test
from buildkit.matrix.plan.images import Image
from buildkit.util import redact


def resolve(test: Test) -> dict[str, str]:
    """Return each variable's value. From now on, `redact` hides the values that come from the environment."""
    wanted = {name: value.from_env for name, value in test.env.items() if isinstance(value, FromEnv)}
    # CI systems turn a secret that does not exist into an empty variable.
    if unset := sorted({source for source in wanted.values() if not os.environ.get(source)}):
        raise BadInput(
            f"'test.env' takes {', '.join(unset)} from the environment, where there is no such value.",
            f"Run `export {unset[0]}=...` first. In CI, pass the secret to this step as a variable.",
        )
    for secret in (os.environ[source] for source in wanted.values()):
        # Output may show a value line by line, or with the escapes of JSON or Python.
        for form in (secret, *secret.splitlines(), json.dumps(secret)[1:-1], repr(secret)[1:-1]):
            redact.hide(form.strip())
    return {name: value if isinstance(value, str) else os.environ[value.from_env] for name, value in test.env.items()}


def require(images: Iterable[Image]) -> None:
    """Refuse to start work on images whose tests would lack a variable."""
    for image in images:
        resolve(image.contents.test)


def as_setting(test: Test) -> dict[str, object]:
    """Return what evidence may depend on: each name and literal value, but never a value from the environment."""
    return {name: value if isinstance(value, str) else [value.from_env] for name, value in test.env.items()}
