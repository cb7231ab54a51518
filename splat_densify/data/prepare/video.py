"""Taking the sharpest frames of a video, evenly spread and upright."""

import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from splat_densify.data.capture.hdr import HDR_CURVES, frame_to_srgb
from splat_densify.data.capture.names import decode_name
from splat_densify.data.prepare.extra import load_av
from splat_densify.data.prepare.panoramas import PART, WHOLE
from splat_densify.data.prepare.stills import Report, Still, save_still
from splat_densify.data.wording import counted, printable
from splat_densify.errors import InputError
from splat_densify.files import refuse_lfs_pointer

_PER_SECOND = 3
_FEWEST, _MOST = 40, 300  # frames taken by default
_REACH = 0.35  # of a stretch's length, either side of its middle, so that two picks are never neighbours
_JUDGED_SIZE = 960  # pixels; small enough to average away the sensor's noise
_WHOLE = 0.98  # of its stated length, for a video not to count as cut short
_EQUIRECTANGULAR, _SINGLE_LENSES = 0, (4, 5, 6)  # FFmpeg's projections; those three are no panoramas
_TWO_EYES = range(1, 8)  # FFmpeg's ways to pack a stereo pair


def take_frames(
    videos: Sequence[Path], wanted: int | None, images: Path, notes: list[str], report: Report
) -> list[Still]:
    """Fill `images` with about `wanted` frames, shared among the videos by their lengths."""
    counts, seconds = zip(*(_length(video, notes) for video in videos), strict=True)
    wanted = wanted or min(max(round(_PER_SECOND * sum(seconds)), _FEWEST), _MOST)
    stills = []
    for number, (video, count) in enumerate(zip(videos, counts, strict=True), 1):
        share = min(max(round(wanted * count / sum(counts)), 1), count)
        folder = f"{number:02}-{decode_name(os.fsencode(video.stem))}/" if len(videos) > 1 else ""
        for done, (index, image, projection) in enumerate(_sharpest(video, count, share, notes), 1):
            name = f"{folder}frame_{index:06}.jpg"
            save_still(image, images / name)
            stills.append(Still(name, (video, image.size), projection=projection))
            report(f"Taking frames of {printable(video.name)}", done, share)
    notes.append(f"Took the sharpest {len(stills):,} of {counted(sum(counts), 'frame')}, evenly spread.")
    return stills


def sharpness(grey: np.ndarray) -> float:
    """The mean squared second difference, in the direction in which it is least.

    Motion blurs along one direction only, and leaves the edges that run along it as sharp as they were.
    """
    grey = grey.astype(np.float32)
    middle = 2 * grey[1:-1, 1:-1]
    sides = (grey[1:-1, 2:], grey[1:-1, :-2]), (grey[2:, 1:-1], grey[:-2, 1:-1])
    return min(float(np.square(before + after - middle).mean()) for before, after in sides)


@contextmanager
def _opened(video: Path) -> Iterator[Any]:
    """The video's picture stream. FFmpeg gets the open file, and leave to open nothing else."""
    av = load_av()
    refuse_lfs_pointer(video)
    if video.stat().st_size == 0:
        raise InputError(f"{printable(video)} holds nothing. Copy it again from the camera.")
    try:
        with (
            video.open("rb") as file,
            av.open(file, options={"protocol_whitelist": "none"}, metadata_errors="ignore") as container,
        ):
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise InputError(f"{printable(video)} holds no video that can be decoded.")
            stream.thread_type = "AUTO"
            yield stream
    except av.FFmpegError as error:
        raise InputError(
            f"{printable(video)} is not a readable video ({error.strerror}). Copy it again from the camera."
        ) from None


def _length(video: Path, notes: list[str]) -> tuple[int, float]:
    """Frames and seconds. The frames are counted, because many files do not state them."""
    with _opened(video) as stream:
        count, times = 0, []
        for packet in stream.container.demux():  # the sound too, which may run on after the picture
            count += packet.stream.index == stream.index and packet.size > 0 and not packet.is_discard
            if (start := packet.dts if packet.pts is None else packet.pts) is not None:
                times += [float(time * packet.time_base) for time in (start, start + (packet.duration or 0))]
        if count == 0:
            raise InputError(f"{printable(video)} holds no frames. Copy it again from the camera.")
        rate = float(stream.average_rate or stream.guessed_rate or 30)
        stated = _stated_seconds(stream)
        if times and (held := max(times) - min(*times, 0)) < _WHOLE * stated - 2 / rate:
            notes.append(
                f"{printable(video.name)} was cut short: it holds {held:.1f} of its {stated:.1f} seconds, "
                "and only those are used. Copy it again from the camera to get the rest."
            )
        return count, count / rate


