"""Several files as one table: the parts in a folder, as Spark, Hive and warehouses export them, or several paths."""

import os
import re
from collections import Counter
from collections.abc import Generator, Iterator, Sequence, Set
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from streamlearn.datafiles.detect import open_table
from streamlearn.datafiles.roles import listed
from streamlearn.datafiles.rows import FileOptions, Findings
from streamlearn.datafiles.source import Source
from streamlearn.datafiles.table import Batch, NoRows, Table
from streamlearn.errors import InputError, quoted

# Markers such as `_SUCCESS`, hidden files, checksums and backups.
_NO_PART = re.compile(r"\..*|_[^=]*|.*\.(crc|md5|sha\d+|bak|tmp)|.*~")
# Such a folder also holds files whose rows were replaced or deleted.
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def find_files(path: str) -> list[str]:
    """Return a file, or those in and below a folder, with `part-2` before `part-10`. Raises InputError."""
    if not os.path.isdir(path):
        return [path]
    try:
        names = sorted(os.listdir(path), key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(40), name))
    except OSError as error:
        raise InputError(f"the folder {quoted(path, 200)} can't be read: {error.strerror}") from None
    for log in _TABLE_LOGS.keys() & names:
        raise InputError(f"{quoted(path, 200)} is a {_TABLE_LOGS[log]} table: export its rows as Parquet")
    return [file for name in names if not _NO_PART.fullmatch(name) for file in find_files(os.path.join(path, name))]


class Part(NamedTuple):
    """A file that is open, until the next one is asked for."""

    table: Table
    source: Source
    # The columns that its folders' names give, as `day=5` does.
    folder_values: dict[str, str]
    # The shares of all the files that come before it, and that it is.
    start: float
    share: float

    def batches(self, unread: Set[str]) -> Iterator[Batch]:
        """With Python's values, and the folders' columns. Blocks on the file, and raises InputError."""
        for lines, cells, faults in self.table.batches:
            if isinstance(cells, dict):
                columns = {name: [value] * len(lines) for name, value in self.folder_values.items()}
                cells = columns | {name: self.table.to_values(cells[name]) for name in cells if name not in unread}
            elif self.folder_values:
                cells = [self._with_folder_values(record) for record in cells]
            yield Batch(lines, cells, faults)

    def _with_folder_values(self, record: dict[str, Any]) -> dict[str, Any]:
        if self.table.has_events and isinstance(record.get("features"), dict):
            return record | {"features": self.folder_values | record["features"]}
        return self.folder_values | record

    def progress(self, line: int) -> float | None:
        """How much of all the files is done at this line. None for a pipe."""
        fraction = line / self.table.rows if self.table.rows else self.source.fraction_read()
        return fraction and self.start + self.share * fraction


def open_parts(paths: Sequence[str], options: FileOptions, findings: Findings) -> Generator[Part, None, None]:
    """Yield each file that has rows, at least one. Raises InputError, also for one whose columns aren't the first's."""
    files = [file for path in paths for file in find_files(path)]
    for file, count in Counter(map(os.path.realpath, files)).most_common(1):
        if count > 1:
            raise InputError(f"{quoted(file, 200)} is named twice, by itself or by a folder")
    root = os.path.commonpath(map(os.path.abspath, paths))
    first: Table | None = None
    empty: list[str] = []
    for index, file in enumerate(files):
        name = os.path.relpath(os.path.abspath(file), root)
        findings.parts.append(None if name == os.curdir else name)
        with ExitStack() as stack:
            source = Source(file, stack)
            try:
                table = open_table(source, options, findings, first)
            except NoRows:
                if len(files) == 1:
                    raise
                empty.append(name)
                continue
            values = _folder_values(name, table.names)
            sample = {key: [value] for key, value in values.items()} | dict(table.sample)
            table = replace(table, names=[*values, *table.names], sample=sample)
            if table.has_events:
                table = replace(table, event_features=table.event_features.union(values))
            first = first or table
            _check_alike(table, first)
            yield Part(table, source, values, index / len(files), 1 / len(files))
    findings.parts.append(None)
    if first is None:
        raise InputError("there is no file with rows in it")
    if empty:
        findings.note(f"These files hold no rows: {listed(empty)}.")


def _folder_values(name: str, columns: Sequence[str]) -> dict[str, str]:
    """Where a file has such a column itself, that one counts."""
    pairs = (map(unquote, folder.split("=", 1)) for folder in Path(name).parent.parts if "=" in folder)
    return {key: "" if value == _HIVE_NULL else value for key, value in pairs if key not in columns}


def _check_alike(table: Table, first: Table) -> None:
    if table.format != first.format:
        raise InputError(f"it is {table.format}, and the first file is {first.format}")
    unshared = sorted(set(table.names) ^ set(first.names))
    if unshared and (table.has_schema or set(table.names).isdisjoint(first.names)):
        raise InputError(f"its columns aren't those of the first file: only one of them has {listed(unshared)}")
