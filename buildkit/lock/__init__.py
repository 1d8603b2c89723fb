"""Pin Python, wheels, system packages and Go for all of an image's architectures together."""

from buildkit.lock.status import current, drift, inspect, stored
from buildkit.lock.updating import Update, outdated, patch, revise, update, upgrade_packages

__all__ = [
    "Update",
    "current",
    "drift",
    "inspect",
    "outdated",
    "patch",
    "revise",
    "stored",
    "update",
    "upgrade_packages",
]
