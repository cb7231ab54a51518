"""The colours that the page, its charts and its maps share."""

import zlib

PANEL = "#171b22"
LINE = "#2a303b"
TEXT = "#e8ebf0"
MUTED = "#96a0b0"
BLUE = "#5cc8ff"
ORANGE = "#ffa24c"

_RATES = {
    "means": BLUE,
    "scales": ORANGE,
    "quats": "#7fdc9a",
    "opacities": "#f58cc8",
    "sh0": "#b8a2ff",
    "shN": "#f2dc6b",
    "head": TEXT,
    "exposure": "#ff6b5e",
    "poses": "#2fb5a8",
}
_OTHER_RATES = ("#a9794f", "#6f86ff", "#9cb03c", MUTED)


def rate_color(name: str) -> str:
    return _RATES.get(name) or _OTHER_RATES[zlib.crc32(name.encode()) % len(_OTHER_RATES)]
