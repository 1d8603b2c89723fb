"""An SPDX document as syft writes it: where each package lies, and the same document with other versions."""

import copy
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

Sbom = Mapping[str, Any]


def packages(sbom: Sbom) -> dict[str, dict[str, Any]]:
    """By the id that grype knows each under. The image itself is left out."""
    listed = {package["SPDXID"].removeprefix("SPDXRef-"): package for package in sbom.get("packages") or ()}
    return {key: package for key, package in listed.items() if not key.startswith("DocumentRoot-")}


def path_of(package: Mapping[str, Any]) -> str:
    """The file in which it was found; the first, if there are several."""
    return str(package.get("sourceInfo", "")).partition(": ")[2].partition(", ")[0]


def with_versions(sbom: Sbom, versions: Mapping[str, str]) -> Sbom:
    """As it would be if the packages of these ids had those versions."""
    changed = copy.deepcopy(sbom)
    for key, package in packages(changed).items():
        if key in versions:
            _set_version(package, versions[key])
    return changed


def _set_version(package: dict[str, Any], version: str) -> None:
    old = package["versionInfo"]
    package["versionInfo"] = f"go{version}" if package["name"] == "stdlib" else version
    for reference in package.get("externalRefs") or ():
        locator = reference["referenceLocator"]
        if reference["referenceType"] == "purl":
            reference["referenceLocator"] = _purl(locator, old, version)
        elif reference["referenceType"] == "cpe23Type":
            fields = re.split(r"(?<!\\):", locator)
            fields[5] = re.sub(r"([^\w.-])", r"\\\1", version)
            reference["referenceLocator"] = ":".join(fields)


def _purl(purl: str, old: str, new: str) -> str:
    """Debian's advisories name the source's version, which is the package's but for an epoch or a rebuild's +bN."""

    def source(found: re.Match[str]) -> str:
        version = re.sub(r"\+b\d+$", "", new)
        if ":" in old and ":" not in unquote(found[2]):
            version = version.rpartition(":")[2]
        return found[1] + quote(version, safe="")

    purl = re.sub(r"@[^?#]*", f"@{quote(new, safe='')}", purl, count=1)
    return re.sub(r"(upstream=[^&]*?%40)([^&]*)", source, purl)
