"""One table of several runs, as text, Markdown or CSV."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from splat_densify.data.wording import printable
from splat_densify.present.results.remarks import Remark, remarks_on
from splat_densify.present.results.rows import Row, rows_of
from splat_densify.present.results.runs import Run

Form = Literal["text", "markdown", "csv"]


class _Column(NamedTuple):
    key: str
    """In metrics.json."""
    title: str
    digits: int
    unit: int = 1


_COLUMNS = (
    _Column("psnr", "PSNR", 2),
    _Column("ssim", "SSIM", 4),
    _Column("lpips", "LPIPS", 4),
    _Column("gaussians", "Gaussians", 0),
    _Column("ply_bytes", "MB", 2, 1_000_000),
    _Column("train_seconds", "seconds", 1),
    _Column("compile_seconds", "compiling", 1),
)
_CORRECTED = _Column("psnr_corrected", "corrected", 2)
_WORDS = 2  # the first columns hold words, and are aligned to the left


def comparison(runs: Sequence[Run], form: Form = "text", by_scene: bool = False) -> str:
    """The table, with remarks on whatever makes its rows hard to compare."""
    rows = rows_of(runs)
    remarks = list(remarks_on(rows, by_scene))
    if by_scene:
        scenes = dict.fromkeys(run.scene for run in runs)
        rows = [Row(row.method, tuple(row.scenes[s])) for s in scenes for row in rows if s in row.scenes]
    if form == "csv":
        return _csv(rows, remarks)
    corrected = [_CORRECTED] if any(run.metrics.get("exposure") for run in runs) else []
    columns = [_COLUMNS[0], *corrected, *_COLUMNS[1:]]
    columns = [column for column in columns if any(row.mean(column.key) is not None for row in rows)]
    lines = [["method", "scenes", "runs", *(column.title for column in columns)]]
    lines += [[*_names(row), str(len(row.runs)), *(_cell(row, column) for column in columns)] for row in rows]
    if remarks:
        lines[0].append("see")
        for line, row in zip(lines[1:], rows, strict=True):
            line.append(",".join(str(n) for n, remark in enumerate(remarks, 1) if _concerns(remark, row)))
    table, plain = (_markdown(lines), _markdown_text) if form == "markdown" else (_aligned(lines), str)
    notes = "\n".join(f"{n}. {plain(printable(remark.text))}" for n, remark in enumerate(remarks, 1))
    return f"{table}\n\n{notes}" if notes else table


def _names(row: Row) -> list[str]:
    scenes = list(row.scenes)
    return [printable(row.method), printable(scenes[0]) if len(scenes) == 1 else f"mean of {len(scenes)}"]


def _concerns(remark: Remark, row: Row) -> bool:
    return not set(remark.runs).isdisjoint(row.runs)


def _cell(row: Row, column: _Column) -> str:
    if (mean := row.mean(column.key)) is None:
        return ""
    text = f"{mean / column.unit:,.{column.digits}f}"
    spread = row.spread(column.key) if column.key.startswith("psnr") else None
    return text if spread is None else f"{text} +/- {spread:.2f}"


def _aligned(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(widths[i]) if i < _WORDS else cell.rjust(widths[i]) for i, cell in enumerate(line)
        ).rstrip()
        for line in lines
    )


def _markdown(lines: list[list[str]]) -> str:
    header, *body = ([_markdown_text(cell) for cell in line] for line in lines)
    rule = ["---" if index < _WORDS else "---:" for index in range(len(header))]
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *body))


def _markdown_text(text: str) -> str:
    """Whatever a scene is called, it shows as typed. An underscore inside a word means nothing."""
    text = re.sub(r"[\\`*\[\]|]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return re.sub(r"[&<>~$]", lambda match: f"&#{ord(match[0])};", text)


def _csv(rows: Sequence[Row], remarks: Sequence[Remark]) -> str:
    """Always the same columns, named and measured as in metrics.json, and not rounded."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    keys = *(column.key for column in _COLUMNS), "psnr_std", _CORRECTED.key
    writer.writerow(["method", "scenes", "runs", *keys, "remarks"])
    for row in rows:
        names = (_spreadsheet_text(name) for name in (row.method, ";".join(row.scenes)))
        figures = *(row.mean(column.key) for column in _COLUMNS), row.spread("psnr"), row.mean(_CORRECTED.key)
        said = " ".join(remark.text for remark in remarks if _concerns(remark, row))
        writer.writerow([*names, len(row.runs), *figures, printable(said)])
    return text.getvalue().rstrip("\n")


def _spreadsheet_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return printable(f"'{text}" if text.lstrip().startswith(tuple("=+-@")) else text)
