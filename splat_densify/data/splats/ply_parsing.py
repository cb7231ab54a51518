"""Parsing any PLY file with plyfile, and refusing one whose size disagrees with its header."""

import codecs
import io
import re
import warnings
from pathlib import Path

from plyfile import PlyData, PlyElementParseError, PlyParseError

from splat_densify.data.wording import counted
from splat_densify.errors import InputError

_MAX_HEADER = 1 << 20
_CUT_SHORT = "The file is cut short or damaged; copy or export it again."
_TO_ASCII = bytes(range(128)) + b"?" * 128


class _PlyFile(io.BufferedReader):
    """Shows plyfile an ASCII header, since tools write names into comments in any encoding."""

    header_end = 0

    def read(self, size: int | None = -1, /) -> bytes:
        in_header = self.tell() < self.header_end  # plyfile reads the header a few bytes at a time
        data = super().read(size)
        return data.translate(_TO_ASCII) if in_header else data


def parse_ply(path: Path) -> PlyData:
    """Every element of the file. Binary tables are mapped into memory, not copied."""
    try:
        with _PlyFile(io.FileIO(path)) as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # NumPy's remarks on damaged text; the error below says enough
            _check_header(path, file)
            ply = PlyData.read(file)
            if ply.text:
                _refuse_extra_lines(path, ply, file.header_end)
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


def _check_header(path: Path, file: _PlyFile) -> None:
    """Refuse a header that claims more values than the file has bytes, before plyfile allocates for them."""
    start = file.read(_MAX_HEADER)
    file.seek(len(codecs.BOM_UTF8) if start.startswith(codecs.BOM_UTF8) else 0)
    if not start.startswith(b"ply", file.tell()):
        raise InputError(f"{path} is not a PLY file. Give a splat PLY, such as a run's splats.ply.")
    end = re.search(rb"[\r\n]end_header\s", start)
    if end is None:
        raise InputError(f"{path} has no end to its header. {_CUT_SHORT}")
    file.header_end = end.end()
    room = path.stat().st_size - end.end()
    header = start[: end.start()].translate(_TO_ASCII).decode()
    for element in re.split(r"[\r\n]\s*element\s", header)[1:]:
        _, rows = element.split()[:2]
        room -= int(rows) * max(len(re.findall(r"[\r\n]\s*property\s", element)), 1)
        if room < 0 or int(rows) < 0:
            raise InputError(f"{path} claims {int(rows):,} rows, which it cannot hold. {_CUT_SHORT}")


def _refuse_extra_lines(path: Path, ply: PlyData, header_end: int) -> None:
    with path.open(encoding="ascii", errors="replace") as file:
        file.seek(header_end)  # in ASCII, positions count bytes
        rows = sum(1 for line in file if line.strip(" \t\n\x1a"))  # 1A ends a text file on DOS
    if (extra := rows - sum(element.count for element in ply)) > 0:
        raise _extra_rows(path, ply, extra)


def _refuse_extra_bytes(path: Path, ply: PlyData, file: _PlyFile) -> None:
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
