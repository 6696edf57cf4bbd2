"""Lines of delimited text to cells. Python's `csv` cuts them, and CleverCSV tells separators apart."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, repeat, tee
from typing import Any, NamedTuple

from streamlearn.datafiles.rows import Findings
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


def find_separator(lines: list[str], findings: Findings) -> str:
    """Return the one that gives the most of a file's first lines the same number of cells."""
    if declared := re.fullmatch(r'(?i)"?sep=([\t;|,])"? *', lines[0]):
        return declared[1]
    evenness = {separator: _evenness(lines, separator) for separator in FORMATS}
    if evenness.pop(SPACES) >= 0.8 and max(evenness.values()) < 0.5:
        return SPACES
    tied = [separator for separator in evenness if evenness[separator] == max(evenness.values())]
    # Cells often hold the other separators, and hardly ever a tab.
    if len(tied) == 1 or "\t" in tied:
        return tied[0]
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    # CleverCSV scores how many cells come out as numbers, dates, addresses and plain words.
    score = partial(ConsistencyDetector().compute_type_score, "\n".join(lines)[:_JUDGED_CHARACTERS].replace("\0", ""))
    best = max(tied, key=lambda separator: score(SimpleDialect(separator, '"', "")))
    findings.note(f"Several separators fit, and {best!r} was taken. A first line such as `sep=;` names another.")
    return best


def _evenness(lines: list[str], separator: str) -> float:
    widths = Counter(len(row.cells) for row in split_rows(Block(1, lines, last=True), separator))
    return max((count for width, count in widths.items() if width > 1), default=0) / widths.total()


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
    for is_spark in (True, False) if '\\"' in line else (False, True):
        texts = (
            _with_doubled_quotes(lines[at], starts_in_quotes=at > start) if is_spark else lines[at] for at in window
        )
        spelled, again = tee(texts)
        reader = _reader((text + "\n" for text in spelled), separator)
        cells = _first_row(reader)
        # Spark leaves no quote outside a quoted cell.
        is_stray = is_spark and cells and "".join(islice(again, reader.line_num)).count('"') % 2
        yield Row(start, start + reader.line_num, [] if is_stray else cells)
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
