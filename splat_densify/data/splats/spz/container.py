"""The compression around an SPZ's attributes: one gzip stream up to version 3, a zstd stream each in 4.

No more is inflated than the header declares, and it may declare only what the size of the file makes likely.
"""

import gzip
import io
import struct
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from splat_densify.data.splats.packing import most_gaussians_in
from splat_densify.errors import InputError

MAGIC = b"NGSP"
GZIP_MAGIC = b"\x1f\x8b"

_START = struct.Struct("<4sIIBBBB")  # magic, version, count, degree, fraction bits, flags, streams
_ANTIALIASED_FLAG, _EXTENSIONS_FLAG = 1, 2
_GZIP_COMMENT_FLAG = 16
_AXES_EXTENSION = 0xADBE0003
_AXES = "LDB RDB LUB RUB LDF RDF LUF RUF LFD RFD LFU RFU LBD RBD LBU RBU"
_MOST_METADATA = 2**20
_DAMAGED = "The file is cut short or damaged; copy or export it again."


class Header(NamedTuple):
    version: int
    gaussians: int
    degree: int
    fraction_bits: int
    antialiased: bool

    @property
    def widths(self) -> tuple[int, ...]:
        """A Gaussian's bytes of position, opacity, colour, scale, rotation and higher harmonics."""
        return 9, 1, 3, 3, 3 if self.version == 2 else 4, 3 * ((self.degree + 1) ** 2 - 1)


class Contents(NamedTuple):
    header: Header
    streams: list[np.ndarray]
    """uint8 [count, width], for each of the header's widths."""
    axes: str | None
    """Where x, y and z point, such as "RUB", if an extension says so."""
    comments: list[str]


def pack(
    file: BinaryIO,
    header: Header,
    parts: Iterable[np.ndarray],
    comments: Sequence[str],
    axes: str | None = None,
) -> None:
    """The comments go into the gzip header, which every SPZ reader skips. `axes` is as in `Contents`."""
    deflate = zlib.compressobj(6, wbits=31)
    flags = _ANTIALIASED_FLAG * header.antialiased | _EXTENSIONS_FLAG * bool(axes)
    start = bytearray(deflate.compress(_START.pack(MAGIC, *header[:4], flags, 0)))
    start += deflate.flush(zlib.Z_SYNC_FLUSH)
    if comments:
        start[3] |= _GZIP_COMMENT_FLAG
        start[10:10] = "\n".join(comments).encode() + b"\0"
    file.write(start)
    for part in parts:
        file.write(deflate.compress(part.tobytes()))
    if axes:
        file.write(deflate.compress(struct.pack("<III", _AXES_EXTENSION, 4, 1 + _AXES.split().index(axes))))
    file.write(deflate.flush())


def unpack(path: Path) -> Contents:
    with path.open("rb") as file:
        start = file.read(_MOST_METADATA)
        file.seek(0)
        try:
            if start.startswith(GZIP_MAGIC):
                comment = start[10:].partition(b"\0")[0] if start[3:4] == bytes([_GZIP_COMMENT_FLAG]) else b""
                with gzip.GzipFile(fileobj=file) as inflated:
                    return _unpack_plain(path, inflated, comment.decode("latin-1").splitlines())
            # A browser, or a server that takes the gzip for its own, saves versions 2 and 3 unpacked.
            return _unpack_zstd(path, file) if start[4:5] == b"\4" else _unpack_plain(path, file, [])
        except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
            raise InputError(f"{path} cannot be unpacked. {_DAMAGED}") from error


def _unpack_plain(path: Path, inflated: Any, comments: list[str]) -> Contents:
    header, extended = _header(path, inflated.read(_START.size), versions=(2, 3))
    streams = [_stream(inflated, header.gaussians, width) for width in header.widths]
    rest = inflated.read(_MOST_METADATA)  # Reaching the end of a gzip also checks its CRC.
    if len(rest) == _MOST_METADATA or (rest and not extended):
        raise InputError(
            f"{path} holds more than the {header.gaussians:,} Gaussians that it declares. {_DAMAGED}"
        )
    return Contents(header, streams, _axes(path, rest), comments)


def _unpack_zstd(path: Path, file: BinaryIO) -> Contents:
    import zstandard

    header, extended = _header(path, file.read(_START.size), versions=(4,))
    (table_start,) = struct.unpack("<I12x", file.read(16))
    if not 0 <= table_start - file.tell() <= _MOST_METADATA:
        raise InputError(f"{path} has its table of contents in the wrong place. {_DAMAGED}")
    extensions = file.read(table_start - file.tell())
    widths = [width for width in header.widths if width]
    packed, unpacked = zip(*(struct.unpack("<QQ", file.read(16)) for _ in widths), strict=True)
    if [*unpacked] != [header.gaussians * w for w in widths] or file.tell() + sum(
        packed
    ) != path.stat().st_size:
        raise InputError(f"{path} does not have the size that its header declares. {_DAMAGED}")
    streams = []
    for size, width in zip(packed, widths, strict=True):
        try:
            with zstandard.ZstdDecompressor().stream_reader(io.BytesIO(file.read(size))) as inflated:
                streams.append(_stream(inflated, header.gaussians, width))
                if inflated.read(1):
                    raise InputError(f"{path} holds more than its header declares. {_DAMAGED}")
        except zstandard.ZstdError as error:
            raise InputError(f"{path} cannot be unpacked. {_DAMAGED}") from error
    if not header.degree:
        streams.append(np.empty((header.gaussians, 0), np.uint8))
    return Contents(header, streams, _axes(path, extensions) if extended else None, [])


def _header(path: Path, data: bytes, versions: tuple[int, ...]) -> tuple[Header, bool]:
    """The header, and whether the file has extensions."""
    if not data.startswith(MAGIC):
        kind = "a gzipped PLY. Unpack it with gunzip" if data.startswith(b"ply") else "gzipped, but is no SPZ"
        raise InputError(f"{path} is {kind}.")
    _, version, count, degree, fraction_bits, flags, _ = _START.unpack(data)
    if version not in versions:
        raise InputError(
            f"{path} declares SPZ version {version}. Versions 2 and 3 (gzip) and 4 (zstd) can be read."
        )
    if degree > 4 or fraction_bits > 63:
        raise InputError(f"{path} declares SH degree {degree} and {fraction_bits} fraction bits. {_DAMAGED}")
    if count > most_gaussians_in(size := path.stat().st_size):
        raise InputError(f"{path} claims {count:,} Gaussians in only {size:,} bytes. {_DAMAGED}")
    header = Header(version, count, degree, fraction_bits, bool(flags & _ANTIALIASED_FLAG))
    return header, bool(flags & _EXTENSIONS_FLAG)


def _stream(inflated: Any, count: int, width: int) -> np.ndarray:
    """Memory is taken as the bytes arrive, not on the header's word."""
    data = bytearray()
    while missing := count * width - len(data):
        if not (piece := inflated.read(min(missing, 2**22))):
            raise EOFError
        data += piece
    return np.frombuffer(data, np.uint8).reshape(count, width)


def _axes(path: Path, records: bytes) -> str | None:
    """From the one extension that changes the meaning of the data. The others are skipped."""
    position = 0
    while position < len(records):
        kind, length = struct.unpack_from("<II", records, position)
        if kind == _AXES_EXTENSION:
            (number,) = struct.unpack_from("<I", records, position + 8)
            if number > len(names := [None, *_AXES.split()]) - 1:
                raise InputError(f"{path} is stored in the unknown coordinate system {number}. {_DAMAGED}")
            return names[number]
        position += 8 + length
    return None
