"""The cold builds as a bar chart."""

from typing import Any

_WIDTH, _LABELS, _ROW = 720, 250, 34


def svg(figures: dict[str, Any]) -> str:
    seconds = figures["by_hand_under_qemu"]["seconds"]
    bars = [
        ("apt-get and pip under QEMU", seconds["pip-qemu"], "#8c959f"),
        ("apt-get and uv under QEMU", seconds["uv-qemu"], "#8c959f"),
        ("ray-buildkit", seconds["now"], "#0969da"),
        ("uv by hand, no Python or wget", seconds["cross"], "#8c959f"),
    ]
    scale = (_WIDTH - _LABELS - 70) / max(bar[1] for bar in bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} 184" font-family="sans-serif" font-size="14">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="10" y="24" font-weight="bold">Cold arm64 build of Ray 2.61.0 on {figures["machine"]}</text>',
    ]
    for index, (label, seconds, colour) in enumerate(bars):
        top, length = 42 + index * _ROW, round(seconds * scale)
        parts += [
            f'<text x="10" y="{top + 17}">{label}</text>',
            f'<rect x="{_LABELS}" y="{top}" width="{length}" height="24" fill="{colour}"/>',
            f'<text x="{_LABELS + length + 6}" y="{top + 17}">{seconds:.0f} s</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
