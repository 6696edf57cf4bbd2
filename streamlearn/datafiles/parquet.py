"""Parquet, through the optional pyarrow."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from streamlearn.datafiles.table import BATCH_CELLS, Batch, NoRows, Table, column_names
from streamlearn.errors import InputError, quoted
from streamlearn.values.python_values import plain

try:
    import pyarrow.parquet
except ImportError:
    raise InputError("Parquet needs pyarrow: pip install 'streamlearn[parquet]'") from None

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_BUFFER_BYTES = 2**16


def open_parquet(data: IO[bytes]) -> Table:
    with _explained_errors():
        # Without a buffer size, whole row groups are loaded, and those can be of any size.
        file = pyarrow.parquet.ParquetFile(data, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        schema = file.schema_arrow
    kept = {name: index for index, name in enumerate(column_names(schema.names)) if not _PANDAS_INDEX.fullmatch(name)}
    if not file.metadata.num_rows:
        raise NoRows("it has no rows")
    return Table(
        format="Parquet",
        names=list(kept),
        batches=_batches(file, kept),
        paths=[path for field in schema for path in _paths_in(field)],
        open_ended=any(map(pyarrow.types.is_nested, schema.types)),
        coded=[name for name, index in kept.items() if _is_coded(schema, schema.field(index))],
        to_values=_values,
        rows=file.metadata.num_rows,
    )


def _is_coded(schema: Any, field: Any) -> bool:
    """Words of the dtype `category` come as a dictionary. Of numbers, only pandas' own notes say it."""
    notes = (schema.pandas_metadata or {}).get("columns", ())
    is_noted = any(note.get("name") == field.name and note.get("pandas_type") == "categorical" for note in notes)
    return is_noted or pyarrow.types.is_dictionary(field.type)


def _batches(file: Any, kept: dict[str, int]) -> Iterator[Batch]:
    first = 1
    with _explained_errors():
        for batch in file.iter_batches(batch_size=BATCH_CELLS // len(kept), use_threads=False):
            yield Batch(range(first, first + len(batch)), {name: batch[index] for name, index in kept.items()}, {})
            first += len(batch)


def _paths_in(field: Any) -> Iterator[str]:
    for child in field.flatten() if pyarrow.types.is_struct(field.type) else ():
        yield child.name
        yield from _paths_in(child)


def _values(column: Any) -> list[Any]:
    if not column.null_count and (pyarrow.types.is_integer(column.type) or pyarrow.types.is_floating(column.type)):
        return list(column.to_numpy().tolist())
    with _explained_errors():
        values = column.cast(_in_microseconds(column.type), safe=False).to_pylist()
    if pyarrow.types.is_map(column.type):
        values = [pairs and dict(pairs) for pairs in values]
    return list(map(plain, values))


def _in_microseconds(kind: Any) -> Any:
    """Python's times have no nanoseconds."""
    types = pyarrow.types
    if types.is_struct(kind):
        return pyarrow.struct([field.with_type(_in_microseconds(field.type)) for field in kind])
    if types.is_list(kind):
        return pyarrow.list_(kind.value_field.with_type(_in_microseconds(kind.value_type)))
    if getattr(kind, "unit", None) != "ns":
        return kind
    if types.is_timestamp(kind):
        return pyarrow.timestamp("us", kind.tz)
    return pyarrow.duration("us") if types.is_duration(kind) else pyarrow.time64("us")


@contextmanager
def _explained_errors() -> Iterator[None]:
    try:
        yield
    except OverflowError:
        raise InputError("it has a time outside the years 1 to 9999: leave that column out with --ignore") from None
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"the Parquet file is damaged or truncated: {quoted(str(error), 200)}") from None
