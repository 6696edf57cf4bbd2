"""CSV, TSV and their relatives."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from streamlearn.datafiles.cells import TextColumns, cleaned
from streamlearn.datafiles.header import column_names, find_table_start, judged_rows
from streamlearn.datafiles.rows import FileOptions, Findings, Reader, Roles, Rows
from streamlearn.datafiles.splitting import (
    SEPARATORS,
    Record,
    find_separator,
    split_records,
    split_regular,
)
from streamlearn.datafiles.text import Block, is_blank_or_comment
from streamlearn.errors import InputError

_SAMPLE_ROWS = 300
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)

CellsByColumn = list[Sequence[str]]


def open_delimited(sample: Block, rest: Iterator[Block], options: FileOptions, findings: Findings) -> Reader:
    table = _DelimitedFile(sample, rest, options, findings)
    format_name = SEPARATORS.get(table.separator, "columns between spaces")
    return Reader(format=format_name, names=list(table.kept), read=table.read)


class _DelimitedFile:
    """Finds the layout in the first block. `read` blocks on the file for the rest. Both raise InputError."""

    def __init__(self, sample: Block, rest: Iterator[Block], options: FileOptions, findings: Findings) -> None:
        self._options, self._findings, self._rest = options, findings, rest
        self.separator = _separator_of(sample.lines)
        records = list(islice(filter(_has_cells, split_records(sample.lines, self.separator)), _SAMPLE_ROWS))
        records = [record for record in records if not _is_comment(record, records)]
        if all(len(record.cells) < 2 for record in records):
            raise InputError("it has only one column, and a feature and a label are needed")
        self._width, header, start = find_table_start([record.cells for record in records], options)
        if start == len(records):
            raise InputError("it has a header and no rows")
        self._sample = judged_rows([record.cells for record in records[start:]], self._width)
        self._header = None if header is None else self._widened(records[header].cells)
        self.kept = self._kept_columns()
        # A row may stop short of unnamed empty columns at its end, which a trailing separator makes.
        self._min_width = max(self.kept.values(), default=0) + 1
        skipped = records[start].start
        self._first = Block(sample.first + skipped, sample.lines[skipped:], sample.last)
        if header is None:
            findings.note(f"There is no header, so the columns are called f1 to f{self._min_width}.")
        if start > (header is not None):
            findings.note(f"The rows start on line {self._first.first}. Besides a header, nothing above is read.")

    def read(self, roles: Roles) -> Iterator[Rows]:
        samples = {name: [row[at] for row in self._sample if at < len(row)] for name, at in self.kept.items()}
        table = TextColumns(samples, roles, self._options, self._findings, separator=self.separator)
        for lines, columns in self._split_blocks():
            yield table.read({name: columns[at] for name, at in self.kept.items()}, lines)

    def _widened(self, header: list[str]) -> list[str]:
        if len(header) > self._width:
            # The rows decide the width, so a name past it means that they all lack a cell.
            self._width += bool(header[-1].strip())
            return header[: self._width]
        trailing_separator = not any(row[-1].strip() for row in self._sample)
        padding = [""] * (self._width - len(header))
        return header + padding if trailing_separator else padding + header

    def _kept_columns(self) -> dict[str, int]:
        """Return the columns by name, without a leading one of row numbers and trailing empty ones."""
        kept = list(enumerate(column_names(self._header, self._width)))
        for column in reversed(range(2, self._width)):
            named = self._header and self._header[column].strip()
            if named or any(column < len(row) and row[column].strip() for row in self._sample):
                break
            kept.pop()
        if self._header and self._header[0].strip() in ("", "Unnamed: 0"):
            self._findings.note("The first column has no name, so it was taken for row numbers and left out.")
            del kept[0]
        return {name: column for column, name in kept}

    def _split_blocks(self) -> Iterator[tuple[Sequence[int], CellsByColumn]]:
        block: Block | None = self._first
        while block:
            lines: Sequence[int] = range(block.first, block.first + len(block.lines))
            columns = split_regular(block.lines, self.separator, self._width)
            unfinished: list[str] = []
            if columns is None or self._may_hold_others(columns[0]):
                lines, columns, unfinished = self._split_carefully(block)
            if block.last and lines and self._ends_with_total(columns[0]):
                self._findings.note(f"Line {lines[-1]:,} holds totals, and was skipped.")
                lines, columns = lines[:-1], [column[:-1] for column in columns]
            if lines:
                yield lines, columns
            if block := next(self._rest, None):
                block = Block(block.first - len(unfinished), unfinished + block.lines, block.last)

    def _may_hold_others(self, first_column: Sequence[str]) -> bool:
        """Whether a row may be empty, or the header again as in files joined end to end."""
        return not all(map(str.strip, first_column)) or bool(self._header and self._header[0] in first_column)

    def _split_carefully(self, block: Block) -> tuple[list[int], CellsByColumn, list[str]]:
        """Return the good rows' line numbers and columns, and the lines of a row that the block cuts."""
        lines, rows, unfinished = [], [], []
        for record in split_records(block.lines, self.separator, self._fits):
            if record.unfinished and not block.last:
                unfinished = block.lines[record.start :]
                break
            row = (record.cells + [""] * (self._width - len(record.cells)))[: self._width]
            if not self._fits(record.cells):
                if (record.fault or _has_cells(record)) and not is_blank_or_comment(block.lines[record.start]):
                    fault = record.fault or f"it has {len(record.cells):,} cells, not {self._min_width:,}"
                    self._findings.reject(block.first + record.start, fault)
            elif _has_cells(record) and row != self._header:
                lines.append(block.first + record.start)
                rows.append(row)
        return lines, list(zip(*rows, strict=True)), unfinished

    def _fits(self, cells: list[str]) -> bool:
        return len(cells) >= self._min_width and not "".join(cells[self._width :]).strip()

    @staticmethod
    def _ends_with_total(first_column: Sequence[str]) -> bool:
        return bool(_TOTAL.fullmatch(cleaned(first_column[-1]))) and first_column.count(first_column[-1]) == 1


def _separator_of(lines: list[str]) -> str:
    if declared := _SEPARATOR_LINE.fullmatch(lines[0]):
        lines[0] = ""
        if declared[1] in SEPARATORS:
            return declared[1]
    judged = list(islice((line for line in lines if not is_blank_or_comment(line)), _SAMPLE_ROWS))
    return (judged and find_separator(judged)) or ","


def _has_cells(record: Record) -> bool:
    return bool("".join(record.cells).strip(" \t\x00\xa0"))


def _is_comment(record: Record, records: list[Record]) -> bool:
    """A line that starts like a comment is a header or a row all the same if it has a row's cells."""
    later = records[len(records) * 3 // 4 - 1]
    starts_so = bool(record.cells[0].strip()) and is_blank_or_comment(record.cells[0])
    return starts_so and len(record.cells) != len(later.cells)
