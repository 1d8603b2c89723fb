"""Install conda-forge packages for any architecture, running none of their code."""

import argparse
import asyncio
import json
import os
import sys
from pathlib import Path

import rattler
from rattler.package import BuildString

SUBDIRS = {"amd64": "linux-64", "arm64": "linux-aarch64"}


def locked(listing: Path, arch: str, channel: rattler.Channel) -> list[rattler.RepoDataRecord]:
    records = []
    for line_arch, path, sha256, *notes in map(str.split, listing.read_text().splitlines()):
        if line_arch == arch:
            subdir, file_name = path.split("/")
            name, version, build = file_name.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
            package = rattler.PackageRecord(name, version, BuildString(build), 0, subdir, sha256=bytes.fromhex(sha256))
            # Where two packages have one path, the one that depends on the other wins.
            package.depends = [note.removeprefix("over:") for note in notes if note.startswith("over:")]
            records.append(rattler.RepoDataRecord(package, file_name, channel.base_url + path, channel.base_url))
    return records


def pretend_python(source: Path, folder: Path) -> Path:
    """Python's version says where noarch packages go. With this record it counts as installed, and has no files."""
    (found,) = source.glob("conda-meta/python-3*.json")
    empty = {"files": [], "paths_data": {"paths_version": 1, "paths": []}}
    record = folder / "conda-meta" / found.name
    record.parent.mkdir(parents=True)
    record.write_text(json.dumps(json.loads(found.read_text()) | empty))
    return record


async def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("listing", type=Path)
    parser.add_argument("arch", choices=SUBDIRS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs-at", help="where the folder will be in the image")
    parser.add_argument("--or-solve", help="what to install if the list has nothing for this architecture")
    parser.add_argument("--python", type=Path, help="a prefix with the version of Python that a lower layer holds")
    parser.add_argument("--cache", type=Path, default=Path("/cache/conda"))
    arguments = parser.parse_args()

    channel = rattler.Channel(os.environ.get("CONDA_CHANNEL", "conda-forge"))
    platform = rattler.Subdir(SUBDIRS[arguments.arch])
    records = locked(arguments.listing, arguments.arch, channel)
    if not records and arguments.or_solve:
        print(f"The lock has no hashes for {platform}; taking {arguments.or_solve} from the channel.")
        system = rattler.VirtualPackage.detect()
        records = await rattler.solve([channel], [arguments.or_solve], virtual_packages=system)
    if not (records or arguments.python):
        sys.exit(f"The lock has no packages for {platform}. Run `ray-buildkit lock --upgrade`.")
    python = [pretend_python(arguments.python, arguments.folder)] if arguments.python else []
    await rattler.install(
        [*map(rattler.PrefixRecord.from_path, python), *records],
        arguments.folder,
        cache_dir=arguments.cache,
        platform=platform,
        execute_link_scripts=False,
        show_progress=False,
        alternative_target_prefix=arguments.runs_at,
    )
    for record in python:
        record.unlink()


asyncio.run(main())
# The downloader's threads can abort an orderly exit of the interpreter.
sys.stdout.flush()
os._exit(0)
