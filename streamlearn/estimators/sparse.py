"""Sparse matrices as tables. One that is too wide for a column each is read by its non-zeros."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn.errors import InputError
from streamlearn.records import Table

MAX_ROW_VALUES = 16_384
_NUMBER_COLUMNS = 64


def fullest_columns(matrix: Any) -> NDArray[np.int64]:
    """The columns of a CSR matrix that have the most non-zeros, in their order."""
    columns, counts = np.unique(matrix.indices[matrix.data != 0], return_counts=True)
    return np.sort(columns[np.argsort(-counts, kind="stable")[:_NUMBER_COLUMNS]]).astype(np.int64)


def longest_row(matrix: Any) -> int:
    """How many values a CSR matrix has in one row. Raises InputError past the limit."""
    if (longest := int(np.diff(matrix.indptr).max())) > MAX_ROW_VALUES:
        raise InputError(f"a row of X has {longest:,} non-zeros, and the limit is {MAX_ROW_VALUES:,}")
    return longest


def table_of_sparse(matrix: Any, number_columns: NDArray[np.int64]) -> Table:
    """These columns are numbers. Any other non-zero is a tag in the list `X`, which says its column and its sign."""
    entries = matrix.tocoo(copy=True)
    entries.sum_duplicates()
    is_number = np.isin(entries.col, number_columns)
    is_tag = ~is_number & (np.abs(entries.data) > 0)
    rows = entries.row[is_tag]
    positions = np.arange(len(rows)) - rows.searchsorted(rows)
    tags = np.full((positions.max(initial=-1) + 1, matrix.shape[0]), None)
    signed = zip(entries.col[is_tag].tolist(), entries.data[is_tag].tolist(), strict=True)
    tags[positions, rows] = [f"x{column}" if value > 0 else f"not_x{column}" for column, value in signed]
    numbers = np.pad(np.zeros((matrix.shape[0], len(number_columns))), ((0, 0), (0, len(tags))), constant_values=np.nan)
    numbers[entries.row[is_number], number_columns.searchsorted(entries.col[is_number])] = entries.data[is_number]
    names = (*map(str, number_columns), *(f"X.{position}" for position in range(len(tags))))
    return Table(names, numbers, dict(enumerate(tags.tolist(), len(number_columns))))
