"""Parquet, through the optional pyarrow."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, Any

from streamlearn.datafiles.header import column_names
from streamlearn.datafiles.rows import CHUNK_CELLS, Reader, Roles, Rows, check_width, rows_from_columns
from streamlearn.datafiles.source import Source
from streamlearn.errors import InputError, quoted

MAGIC = b"PAR1"
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_BUFFER_BYTES = 2**16


def open_parquet(source: Source, stack: ExitStack) -> Reader:
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError("Parquet needs pyarrow: pip install 'streamlearn[parquet]'") from None
    with _explained():
        # Without a buffer size, whole row groups are loaded, and those can be of any size.
        file = pyarrow.parquet.ParquetFile(_seekable(source, stack), buffer_size=_BUFFER_BYTES, pre_buffer=False)
        stored = file.schema_arrow.names
    check_width(len(stored))
    names = column_names(stored, len(stored))
    kept = {name: index for index, name in enumerate(names) if not _PANDAS_INDEX.fullmatch(name)}
    return Reader(
        format="Parquet",
        names=list(kept),
        read=partial(_read, file, kept),
        open_ended=any(pyarrow.types.is_nested(kind) for kind in file.schema_arrow.types),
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
            columns = {name: _values(batch.column(index)) for name, index in kept.items() if name not in roles.ignored}
            yield rows_from_columns(range(first, first + len(batch)), columns, roles)
            first += len(batch)


def _values(column: Any) -> list[Any]:
    import pyarrow

    types = pyarrow.types
    if types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if types.is_decimal(column.type):
        # Through text, which gives the float nearest to the decimal.
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())
    elif types.is_duration(column.type):
        column = column.cast(pyarrow.int64())
    elif types.is_timestamp(column.type):
        column = column.cast(pyarrow.timestamp("ms"), safe=False).cast(pyarrow.string())
    elif types.is_temporal(column.type):
        column = column.cast(pyarrow.string())
    elif types.is_binary(column.type) or types.is_large_binary(column.type):
        return [value and value.decode(errors="backslashreplace") for value in column.to_pylist()]
    plain = not column.null_count and (types.is_integer(column.type) or types.is_floating(column.type))
    values: list[Any] = column.to_numpy().tolist() if plain else column.to_pylist()
    return values


@contextmanager
def _explained() -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"the Parquet file is damaged or truncated: {quoted(str(error), 200)}") from None
