"""Writing frames as a video, an animated picture or a folder of PNG files."""

import re
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from splat_densify.data.splats.export import check_destination
from splat_densify.errors import InputError
from splat_densify.files import atomic_write, naming_errors, put_in_place
from splat_densify.present.camera_path import FRAMES_PER_SECOND

MAPS = "depth", "normal"
MAPS_RECORD = "maps.json"

_FRAME_NAME = re.compile(r"frame_[0-9]{5}\.png")
# For each ending: the container's options, and the codecs with theirs, the best first.
_VIDEOS: dict[str, tuple[dict[str, str], dict[str, dict[str, str]]]] = {
    ".mp4": ({}, {"libx264": {"crf": "18", "preset": "fast"}, "libopenh264": {}, "mpeg4": {}}),
    ".webp": ({"loop": "0"}, {"libwebp_anim": {"quality": "60"}}),
}
_BT601, _SRGB_PRIMARIES, _SRGB_CURVE = 6, 1, 13  # as H.273 numbers them


def check_film_destination(
    out: Path, overwrite: bool, transparent: bool = False, maps: Collection[str] = ()
) -> None:
    """Refuse now, not after the rendering."""
    if not is_folder(out):
        ending = check_destination(out, overwrite, _VIDEOS)
        if maps:
            raise InputError(
                "--maps writes PNG files beside the frames. Give a folder as --out, not a video."
            )
        if transparent and ending == ".mp4":
            raise InputError(
                "An .mp4 cannot be transparent. Give a .webp as --out, or a folder for PNG files."
            )
        _codec(ending)
    elif out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Name a folder, or end the name in {' or '.join(_VIDEOS)}.")
    else:
        _earlier_film(out, overwrite, maps)


def write_film(
    out: Path, frames: Iterable[np.ndarray], *, overwrite: bool = False, rate: float = FRAMES_PER_SECOND
) -> int:
    """Returns the bytes written. What `out` held is replaced only once every frame is there."""
    if is_folder(out):
        with film_folder(out, overwrite) as partial:
            for index, frame in enumerate(frames):
                save_frame(partial, index, frame)
        return film_size(out)
    out.parent.mkdir(parents=True, exist_ok=True)
    _write_video(out, frames, overwrite, Fraction(rate).limit_denominator(1001))
    return out.stat().st_size


def is_folder(out: Path) -> bool:
    return out.is_dir() or not re.fullmatch(r"\.[a-z][a-z0-9]{1,3}", out.suffix.lower())


def frame_name(index: int) -> str:
    return f"frame_{index:05d}.png"


def save_frame(folder: Path, index: int, pixels: np.ndarray) -> None:
    Image.fromarray(pixels).save(folder / frame_name(index), compress_level=3)


def film_size(folder: Path) -> int:
    return sum(path.stat().st_size for path in _film_in(folder))


@contextmanager
def film_folder(folder: Path, overwrite: bool) -> Iterator[Path]:
    """Yield an empty folder. If the block ends well, the film in it takes the place of that in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    with naming_errors(folder), tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        yield (partial := Path(name))
        old = _earlier_film(folder, overwrite, [kind for kind in MAPS if (partial / kind).exists()])
        new = {path: folder / path.relative_to(partial) for path in _film_in(partial)}
        for path, place in new.items():
            place.parent.mkdir(exist_ok=True)
            put_in_place(path, place, overwrite=overwrite)
        for path in set(old) - set(new.values()):
            path.unlink()
        for emptied in {path.parent for path in old} - {folder}:
            with suppress(OSError):
                emptied.rmdir()


def _frames_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if _FRAME_NAME.fullmatch(path.name))


def _film_in(folder: Path) -> list[Path]:
    """Its files. Maps without our record are not a film's: a dataset's have the same names."""
    if not (record := folder / MAPS_RECORD).exists():
        return _frames_in(folder)
    return [record, *(path for inner in (".", *MAPS) for path in _frames_in(folder / inner))]


def _earlier_film(folder: Path, overwrite: bool, maps: Collection[str]) -> list[Path]:
    """The files that a new film with `maps` replaces."""
    old = _film_in(folder)
    for inner in (folder / kind for kind in maps):
        if inner.is_file() or set(_frames_in(inner)) - set(old):
            raise InputError(f"{inner} exists, and `render` did not write it. Choose another folder.")
    if old and not overwrite:
        raise InputError(f"{folder} already holds frames. Choose another folder, or pass --overwrite.")
    return old


def _write_video(path: Path, frames: Iterable[np.ndarray], overwrite: bool, rate: Fraction) -> None:
    import av

    ending = path.suffix.lower()
    (container_options, codecs), codec = _VIDEOS[ending], _codec(ending)
    with (
        atomic_write(path, overwrite=overwrite) as file,
        av.open(file, "w", ending[1:], container_options) as container,
    ):
        stream: Any = container.add_stream(codec, rate, codecs[codec])
        # What PyAV converts with. Players take an unmarked video for BT.709, which would shift its colours.
        context = stream.codec_context
        context.colorspace, context.color_primaries, context.color_trc = _BT601, _SRGB_PRIMARIES, _SRGB_CURVE
        for index, frame in enumerate(frames):
            pixels, stored = ("rgba", "yuva420p") if frame.shape[2] == 4 else ("rgb24", "yuv420p")
            if index == 0:
                stream.pix_fmt = stored
                stream.height, stream.width = frame.shape[:2]
                if not codecs[codec]:  # These have no setting for quality.
                    stream.bit_rate = rate * frame.size // 8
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
