"""Parsing any PLY file with plyfile, and refusing one whose size disagrees with its header."""

import codecs
import io
import re
import warnings
from pathlib import Path

from plyfile import PlyData, PlyElementParseError, PlyParseError

from splat_densify.data.wording import counted
from splat_densify.errors import InputError
from splat_densify.files import refuse_lfs_pointer

_MAX_HEADER = 1 << 20
_CUT_SHORT = "The file is cut short or damaged; copy or export it again."
_TO_ASCII = bytes(range(128)) + b"?" * 128


class _WithHeader(io.BufferedReader):
    """A file's body behind a replacement for its header. It is still a real file, which plyfile can map."""

    def __init__(self, path: Path, header: str, body_start: int) -> None:
        super().__init__(io.FileIO(path))
        self.seek(body_start)
        self._header = io.BytesIO(header.encode())

    def read(self, size: int | None = -1, /) -> bytes:
        return self._header.read(size) or super().read(size)  # plyfile reads the header byte by byte


def parse_ply(path: Path) -> PlyData:
    """Every element of the file. Binary tables are mapped into memory, not copied."""
    try:
        header, body_start = _read_header(path)
        _refuse_oversized_claims(path, header, path.stat().st_size - body_start)
        with _WithHeader(path, header, body_start) as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # NumPy's remarks on damaged text; the error below says enough
            ply = PlyData.read(file)
            if ply.text:
                _refuse_extra_lines(path, ply, body_start)
            else:
                _refuse_extra_bytes(path, ply, file)
            return ply
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except PlyElementParseError as error:
        raise InputError(
            f"{path} cannot be read at row {error.row}: {error.message}. {_CUT_SHORT}"
        ) from error
    except (PlyParseError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is not a valid PLY file ({str(error)!r}). Export it again.") from error


def _read_header(path: Path) -> tuple[str, int]:
    """The header in the strict form that plyfile needs, and the position of the first byte after it.

    Tools write names into comments in any encoding, and editors leave mixed line ends and stray spaces.
    """
    with path.open("rb") as file:
        start = file.read(_MAX_HEADER)
    if not start.removeprefix(codecs.BOM_UTF8).startswith(b"ply"):
        refuse_lfs_pointer(path)
        raise InputError(f"{path} is not a PLY file. Give a splat PLY, such as a run's splats.ply.")
    # Where lines end in a bare CR, a LF after the last one is the first byte of the body.
    end = re.search(rb"\rend_header[ \t]*\r|[\r\n]end_header[ \t]*(\r\n|\n|\r)", start)
    if end is None:
        raise InputError(f"{path} has no end to its header. {_CUT_SHORT}")
    lines = start[: end.end()].removeprefix(codecs.BOM_UTF8).translate(_TO_ASCII).splitlines()
    return "".join(f"{line.decode().strip()}\n" for line in lines), end.end()


def _refuse_oversized_claims(path: Path, header: str, room: int) -> None:
    """Refuse a header that claims more values than the body has bytes, before plyfile allocates for them."""
    for element in re.split(r"\nelement\s", header)[1:]:
        _, rows = element.split()[:2]
        room -= int(rows) * max(len(re.findall(r"\nproperty\s", element)), 1)
        if room < 0 or int(rows) < 0:
            raise InputError(f"{path} claims {int(rows):,} rows, which it cannot hold. {_CUT_SHORT}")


def _refuse_extra_lines(path: Path, ply: PlyData, body_start: int) -> None:
    with path.open(encoding="ascii", errors="replace") as file:
        file.seek(body_start)  # in ASCII, positions count bytes
        rows = sum(1 for line in file if line.strip(" \t\n\x1a"))  # 1A ends a text file on DOS
    if (extra := rows - sum(element.count for element in ply)) > 0:
        raise _extra_rows(path, ply, extra)


def _refuse_extra_bytes(path: Path, ply: PlyData, file: _WithHeader) -> None:
    extra = path.stat().st_size - file.tell()
    if extra <= 2 and not file.read().strip(b"\r\n"):  # some writers end the file with a line break
        return
    row = ply.elements[0].dtype().itemsize if len(ply.elements) == 1 else 0
    if row and extra % row == 0:
        raise _extra_rows(path, ply, extra // row)
    raise InputError(
        f"{path} is longer than its header declares, by {counted(extra, 'byte')}, so its values may be "
        "misplaced. Copy it again as a binary file, or export it again."
    )


def _extra_rows(path: Path, ply: PlyData, extra: int) -> InputError:
    declared = sum(element.count for element in ply)
    return InputError(
        f"{path} declares {counted(declared, 'row')} but holds {declared + extra:,}. "
        "Correct the count on its header's `element` line, or export it again."
    )