def _stated_seconds(stream: Any) -> float:
    """The length in the file's header, or 0. FFmpeg scales that of an AVI to the bytes that are left."""
    if stream.container.format.name == "avi":
        return float(stream.frames * stream.time_base)
    return (stream.container.duration or 0) / 1e6


def _sharpest(
    video: Path, count: int, share: int, notes: list[str]
) -> Iterator[tuple[int, Image.Image, str | None]]:
    """The number, picture and tagged projection of the best frame in each of `share` equal stretches."""
    reach = max(_REACH, 0.5 * share / count + 1e-9)  # a short stretch still has a frame to offer

    def position(numbered: tuple[int, Any]) -> float:
        return (numbered[0] + 0.5) * share / count

    with _opened(video) as stream:
        if stream.codec_context.color_trc in HDR_CURVES:
            notes.append(f"{printable(video.name)} is HDR, so its frames were converted to sRGB.")
        frames = enumerate(_decoded(stream, video, notes))
        central = (frame for frame in frames if abs(position(frame) % 1 - 0.5) <= reach)
        for _, stretch in groupby(central, lambda frame: int(position(frame))):
            index, frame = max(stretch, key=lambda numbered: sharpness(_grey(numbered[1])))
            yield index, _upright(frame, float(stream.sample_aspect_ratio or 1)), _projection(frame)


def _decoded(stream: Any, video: Path, notes: list[str]) -> Iterator[Any]:
    """Every frame that can be decoded: a damaged stretch does not cost the rest."""
    av, damaged = load_av(), 0
    for packet in stream.container.demux(stream):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            damaged += 1
    if damaged:
        notes.append(f"Passed over {counted(damaged, 'damaged frame')} of {printable(video.name)}.")


def _grey(frame: Any) -> np.ndarray:
    scale = min(1, _JUDGED_SIZE / max(frame.width, frame.height))
    width, height = (max(round(side * scale), 3) for side in (frame.width, frame.height))
    return frame.to_ndarray(width=width, height=height, format="gray", interpolation="AREA")


def _tag(frame: Any, name: str) -> bytes | None:
    """One of FFmpeg's structs about the frame. Before 18.1, PyAV gives none if it does not know them all."""
    try:
        return bytes(frame.side_data[name])
    except (KeyError, ValueError):
        return None


def _projection(frame: Any) -> str | None:
    """By the first field of FFmpeg's AVSphericalMapping and AVStereo3D."""
    mapping, stereo = (
        None if (tag := _tag(frame, name)) is None else struct.unpack_from("i", tag)[0]
        for name in ("SPHERICAL", "STEREO3D")
    )
    if mapping is None or mapping in _SINGLE_LENSES:
        return None
    return WHOLE if mapping == _EQUIRECTANGULAR and stereo not in _TWO_EYES else PART


def _upright(frame: Any, pixel_aspect: float) -> Image.Image:
    """As a player shows it: in sRGB, with square pixels, and turned or mirrored as the file says."""
    image = frame.to_image(
        width=round(frame.width * pixel_aspect), height=frame.height, interpolation="BICUBIC"
    )
    image = frame_to_srgb(image, frame.color_trc, frame.color_primaries)
    if (matrix := _tag(frame, "DISPLAYMATRIX")) is None:
        return image.rotate(90 * round(frame.rotation / 90), expand=True)
    a, b, _, c, d = struct.unpack_from("5i", matrix)  # (x, y) is shown at (ax + cy, bx + dy)
    if abs(b) > abs(a):
        image, a, d = image.transpose(Image.Transpose.TRANSPOSE), c, b
    image = ImageOps.mirror(image) if a < 0 else image
    return ImageOps.flip(image) if d < 0 else image
