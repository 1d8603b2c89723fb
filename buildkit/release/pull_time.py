"""Say when zstd would make an image quicker to pull."""

from buildkit.state.receipts import Receipt

_WORTH_SAYING_BYTES = 1_000_000_000


def zstd_advice(receipt: Receipt) -> str | None:
    """A node unpacks gzip on one core, and for a large image that takes longer than the download."""
    own = (layer for layer in receipt.layers if layer.annotations.get("name") != "base")
    # Weights do not compress, so they unpack as quickly either way.
    code = (layer for layer in own if not layer.annotations.get("name", "").startswith("model"))
    size = sum(layer.size for layer in code if layer.media_type.endswith("gzip"))
    if size < _WORTH_SAYING_BYTES:
        return None
    return (
        f"{size / 1e9:.1f} GB of its layers are gzip, which nodes unpack slowly. Set `compression: zstd` to shorten "
        "a pull, if your nodes have containerd 1.5 or newer."
    )
