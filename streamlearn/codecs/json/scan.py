"""Reading a whole batch of usual records at once. It gives what the general decoder gives, or gives up."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamlearn.codecs.json import scan_kernel
from streamlearn.codecs.json.reader import read_json
from streamlearn.codecs.json.scan_kernel import ARRAY_WIDTH, CELL_COUNT, MISSING_COUNT, Found, lay_out, scan_records
from streamlearn.codecs.json.text_kernel import text_of
from streamlearn.codecs.record import MAX_RECORD_BYTES, IdField, LabelField, Unusable
from streamlearn.features.values import MAX_FIELDS, MAX_NAME_LENGTH, is_dense, table_from_cells
from streamlearn.records import Id, Label, Table

_BY_ARRAY: dict[int, Callable[[bytes], Any]] = {
    scan_kernel.IDS: msgspec.json.Decoder(list[IdField]).decode,
    scan_kernel.LABELS: msgspec.json.Decoder(list[LabelField]).decode,
    scan_kernel.NAMES: msgspec.json.Decoder(tuple[str, ...]).decode,
}
# What may hold any value is read as a single record is, so that both ways refuse the same.
_DECODERS = [_BY_ARRAY.get(array, read_json) for array in scan_kernel.ARRAYS]


class RawBatch(NamedTuple):
    """Records' fields as they were written, with None for what is absent."""

    ids: list[Id | None]
    labels: list[Label | None]
    times: list[Any]
    has_features: NDArray[np.bool_]
    features: Table


def scan(values: Sequence[Any]) -> RawBatch | None:
    """None if any record is a tombstone, is unusable, has nested features or repeats a key.

    None too if together they pass the limit for one record, since some 15 times their size is reserved.
    """
    try:
        text = text_of(b"\0".join([*values, b""]))
    except TypeError:
        return None
    if len(text) - len(values) > MAX_RECORD_BYTES:
        return None
    found = _room_for(len(values), len(text))
    if not scan_records(text, found):
        return None
    try:
        ids, labels, times, names, cells, _ = map(_decode_array, _DECODERS, found.arrays, found.ends.tolist())
    except (msgspec.DecodeError, UnicodeDecodeError, Unusable):
        return None
    if width := int(found.counts[ARRAY_WIDTH]):
        if names or width > MAX_FIELDS:
            return None
        names = tuple(map(str, range(width)))
    if len(set(names)) < len(names) or max(map(len, names), default=0) > MAX_NAME_LENGTH:
        return None
    if not is_dense(len(values) * len(names), found.counts[CELL_COUNT] + found.counts[MISSING_COUNT]):
        return None
    return RawBatch(ids, labels, times, found.has_features, _table(found, names, cells))


def _room_for(records: int, size: int) -> Found:
    """Enough for any text: a cell takes two of its bytes, a name four, and a copied value no more than it had."""
    cells, names = size // 2 + 1, min(size // 4 + 1, MAX_FIELDS)
    keys = np.empty((names + 1, len(scan_kernel.KEY_FIELDS)), np.int64)
    keys[0] = 0
    return Found(
        arrays=np.empty((len(_DECODERS), size + len("null,") * records + 2), np.uint8),
        ends=np.ones(len(_DECODERS), np.int64),
        counts=np.zeros(len(scan_kernel.COUNTS), np.int64),
        has_features=np.zeros(records, np.bool_),
        rows=np.empty(cells, np.uint32),
        columns=np.empty(cells, np.uint32),
        values=np.empty(cells),
        keys=keys,
        slots=np.zeros(2 << (names - 1).bit_length(), np.uint32),
    )


def _decode_array(decode: Callable[[bytes], Any], array: NDArray[np.uint8], end: int) -> Any:
    data, last = array.data, max(end - 1, 1)
    data[0], data[last] = b"[]"
    return decode(bytes(data[: last + 1]))


def _table(found: Found, names: tuple[str, ...], cells: list[Any]) -> Table:
    """`cells` are the values that weren't plain numbers."""
    numbers = np.full((len(found.has_features), len(names)), np.nan)
    lay_out(found, numbers)
    if not cells:
        return Table(names, numbers)
    places = np.isnan(found.values[: found.counts[CELL_COUNT]]).nonzero()[0]
    rows, columns = found.rows[places], found.columns[places]
    is_loose = np.bincount(columns) > 0
    loose, ranks = is_loose.nonzero()[0].tolist(), (is_loose.cumsum() - 1)[columns]
    grid = np.empty((len(numbers), len(loose)), object)
    grid[rows, ranks] = np.fromiter(cells, object, len(cells))
    read = table_from_cells(tuple(names[column] for column in loose), grid.ravel().tolist(), len(numbers))
    numbers[rows, columns] = read.numbers[rows, ranks]
    return Table(names, numbers, {loose[rank]: words for rank, words in read.words.items()})
