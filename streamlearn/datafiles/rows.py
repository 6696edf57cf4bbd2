"""What every file format's reader is given, and what it gives back."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import msgspec

from streamlearn.codecs.paths import remove, value_at
from streamlearn.config.load import configured_task, load_shard_settings
from streamlearn.config.settings import ModelConfig, ShardSettings, TaskName
from streamlearn.errors import InputError
from streamlearn.values.table import finite_or_none
from streamlearn.values.times import DateOrder

MAX_COLUMNS = 10_000
# Readers that widen their input, from sparse rows or compressed columns, cut it to this many cells.
CHUNK_CELLS = 65_536
BAD_ROWS_SHOWN = 5
_UNCONFIGURED = ShardSettings(model=ModelConfig(task="multiclass"))

DecimalMark = Literal["point", "comma"]


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """How to read a file. A column is named in any letter case, or by its number from 1."""

    label: str | None = None
    # False sends every row without a label, and takes no column for one unless it is named.
    labelled: bool = True
    categorical: tuple[str, ...] = ()
    # The configuration, and its task if that needn't be inferred.
    settings: ShardSettings = _UNCONFIGURED
    task: TaskName | None = None
    # The paths of the values that predictions copy.
    copied: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    header: bool | None = None
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    shuffle: bool = False
    event_time: str | None = None
    label_time: str | None = None
    label_delay_s: float | None = None

    def under(self, config: Path | None, task: TaskName | None) -> Self:
        """With a configuration file's settings. A fault in those shows now, before a long look at the labels."""
        task = task or configured_task(config)
        return replace(self, settings=load_shard_settings(config, task or "multiclass"), task=task)


class BadRow(NamedTuple):
    line: int
    reason: str


@dataclass
class Findings:
    """The readers add to it, and the commands print it, which is safe: a user's text is quoted in all of it."""

    bad_rows: int = 0
    first_bad_rows: list[BadRow] = field(default_factory=list)
    # How the file was understood, where that may not be obvious.
    notes: list[str] = field(default_factory=list)
    # Reasons to doubt the result.
    warnings: list[str] = field(default_factory=list)

    def reject(self, line: int, reason: str) -> None:
        """Count a bad row, and keep it if it is among the first of the file."""
        self.bad_rows += 1
        self.first_bad_rows = sorted([*self.first_bad_rows, BadRow(line, reason)])[:BAD_ROWS_SHOWN]

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


@dataclass(frozen=True, kw_only=True)
class Roles:
    """The columns that aren't features, and the features whose numbers are codes, which keep their spelling."""

    label: str | None
    id: str | None = None
    event_time: str | None = None
    label_time: str | None = None
    ignored: frozenset[str] = frozenset()
    codes: frozenset[str] = frozenset()
    # Whether the labels keep their spelling too.
    has_classes: bool = True
    # The paths of values that an event holds beside its usual keys, for its prediction to copy.
    copied: tuple[str, ...] = ()

    @property
    def unread(self) -> frozenset[str]:
        return self.ignored.difference(self.copied)


@dataclass(frozen=True, slots=True, kw_only=True)
class Rows:
    """Consecutive rows of a file, by role. None is a missing value, or a role that no column has."""

    lines: Sequence[int]
    # Each encodes as a JSON object or array. None is a label record, which has no features.
    features: Sequence[Any]
    labels: Sequence[Any]
    ids: Sequence[Any] | None = None
    event_times: Sequence[Any] | None = None
    label_times: Sequence[Any] | None = None
    # Each encodes as a JSON object.
    copied: Sequence[Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Reader:
    """An opened file of one format. `EventFile` calls `read` once: it blocks on the file, and raises InputError."""

    format: str
    names: Sequence[str]
    read: Callable[[Roles], Iterator[Rows]]
    # The dotted paths of nested values, which options can name as they name a column.
    paths: Sequence[str] = ()
    # Columns that the file itself declares to be categories, and those of them that hold numeric codes.
    nominal: frozenset[str] = frozenset()
    coded: frozenset[str] = frozenset()
    # Whether there may be features besides `names`: nested ones, or those that first appear later.
    open_ended: bool = False
    # Set where the records are in the layout of the events topic, which fixes these roles.
    event_layout: bool = False
    has_label_records: bool = False
    # Set where the format states it, in place of the bytes read as the measure of progress.
    rows: int | None = None


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"it has {columns:,} columns, and the limit is {MAX_COLUMNS:,}")


def rows_from_columns(lines: Sequence[int], columns: Mapping[str, Sequence[Any]], roles: Roles) -> Rows:
    """Give each column its role. The rest are features."""
    taken = {roles.label, roles.id, roles.event_time, roles.label_time} | roles.ignored
    names = tuple(name for name in columns if name not in taken)
    copied = None
    if roles.copied:
        records = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        copied = _copied_from(records, roles)
    return Rows(
        lines=lines,
        copied=copied,
        features=list(map(_feature_maker(names), *(columns[name] for name in names))),
        labels=[None] * len(lines) if roles.label is None else columns[roles.label],
        ids=columns[roles.id] if roles.id else None,
        event_times=columns[roles.event_time] if roles.event_time else None,
        label_times=columns[roles.label_time] if roles.label_time else None,
    )


def rows_from_records(
    lines: Sequence[int], records: list[dict[str, Any]], roles: Roles, path_of: Callable[[str], str] = str
) -> Rows:
    """Take the value of each role out of the records, by its path as a worker would. The rest are features."""
    named = {"labels": roles.label, "ids": roles.id, "event_times": roles.event_time, "label_times": roles.label_time}
    paths = {role: path_of(name) for role, name in named.items() if name is not None}
    columns: dict[str, Any] = {"labels": [None] * len(lines)}
    columns |= {role: [finite_or_none(value_at(record, path)) for record in records] for role, path in paths.items()}
    columns["copied"] = _copied_from(records, roles) if roles.copied else None
    taken = [*paths.values(), *map(path_of, roles.ignored)]
    for record in records:
        remove(record, taken)
    return Rows(lines=lines, features=records, **columns)


def _copied_from(records: Iterable[dict[str, Any]], roles: Roles) -> list[dict[str, Any]]:
    return [{path: value_at(record, path) for path in roles.copied} for record in records]


@lru_cache(maxsize=4)
def _feature_maker(names: tuple[str, ...]) -> Callable[..., Any]:
    """Return what makes one row's features from its values. A Struct is built without a Python call."""
    fields = {f"field{index}": name for index, name in enumerate(names)}
    try:
        return msgspec.defstruct("Features", list(fields), rename=fields, gc=False)
    except ValueError:
        # A Struct can't have a name that JSON must escape.
        return lambda *values: dict(zip(names, values, strict=True))
