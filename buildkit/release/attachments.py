"""The statements that are published beside an image: its SBOM, its provenance and its layers' records."""

from buildkit.images import layer_records
from buildkit.matrix.plan.images import Target
from buildkit.release.publish import supply
from buildkit.state.current import Builds
from buildkit.state.receipts import Receipt


class Attachments:
    """Adds SBOMs if they are wanted, and looks at each provenance once."""

    def __init__(self, builds: Builds, *, sbom: bool) -> None:
        self._builds = builds
        self._project = builds.project
        self._sbom = sbom
        self._reviewed: set[str] = set()

    def complete(self, target: Target, receipt: Receipt) -> Receipt:
        """Return the receipt with every attachment that is to be published. Call this after the audit."""
        recorded = layer_records.attach(self._project.store, receipt) if self._project.matrix.provenance else receipt
        return self.with_sbom(target, receipt if recorded is receipt else self._project.save(recorded))

    def with_sbom(self, target: Target, receipt: Receipt) -> Receipt:
        """Return the receipt, with an SBOM if one is wanted."""
        if not self._sbom or "sbom" in receipt.attachments:
            return receipt
        content = self._builds.holder(target.image, receipt.image) or self._builds.repository(target.image)
        with self._project.progress.step(f"sbom {target.id}"):
            return self._project.save(supply.with_sbom(self._project.store, content, receipt))

    def review(self, receipt: Receipt) -> None:
        """Warn of provenance that would publish more than the build."""
        provenance, store = receipt.attachments.get("provenance"), self._project.store
        if provenance is None or provenance.digest in self._reviewed or not store.holds(provenance):
            return
        self._reviewed.add(provenance.digest)
        if supply.holds_github_event(store, provenance):
            self._project.progress.warn(
                f"the provenance of {receipt.target} holds the whole GitHub event, with its e-mail addresses and "
                f"inputs, for anyone who can pull the image. {supply.WITHOUT_EVENT} Then build with --force."
            )
