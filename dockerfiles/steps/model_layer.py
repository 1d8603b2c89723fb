"""Download one model into /out, and refuse any file that differs from the lock. URLs and tokens arrive as secrets."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from download import ModelError, model_chunks  # type: ignore[import-not-found]
from seal import seal, staged
from unpack import ArchiveError, extract  # type: ignore[import-not-found]

SECRETS = Path("/run/secrets")
ARCHIVE = Path("/tmp/archive")
PARALLEL_DOWNLOADS = 4


def fetch(model: Any, file: Any) -> None:
    destination = ARCHIVE if model.get("unpack") else staged(Path(model["path"], file["name"]))
    destination.parent.mkdir(parents=True, exist_ok=True)
    if "--outline" in sys.argv:  # the toolkit streams the content itself
        destination.write_text(str(model["files"].index(file)))
        return
    secrets = {path.name: path.read_text("utf-8").strip() for path in SECRETS.glob("*") if path.name != "ca"}
    try:
        with destination.open("wb") as out:
            out.writelines(model_chunks(model, file, secrets))
    except ModelError as error:
        print(f"{error.cause}\n{error.remedy}", file=sys.stderr)
        sys.exit(os.EX_TEMPFAIL if error.is_temporary else 1)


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
