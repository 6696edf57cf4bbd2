"""What the reader of every format gives: a file cut into cells, whose meaning it leaves to others."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streamlearn.datafiles.cells import cleaned
from streamlearn.errors import InputError

MAX_COLUMNS = 10_000
# Readers that widen their input, from sparse rows or compressed columns, cut it to this many cells.
BATCH_CELLS = 65_536


class NoRows(InputError):
    """An empty file, which is no fault among the parts of a folder."""


class Batch(NamedTuple):
    """Consecutive rows. A binary format has no lines, and counts its rows from 1."""

    lines: Any
    # A dict of columns by name, or a list of records.
    cells: Any
    # Why each other line among them is no row.
    faults: dict[int, str]


@dataclass(frozen=True, kw_only=True)
class Table:
    """One opened file. Iterating `batches` blocks on the file, and raises InputError."""

    format: str
    names: Sequence[str]
    batches: Iterator[Batch]
    # The dotted paths of nested values, which options can name as they name a column.
    paths: Sequence[str] = ()
    # Whether there may be features besides `names`: nested ones, or those that first appear later.
    open_ended: bool = False
    # Whether every row has every column, so that all parts must have the same.
    has_schema: bool = True
    # Makes Python's values of a column. It is spared those that are ignored.
    to_values: Callable[[Any], Sequence[Any]] = list
    # Set where the format states it, in place of the bytes read as the measure of progress.
    rows: int | None = None
    # Delimited text: how it is laid out, and the first cells of each column.
    separator: str = ""
    header: list[str] = field(default_factory=list)
    sample: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # Other columns of text, each with the categories that the file declares for it, if any.
    declared: Mapping[str, list[str]] = field(default_factory=dict)
    # Columns of numbers that the file declares to be categories.
    coded: Sequence[str] = ()
    # LIBSVM: the indices that have been seen so far.
    indices: set[int] = field(default_factory=set)
    # Records in the layout of the events topic: the names within `features`, and whether some are labels alone.
    has_events: bool = False
    event_features: frozenset[str] = frozenset()
    has_label_records: bool = False


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"it has {columns:,} columns, and the limit is {MAX_COLUMNS:,}")


def column_names(header: Sequence[str]) -> list[str]:
    """Return a distinct name for each column. One without a name is `f` and its number. Raises InputError."""
    check_width(len(header))
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = cleaned(cell) or f"f{number}"
        while name in names:
            name = f"{name}_{number}"
        names[name] = None
    return list(names)
