"""The largest datasets that are read. Anything beyond them is refused before memory is set aside for it."""

from pathlib import Path

from splat_densify.errors import InputError

MAX_PHOTOS = 1_000_000
MAX_POINTS = 100_000_000
MAX_PIXELS = 500_000_000  # of one photo
MAX_COORDINATE = 1e15  # beyond it float64 is too coarse for a scene; its square still fits float32


def check_limit(path: Path, count: int, limit: int, things: str) -> None:
    """Refuse a file that holds more `things` than `limit`."""
    if count > limit:
        raise InputError(
            f"{path} has {count:,} {things}, over the limit of {limit:,}. Use a smaller version."
        )
