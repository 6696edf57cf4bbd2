"""Parquet, through the optional pyarrow."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, Any

from streamlearn.datafiles.header import column_names
from streamlearn.datafiles.rows import (
    CHUNK_CELLS,
    Reader,
    Roles,
    Rows,
    check_width,
    rows_from_columns,
    rows_from_records,
)
from streamlearn.datafiles.source import Source
from streamlearn.errors import InputError, quoted
from streamlearn.values.python_values import plain

try:
    import pyarrow.parquet
except ImportError:
    raise InputError("Parquet needs pyarrow: pip install 'streamlearn[parquet]'") from None

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_BUFFER_BYTES = 2**16


def open_parquet(source: Source, stack: ExitStack) -> Reader:
    with _explained():
        # Without a buffer size, whole row groups are loaded, and those can be of any size.
        file = pyarrow.parquet.ParquetFile(_seekable(source, stack), buffer_size=_BUFFER_BYTES, pre_buffer=False)
        fields = file.schema_arrow
    check_width(len(fields))
    names = column_names(fields.names, len(fields))
    kept = {name: index for index, name in enumerate(names) if not _PANDAS_INDEX.fullmatch(name)}
    return Reader(
        format="Parquet",
        names=list(kept),
        paths=[path for name, index in kept.items() for path in _paths_in(fields.field(index).type, name)],
        read=partial(_read, file, kept),
        open_ended=any(pyarrow.types.is_nested(kind) for kind in fields.types),
        rows=file.metadata.num_rows,
    )


def _seekable(source: Source, stack: ExitStack) -> IO[bytes]:
    """Parquet has its table of contents at the end, so a pipe is first copied to a temporary file."""
    if source.file.seekable() and not source.compression:
        return source.file
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    while data := source.read(_BUFFER_BYTES):
        copy.write(data)
    return copy


def _read(file: Any, kept: dict[str, int], roles: Roles) -> Iterator[Rows]:
    first = 1
    with _explained():
        for batch in file.iter_batches(batch_size=CHUNK_CELLS // len(kept), use_threads=False):
            columns = {name: _values(batch.column(index)) for name, index in kept.items() if name not in roles.unread}
            lines = range(first, first + len(batch))
            if {roles.label, roles.event_time, roles.label_time, *roles.ignored} <= {None, *kept}:
                yield rows_from_columns(lines, columns, roles)
            else:
                records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
                yield rows_from_records(lines, records, roles)
            first += len(batch)


def _paths_in(kind: Any, name: str) -> Iterator[str]:
    for field in kind if pyarrow.types.is_struct(kind) else ():
        yield f"{name}.{field.name}"
        yield from _paths_in(field.type, f"{name}.{field.name}")


def _values(column: Any) -> list[Any]:
    if not column.null_count and (pyarrow.types.is_integer(column.type) or pyarrow.types.is_floating(column.type)):
        return list(column.to_numpy().tolist())
    return list(map(plain, column.cast(_in_microseconds(column.type), safe=False).to_pylist()))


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
def _explained() -> Iterator[None]:
    try:
        yield
    except OverflowError:
        raise InputError("it has a time outside the years 1 to 9999: leave that column out with --ignore") from None
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"the Parquet file is damaged or truncated: {quoted(str(error), 200)}") from None
