"""Where a table starts in delimited text, and what its columns are called."""

from collections import Counter
from collections.abc import Sequence

from streamlearn.datafiles.cells import cleaned, is_missing, is_number
from streamlearn.datafiles.rows import FileOptions, check_width

# Titles and export details are looked for this far down.
_MAX_PREAMBLE_ROWS = 50
_JUDGED_CELLS = 20_000

Row = Sequence[str]


def find_table_start(rows: Sequence[Row], options: FileOptions) -> tuple[int, int | None, int]:
    """Return a row's width, the header's index and the first data row's. Raises InputError for too many columns."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    width = max(widths, key=lambda cells: (widths[cells], cells))
    check_width(width)
    columns = list(zip(*judged_rows(rows, width), strict=True))
    used = sum(any(cell.strip() for cell in column) for column in columns)
    # A header may lack the name of a first column of row names, or the separator that ends the rows.
    full = [
        index
        for index, row in enumerate(rows[:_MAX_PREAMBLE_ROWS])
        if abs(len(row) - width) <= 1 and len(row) > 1 and _filled(row) >= min(used / 2 + 0.5, used - 1)
    ] or [0]
    numeric = [index for index, column in enumerate(columns) if _is_numeric(column)]
    header = None if options.header is False else _find_header(rows, full, numeric, columns, options)
    if header is None:
        return width, None, next((index for index in full if len(rows[index]) == width), 0)
    start = header + 1
    if start < len(rows) and _is_units_row(rows[start], numeric, columns):
        start += 1
    return width, header, start


def judged_rows(rows: Sequence[Row], width: int) -> list[Row]:
    """Return the first rows of this width, and fewer of them the wider they are."""
    return [row for row in rows if len(row) == width][: max(_JUDGED_CELLS // width, 20)]


def column_names(header: Row | None, width: int) -> list[str]:
    """Return a distinct name for each column. One without a name is `f` and its number."""
    names: dict[str, None] = {}
    for number in range(1, width + 1):
        stem = name = (cleaned(header[number - 1]) if header else "") or f"f{number}"
        while name in names:
            stem = name = f"{stem}_{number}"
        names[name] = None
    return list(names)


def _find_header(
    rows: Sequence[Row], full: list[int], numeric: list[int], columns: Sequence[Row], options: FileOptions
) -> int | None:
    wanted = {"label", (options.label or "label").casefold()}

    def names_label(row: Row) -> bool:
        return any(cleaned(cell).casefold() in wanted and not is_number(cell) for cell in row)

    def is_data(row: Row) -> bool:
        cells = [row[column] for column in numeric if column < len(row) and not is_missing(row[column])]
        return len(row) == len(columns) and bool(cells) and all(map(is_number, cells))

    first_data = next((index for index in full if is_data(rows[index])), full[0] + 1)
    candidates = [index for index in full if index < first_data and _is_wordy(rows[index], numeric)]
    if candidates:
        # Group names above the header and units below it repeat themselves, or leave gaps.
        return max(candidates, key=lambda index: (names_label(rows[index]), _distinct(rows[index])))
    first = rows[full[0]]
    if options.header or names_label(first) or _counts_columns(first, columns):
        return full[0]
    unseen = all(column.count(cell) <= 1 for cell, column in zip(first, columns, strict=False) if cell)
    return full[0] if not numeric and unseen and not all(map(is_number, first)) else None


def _is_numeric(column: Row) -> bool:
    """Whether the cells are numbers, judged by the later half, which is below any title and header."""
    cells = [cell for cell in column[len(column) // 2 :] if not is_missing(cell)]
    return bool(cells) and sum(map(is_number, cells)) >= 0.8 * len(cells)


def _is_wordy(row: Row, numeric: list[int]) -> bool:
    """Whether words stand where the table has numbers: in most such columns, or in the last."""
    words = [column for column in numeric if column < len(row) and _is_word(row[column])]
    return bool(words) and (2 * len(words) >= len(numeric) or words[-1] == len(row) - 1)


def _is_units_row(row: Row, numeric: list[int], columns: Sequence[Row]) -> bool:
    """Whether a row has words for numbers, and nothing that would make it a row with a typing error."""
    words = sum(_is_word(row[column]) for column in numeric if column < len(row))
    numbers = any(is_number(word) for cell in row for word in cell.split())
    recurs = any(column.count(cell) > 1 for cell, column in zip(row, columns, strict=False) if _is_word(cell))
    return words > 0 and 2 * words >= len(numeric) and not numbers and not recurs


def _counts_columns(row: Row, columns: Sequence[Row]) -> bool:
    """Whether a row is 0, 1, 2 and so on, as pandas names the columns of an array."""
    cells = [cleaned(cell) for cell in row if is_number(cell)]
    counting = any(cells == [str(number + start) for number in range(len(cells))] for start in (0, 1))
    unseen = any(column.count(cell) <= 1 for cell, column in zip(row, columns, strict=False))
    return counting and unseen and len(cells) >= max(3, len(row) - 2)


def _is_word(cell: str) -> bool:
    return not is_missing(cell) and not is_number(cell)


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _distinct(row: Row) -> int:
    return len({cell.strip() for cell in row} - {""})
