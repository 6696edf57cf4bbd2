"""CSV, TSV and their relatives."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from streamlearn.datafiles.header import Cells, find_header
from streamlearn.datafiles.rows import FileOptions, Findings
from streamlearn.datafiles.splitting import FORMATS, Row, split_regular, split_rows
from streamlearn.datafiles.table import Batch, NoRows, Table, column_names
from streamlearn.datafiles.text import Block, is_blank_or_comment
from streamlearn.errors import InputError

_SAMPLE_ROWS = 300
_SAMPLE_CELLS = 20_000
_TOTAL = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE)


def open_delimited(
    blocks: Iterator[Block], separator: str, options: FileOptions, findings: Findings, earlier: Table | None
) -> Table:
    """Find the layout in the first block. A part without a header takes the `earlier` one's. Raises InputError."""
    block = next(blocks)
    rows, width = _first_rows(block, separator)
    cells = [row.cells for row in rows]
    likely_names = {"label", (options.label or "label").casefold()}
    asked = _is_header_again(cells[0], earlier) if earlier and options.header is None else options.header
    header, start = find_header(cells, _sample_columns(cells, width), likely_names, asked)
    if start == len(rows):
        raise NoRows("it has a header and no rows")
    data = Block(block.first + rows[start].start, block.lines[rows[start].start :], block.last)
    if start > bool(header):
        findings.note(f"The rows start on line {data.first}. Besides a header, nothing above is read.")
    header = header or (earlier.header if earlier else [])
    sample = _sample_columns(cells[start:], width)
    kept = _kept_columns(header, sample, findings)
    return Table(
        format=FORMATS[separator],
        names=list(kept),
        batches=_Cutter(separator, width, header, kept, findings).batches(chain([data], blocks)),
        separator=separator,
        header=header,
        sample={name: sample[column] for name, column in kept.items()},
    )


def _first_rows(block: Block, separator: str) -> tuple[list[Row], int]:
    """Return them with their usual width. A line that starts like a comment is a row if it has that width."""
    rows = list(islice((row for row in split_rows(block, separator) if not _is_empty(row.cells)), _SAMPLE_ROWS))
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    if not widths:
        raise InputError("it has only one column, and a feature and a label are needed")
    width = max(widths, key=lambda cells: (widths[cells], cells))
    return [row for row in rows if len(row.cells) == width or not is_blank_or_comment(block.lines[row.start])], width


def _is_header_again(row: Cells, earlier: Table) -> bool | None:
    """What the first part shows of a later one's first row, if anything. A part may be too short to show it."""
    cells = set(filter(None, row))
    if cells == set(filter(None, earlier.header)):
        return True
    is_data = cells.isdisjoint(earlier.header) and not cells.isdisjoint(chain(*earlier.sample.values()))
    return False if is_data else None


def _sample_columns(rows: list[Cells], width: int) -> list[Cells]:
    """Of the first rows of this width, and fewer of them the wider they are."""
    judged = [row for row in rows if len(row) == width][: max(_SAMPLE_CELLS // width, 20)]
    return [[row[column] for row in judged] for column in range(width)]


def _kept_columns(header: Cells, sample: list[Cells], findings: Findings) -> dict[str, int]:
    """Return the columns by name, without a first one of row numbers, and last ones that are nameless and empty."""
    width = len(sample)
    if len(header) == width - 1 and not _is_empty(sample[-1]):
        # R gives its row names no cell in the header.
        header = ["", *header]
    while width > 2 and _is_empty(header[width - 1 :] + sample[width - 1]):
        width -= 1
    if header and (len(header) < width or not _is_empty(header[width:])):
        raise InputError(f"the header names {len(header):,} columns, and the rows have {width:,} cells")
    kept = dict(zip(column_names(header[:width] or [""] * width), range(width), strict=True))
    if not header:
        findings.note(f"There is no header, so the columns are called f1 to f{width}.")
    elif header[0].strip() in ("", "Unnamed: 0"):
        findings.note("The first column has no name, so it was taken for row numbers and left out.")
        del kept[next(iter(kept))]
    return kept


def _is_empty(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


class _Cutter:
    def __init__(self, separator: str, width: int, header: Cells, kept: dict[str, int], findings: Findings) -> None:
        self._separator, self._width, self._header, self._kept = separator, width, header, kept
        self._findings = findings
        # A row may stop short of the empty columns that separators at the ends of rows make.
        self._min_width = max(kept.values()) + 1

    def batches(self, blocks: Iterator[Block]) -> Iterator[Batch]:
        unfinished: list[str] = []
        for block in blocks:
            block = Block(block.first - len(unfinished), unfinished + block.lines, block.last)
            (lines, columns, faults), taken = self._cut_regular(block) or self._cut_each_row(block)
            unfinished = block.lines[taken:]
            if block.last and lines and _TOTAL.fullmatch(name := columns[0][-1]) and columns[0].count(name) == 1:
                self._findings.note(f"Line {lines[-1]:,} holds totals, and was skipped.")
                lines, columns = lines[:-1], [column[:-1] for column in columns]
            yield Batch(lines, {name: columns[at] for name, at in self._kept.items() if lines}, faults)

    def _cut_regular(self, block: Block) -> tuple[Batch, int] | None:
        """None if a line may be empty, bad, or the header again, as in files that were joined end to end."""
        columns = split_regular(block.lines, self._separator, self._width)
        if columns is None or not all(map(_is_empty, columns[self._min_width :])):
            return None
        has_empty_row = not all(map(str.strip, columns[0])) and any(map(_is_empty, zip(*columns, strict=True)))
        if has_empty_row or (self._header and self._header[0] in columns[0]):
            return None
        return Batch(range(block.first, block.first + len(block.lines)), columns, {}), len(block.lines)

    def _cut_each_row(self, block: Block) -> tuple[Batch, int]:
        """Also return how many lines that took."""
        lines, rows, faults, taken = [], [], {}, 0
        for start, taken, cells in split_rows(block, self._separator, self._fits):  # noqa: B007
            if not cells and '"' in block.lines[start]:
                faults[block.first + start] = "a quote isn't closed, or its cell is too long"
            elif _is_empty(cells) or cells == self._header:
                continue
            elif self._fits(cells):
                lines.append(block.first + start)
                rows.append(cells)
            elif not is_blank_or_comment(block.lines[start]):
                faults[block.first + start] = f"it has {len(cells):,} cells, not {self._min_width:,}"
        return Batch(lines, list(zip(*rows, strict=False)), faults), taken

    def _fits(self, cells: Cells) -> bool:
        return len(cells) >= self._min_width and _is_empty(cells[self._min_width :])
