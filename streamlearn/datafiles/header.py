"""Where a table starts in delimited text. CleverCSV, DuckDB and PyArrow each take some titles for rows."""

from collections.abc import Iterable
from statistics import median

from streamlearn.datafiles.cells import cleaned, is_missing, is_number

_MAX_TITLE_ROWS = 50

Cells = list[str]


def find_header(rows: list[Cells], columns: list[Cells], names: set[str], asked: bool | None) -> tuple[Cells, int]:
    """Return the header, which is empty if there is none, and the index of the first row of data.

    `columns` has the cells of the rows that have the usual width. `names` are likely in a header, in lower case.
    """
    numeric = [index for index, column in enumerate(columns) if _is_numeric(column)]
    title_cells = max(median(map(_filled, rows)) / 2, 1)

    def has_name(row: Cells) -> bool:
        return any(cleaned(cell).casefold() in names and not is_number(cell) for cell in row)

    def has_numbers(row: Cells) -> bool:
        cells = [row[column] for column in numeric if column < len(row) and not is_missing(row[column])]
        return len(row) == len(columns) and bool(cells) and all(map(is_number, cells))

    def is_no_title(row: Cells) -> bool:
        if len(row) == len(columns) and (row[-1].strip() or has_numbers(row)):
            return True
        # A header may lack the name of a column of row names, or the separator that ends the rows.
        return abs(len(row) - len(columns)) <= 1 and _filled(row) > title_cells

    top = [index for index, row in enumerate(rows[:_MAX_TITLE_ROWS]) if is_no_title(row)] or [0]
    first = rows[top[0]]
    first_data = next((index for index in top if has_numbers(rows[index])), top[0] + 1)
    worded = [index for index in top if index < first_data and _has_words(rows[index], numeric)]
    is_found = worded or has_name(first) or _counts_columns(first, columns)
    is_found = is_found or (not numeric and _is_unique(first, columns))
    if not (is_found if asked is None else asked):
        return [], top[0]
    # Group names above the header and units below it repeat themselves, or leave gaps.
    header = max(worded or top[:1], key=lambda index: (has_name(rows[index]), _filled(set(rows[index]))))
    has_units = any(_are_units(row, numeric, columns) for row in rows[header + 1 : header + 2])
    return rows[header], header + 1 + has_units


def _are_units(row: Cells, numeric: list[int], columns: list[Cells]) -> bool:
    """Whether a row has words for numbers, and nothing that would make it a row with a typing error."""
    has_number = any(is_number(word) for cell in row for word in cell.split())
    return _has_words(row, numeric) and _is_unique(row, columns) and not has_number


def _is_numeric(column: Cells) -> bool:
    """Whether the cells are numbers, judged by the later half, which is below any title and header."""
    cells = [cell for cell in column[len(column) // 2 :] if not is_missing(cell)]
    return bool(cells) and sum(map(is_number, cells)) >= 0.8 * len(cells)


def _has_words(row: Cells, numeric: list[int]) -> bool:
    """Whether words stand where the table has numbers: in most such columns, or in the last."""
    words = [column for column in numeric if column < len(row) and _is_word(row[column])]
    return bool(words) and (2 * len(words) >= len(numeric) or words[-1] == len(row) - 1)


def _is_unique(row: Cells, columns: list[Cells]) -> bool:
    """Whether none of a row's words comes again in its column."""
    return all(column.count(cell) <= 1 for cell, column in zip(row, columns, strict=False) if _is_word(cell))


def _counts_columns(row: Cells, columns: list[Cells]) -> bool:
    """Whether a row is 0, 1, 2 and so on, as pandas names the columns of an array, with perhaps two other names."""
    numbers = list(filter(is_number, row))
    counts = any(numbers == [str(start + step) for step in range(len(numbers))] for start in (0, 1))
    is_unseen = any(column.count(cell) <= 1 for cell, column in zip(row, columns, strict=False))
    return counts and is_unseen and len(numbers) >= max(3, len(row) - 2)


def _is_word(cell: str) -> bool:
    return not is_missing(cell) and not is_number(cell)


def _filled(cells: Iterable[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
