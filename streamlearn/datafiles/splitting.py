"""Lines of delimited text to cells. CleverCSV finds the separator, and Python's `csv` reads the quotes."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, NamedTuple

from streamlearn.datafiles.text import Block

# Stands for any run of spaces and tabs.
SPACES = " "
# On a tie the first wins. So the comma loses, since it may be a decimal comma.
FORMATS = {"\t": "TSV", ";": "CSV with semicolons", "|": "CSV with bars", ",": "CSV", SPACES: "columns between spaces"}
MAX_ROW_LINES = 1000
_JUDGED_CHARACTERS = 2**15
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+"?')
_ESCAPE = re.compile(r'\\["\\]')
_UNESCAPED = {'\\"': '""', "\\\\": "\\"}


class Row(NamedTuple):
    """`start` and `end` are its lines among those given. It has no cells if a quote isn't closed."""

    start: int
    end: int
    cells: list[str]


def find_separator(lines: Sequence[str]) -> str:
    """Judge by a file's first lines, without comments."""
    counts = {separator: sum(separator in line for line in lines) for separator in FORMATS if separator != SPACES}
    candidates = [separator for separator, count in counts.items() if count]
    if 2 * max(counts.values()) < len(lines):
        candidates.append(SPACES)
    if len(candidates) == 1:
        return candidates[0]
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    # It takes neither NULs nor a space between a separator and a quote.
    sample = re.sub(r"(?m)^ +| +$|(?<=[\t;|, ]) +|\x00", "", "\n".join(lines)[:_JUDGED_CHARACTERS])
    dialects = {separator: SimpleDialect(separator, '"', "") for separator in candidates}
    scores = ConsistencyDetector(skip=False).compute_consistency_scores(sample, list(dialects.values()))
    return max(candidates, key=lambda separator: scores[dialects[separator]].Q or 0)


def split_regular(lines: Sequence[str], separator: str, width: int) -> Sequence[Sequence[str]] | None:
    """Return the columns if every line is plainly one row of `width` cells. No Python runs per row."""
    text = separator.join(lines)
    if '"' not in text and separator != SPACES:
        # `csv` would give the same, in four times as long.
        is_regular = set(map(str.count, lines, repeat(separator))) == {width - 1}
        cells = text.split(separator)
        return [cells[column::width] for column in range(width)] if is_regular else None
    if '\\"' in text:
        return None
    with suppress(csv.Error):
        rows = list(_reader(lines, separator))
        if len(rows) == len(lines) and set(map(len, rows)) == {width}:
            return list(zip(*rows, strict=True))
    return None


def split_rows(block: Block, separator: str, fits: Callable[[list[str]], bool] = bool) -> Iterator[Row]:
    """Yield the rows, up to one that may go on in the next block. A stray quote costs only its own line."""
    lines, start = block.lines, 0
    while start < len(lines):
        for row in _readings(lines, start, separator):
            if fits(row.cells):
                break
            if row.end == len(lines) and not block.last:
                return
        yield row
        start = row.end


def _readings(lines: Sequence[str], start: int, separator: str) -> Iterator[Row]:
    r"""Each way to read a row, the likeliest first. The last takes one line.

    A quote within quotes is written `""`, or `\"` by Spark. Spark's way fails on a cell like `"C:\temp\"`.
    """
    line = lines[start]
    if '"' not in line:
        yield Row(start, start + 1, line.split(None if separator == SPACES else separator))
        return
    window = range(start, min(start + MAX_ROW_LINES, len(lines)))
    as_written = (lines[index] for index in window)
    from_spark = (_with_doubled_quotes(lines[index], starts_in_quotes=index > start) for index in window)
    for spelling in (from_spark, as_written) if '\\"' in line else (as_written, from_spark):
        reader = _reader((text + "\n" for text in spelling), separator)
        cells = _first_row(reader)
        yield Row(start, start + reader.line_num, cells)
    # With padding or text after a closing quote.
    yield Row(start, start + 1, [] if line.count('"') % 2 else _first_row(_reader([line], separator, strict=False)))


def _with_doubled_quotes(line: str, *, starts_in_quotes: bool) -> str:
    """Only within quotes is a backslash an escape. The `escapechar` of `csv` would spoil every Windows path."""
    if starts_in_quotes:
        return _with_doubled_quotes('"' + line, starts_in_quotes=False)[1:]
    return _QUOTED.sub(lambda cell: _ESCAPE.sub(lambda escape: _UNESCAPED[escape[0]], cell[0]), line)


def _first_row(reader: Iterator[list[str]]) -> list[str]:
    with suppress(csv.Error):
        return next(reader)
    return []


def _reader(lines: Iterable[str], separator: str, *, strict: bool = True) -> Any:
    if separator == SPACES:
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
