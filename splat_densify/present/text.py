"""Names, sizes and times as people read them, on a terminal or in a page."""

import unicodedata


def escape_controls(text: str) -> str:
    """Spell out control characters and undecodable bytes, so that no file name can steer the terminal."""
    return "".join(
        ascii(letter)[1:-1] if letter != "\n" and unicodedata.category(letter) in ("Cc", "Cs") else letter
        for letter in text
    )


def file_size(size: float) -> str:
    """A number of bytes for people: `812 B`, `3.4 MB`."""
    for unit in ("B", "kB", "MB"):
        if size < 999.95:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def duration(seconds: float) -> str:
    """A time span for people: `42 s`, `3 min 05 s`, `2 h 10 min`."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02d} min"
    return f"{minutes} min {rest:02d} s" if minutes else f"{rest} s"
