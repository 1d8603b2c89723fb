"""Upload images that have passed, sign them, and write their tags."""

from buildkit.release.publish.publisher import UNSEEN, Outcome, Publisher

__all__ = ["UNSEEN", "Outcome", "Publisher"]
