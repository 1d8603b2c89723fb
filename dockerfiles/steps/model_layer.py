"""Download one model into /out, and refuse any file that differs from the lock. URLs and tokens arrive as secrets."""

import hashlib
import json
import os
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from download import DownloadError, chunks, hub_url  # type: ignore[import-not-found]
from seal import seal, staged
from unpack import ArchiveError, extract  # type: ignore[import-not-found]

SECRETS = Path("/run/secrets")
ARCHIVE = Path("/tmp/archive")
PARALLEL_DOWNLOADS = 4


def secret(name: str) -> str:
    path = SECRETS / name
    return path.read_text("utf-8").strip() if path.exists() else ""


def url_and_token(model: Any, name: str) -> tuple[str, str]:
    if "huggingface" in model:
        endpoint = secret("HF_ENDPOINT") or "https://huggingface.co"
        return hub_url(endpoint, model["huggingface"], model["commit"], name), secret("HF_TOKEN")
    secret_id = f"model-url-{model['url']}"
    if not secret(secret_id):
        sys.exit(
            f"The URL of the model {model['path']} is missing. Set each ${{VARIABLE}} that the URL uses.\n"
            f"With plain buildx, give the URL in the secret {secret_id}."
        )
    return secret(secret_id), ""


def remedy(model: Any, error: Any) -> str:
    if error.is_temporary:
        return "Check the network, and try again."
    if error.is_denied:
        return "Set HF_TOKEN to a token that may read the model." if "huggingface" in model else "Check its login."
    return "Restore the file at its source, or lock what is there now with `ray-buildkit lock --upgrade`."


def fetch(model: Any, file: Any) -> None:
    path = Path(model["path"], file["name"])
    destination = ARCHIVE if model.get("unpack") else staged(path)
    destination.parent.mkdir(parents=True, exist_ok=True)
    digest, size = hashlib.sha256(), 0
    try:
        with destination.open("wb") as out:
            for chunk in chunks(*url_and_token(model, file["name"])):
                out.write(chunk)
                digest.update(chunk)
                size += len(chunk)
                if size > file["size"]:  # it is another file, so there is no need to fill the disk with it
                    break
    except DownloadError as error:
        print(f"Cannot download {path}: {error}.\n{remedy(model, error)}", file=sys.stderr)
        sys.exit(os.EX_TEMPFAIL if error.is_temporary else 1)
    if digest.hexdigest() != file["sha256"]:
        name = shlex.quote(f"model:{model['path']}")
        sys.exit(
            f"{path} has changed at its source: it is not the file that the lock names.\n"
            f"If you want the new file, run: ray-buildkit lock --upgrade-package {name}"
        )


def main() -> None:
    model = json.loads(Path(sys.argv[1]).read_text("utf-8"))
    with ThreadPoolExecutor(PARALLEL_DOWNLOADS) as pool:
        list(pool.map(lambda file: fetch(model, file), model["files"]))
    if model.get("unpack"):
        try:
            extract(ARCHIVE, staged(Path(model["path"])))
        except ArchiveError as error:
            sys.exit(f"The archive of the model {model['path']} {error}.")
        ARCHIVE.unlink()
    seal(Path(model["owned"]))


main()
