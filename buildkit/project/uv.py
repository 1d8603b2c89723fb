"""Run our own uv on this machine."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from uv import find_uv_bin

from buildkit.util import network, processes, settings


def run(arguments: Sequence[str], folder: Path, env: Mapping[str, str], *, timeout: float = 3600) -> processes.Finished:
    """Of the user's settings for uv, only those of its cache and its connections count: the build sees no others."""
    own = {
        name: value
        for name, value in os.environ.items()
        if not re.match(r"UV_(?!CACHE|HTTP|NATIVE|SYSTEM_CERTS)", name)
    }
    if bundle := settings.ca_bundle():
        own["SSL_CERT_FILE"] = str(bundle.absolute())
    own |= env
    own["no_proxy"] = own["NO_PROXY"] = ",".join(
        filter(None, (own.get("no_proxy") or own.get("NO_PROXY"), "127.0.0.1"))
    )
    command = [find_uv_bin(), "--color=never", "--no-python-downloads", "--no-progress", *arguments]
    # git may need the terminal to ask for a passphrase.
    return network.run("uv", lambda: processes.run(command, cwd=folder, env=own, timeout=timeout, terminal=True))
