"""Lines of delimited text to cells."""

import csv
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

# Stands for any run of spaces and tabs.
SPACES = " "
SEPARATORS = {"\t": "TSV", ";": "CSV with semicolons", "|": "CSV with bars", ",": "CSV"}
MAX_ROW_LINES = 1000


class Record(NamedTuple):
    """One row: where it starts among the lines given, and its cells or why it has none."""

    start: int
    cells: list[str]
    fault: str | None = None
    # An open quote that the lines after those given might close.
    unfinished: bool = False


def find_separator(lines: Sequence[str]) -> str | None:
    """Return the separator that gives the most lines the same number of cells, if any gives two."""

    def agreement(separator: str) -> float:
        widths = Counter(len(record.cells) for record in split_records(lines, separator))
        return max((count for width, count in widths.items() if width > 1), default=0) / widths.total()

    # On a tie the comma loses, since it may be a decimal comma.
    best = max(SEPARATORS, key=agreement)
    if agreement(best) >= 0.5:
        return best
    if agreement(SPACES) >= 0.8:
        return SPACES
    return best if agreement(best) else None


def split_regular(lines: Sequence[str], separator: str, width: int) -> list[Sequence[str]] | None:
    """Return the columns if every line is one row of `width` cells. No Python runs per row."""
    text = separator.join(lines)
    if '"' not in text and separator != SPACES:
        if set(map(str.count, lines, repeat(separator))) != {width - 1}:
            return None
        cells = text.split(separator)
        return [cells[column::width] for column in range(width)]
    try:
        rows = list(_parse(iter(lines), separator, strict=True))
    except csv.Error:
        return None
    if len(rows) != len(lines) or set(map(len, rows)) != {width}:
        return None
    return list(zip(*rows, strict=True))


def split_records(lines: Sequence[str], separator: str, fits: Callable[[list[str]], bool] = bool) -> Iterator[Record]:
    """Yield every row. A quoted cell may span lines if that gives a row that `fits`.

    Otherwise the quote is a stray one, which costs its own line and none of those that follow.
    """
    start = 0
    while start < len(lines):
        record, taken = _split_record(lines, start, separator)
        if taken > 1 and not fits(record.cells):
            record, taken = Record(start, [], "a quote isn't closed"), 1
        yield record
        start += taken


def _split_record(lines: Sequence[str], start: int, separator: str) -> tuple[Record, int]:
    line = lines[start]
    if '"' not in line:
        return Record(start, line.split(None if separator == SPACES else separator)), 1
    indices = iter(range(start, min(start + MAX_ROW_LINES, len(lines))))
    try:
        cells = next(_parse((lines[index] + "\n" for index in indices), separator, strict=True))
        return Record(start, cells), next(indices, min(start + MAX_ROW_LINES, len(lines))) - start
    except csv.Error as error:
        if "field limit" in str(error):
            return Record(start, [], f"a quoted cell is over {csv.field_size_limit():,} characters"), 1
        if "end of data" in str(error) or line.count('"') % 2:
            unfinished = "end of data" in str(error) and len(lines) - start < MAX_ROW_LINES
            return Record(start, [], "a quote isn't closed", unfinished), 1
    # Padding or text after a closing quote.
    try:
        return Record(start, next(_parse(iter([line]), separator, strict=False))), 1
    except csv.Error as error:
        return Record(start, [], str(error)), 1


def _parse(lines: Iterator[str], separator: str, *, strict: bool) -> Iterator[list[str]]:
    if separator == SPACES:
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
