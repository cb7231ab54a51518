"""Writing frames as a video, an animated picture or a folder of PNG files."""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from splat_densify.data.splats.export import check_destination
from splat_densify.errors import InputError
from splat_densify.files import atomic_write, naming_errors, put_in_place

FRAMES_PER_SECOND = 30

_FRAME_NAME = re.compile(r"frame_[0-9]{5}\.png")
# For each ending: the container's options, and the codecs with theirs, the best first.
_VIDEOS: dict[str, tuple[dict[str, str], dict[str, dict[str, str]]]] = {
    ".mp4": ({}, {"libx264": {"crf": "18", "preset": "fast"}, "libopenh264": {}, "mpeg4": {}}),
    ".webp": ({"loop": "0"}, {"libwebp_anim": {"quality": "60"}}),
}
_BT601, _SRGB_PRIMARIES, _SRGB_CURVE = 6, 1, 13  # as H.273 numbers them


def check_film_destination(out: Path, overwrite: bool, transparent: bool = False) -> None:
    """Refuse now, not after the rendering."""
    if not _is_folder(out):
        ending = check_destination(out, overwrite, _VIDEOS)
        if transparent and ending == ".mp4":
            raise InputError(
                "An .mp4 cannot be transparent. Give a .webp as --out, or a folder for PNG files."
            )
        _codec(ending)
    elif out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Name a folder, or end the name in {' or '.join(_VIDEOS)}.")
    else:
        _replaceable_frames(out, overwrite)


def write_film(out: Path, frames: Iterable[np.ndarray], *, overwrite: bool = False) -> int:
    """Returns the bytes written. What `out` held is replaced only once every frame is there."""
    if _is_folder(out):
        return _write_pictures(out, frames, overwrite)
    out.parent.mkdir(parents=True, exist_ok=True)
    _write_video(out, frames, overwrite)
    return out.stat().st_size


def _is_folder(out: Path) -> bool:
    return out.is_dir() or not re.fullmatch(r"\.[a-z][a-z0-9]{1,3}", out.suffix.lower())


def _frames_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if _FRAME_NAME.fullmatch(path.name))


def _replaceable_frames(folder: Path, overwrite: bool) -> list[Path]:
    if (frames := _frames_in(folder)) and not overwrite:
        raise InputError(f"{folder} already holds frames. Choose another folder, or pass --overwrite.")
    return frames


def _write_pictures(folder: Path, frames: Iterable[np.ndarray], overwrite: bool) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    with naming_errors(folder), tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as partial:
        for index, frame in enumerate(frames):
            Image.fromarray(frame).save(Path(partial, f"frame_{index:05d}.png"), compress_level=3)
        old, new = _replaceable_frames(folder, overwrite), _frames_in(Path(partial))
        size = sum(path.stat().st_size for path in new)
        for path in new:
            put_in_place(path, folder / path.name, overwrite=overwrite)
        for path in set(old) - {folder / path.name for path in new}:
            path.unlink()
        return size


def _write_video(path: Path, frames: Iterable[np.ndarray], overwrite: bool) -> None:
    import av

    ending = path.suffix.lower()
    (container_options, codecs), codec = _VIDEOS[ending], _codec(ending)
    with (
        atomic_write(path, overwrite=overwrite) as file,
        av.open(file, "w", ending[1:], container_options) as container,
    ):
        stream: Any = container.add_stream(codec, FRAMES_PER_SECOND, codecs[codec])
        # What PyAV converts with. Players take an unmarked video for BT.709, which would shift its colours.
        context = stream.codec_context
        context.colorspace, context.color_primaries, context.color_trc = _BT601, _SRGB_PRIMARIES, _SRGB_CURVE
        for index, frame in enumerate(frames):
            pixels, stored = ("rgba", "yuva420p") if frame.shape[2] == 4 else ("rgb24", "yuv420p")
            if index == 0:
                stream.pix_fmt = stored
                stream.height, stream.width = frame.shape[:2]
                if not codecs[codec]:  # These have no setting for quality.
                    stream.bit_rate = FRAMES_PER_SECOND * frame.size // 8
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, pixels)))
        container.mux(stream.encode())


def _codec(ending: str) -> str:
    try:
        import av
    except ImportError as error:
        raise InputError(
            f"A {ending} file needs PyAV, which the `capture` extra holds: pip install av. "
            "Or give a folder as --out, for PNG files."
        ) from error
    for codec in _VIDEOS[ending][1]:
        if codec in av.codecs_available:
            return codec
    raise InputError(f"This build of PyAV cannot write {ending}. Give a folder as --out, for PNG files.")
