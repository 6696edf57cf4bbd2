"""Which column is the label, which the id, and which hold times."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from streamlearn.datafiles.rows import FileOptions, Reader, Roles
from streamlearn.errors import ConfigError, InputError, quoted

_NAMES_SHOWN = 12


def choose_roles(reader: Reader, options: FileOptions) -> Roles:
    """Raises InputError for a column that isn't there, and ConfigError for one with two roles."""

    def named(option: str, wanted: str | None) -> str | None:
        return None if wanted is None else find_column(reader, wanted, option)

    ignored = frozenset(find_column(reader, name, "--ignore") for name in options.ignore)
    label = named("--label", options.label)
    event_time = named("--event-time", options.event_time)
    label_time = named("--label-time", options.label_time)
    taken = [name for name in (label, event_time, label_time, *ignored) if name is not None]
    # The same time for an event and its label is a delay of zero.
    if label in taken[1:] or ignored & {event_time, label_time}:
        raise ConfigError("one column can't be both the label, a time or ignored")
    free = [name for name in reader.names if name not in taken]
    identifier = _match(free, "id")
    if reader.event_layout and event_time is None and "time" in free:
        event_time = "time"
    free = [name for name in free if name not in (identifier, event_time)]
    label = label or _match(free, "label") or (free.pop() if free and options.labelled else None)
    if label and not options.labelled:
        ignored, free, label = ignored | {label}, [name for name in free if name != label], None
    if (label is None and options.labelled) or not (set(free) - {label} or reader.event_layout):
        raise InputError(f"a feature and a label are needed, and its columns are {listed(reader.names)}")
    return Roles(label=label, id=identifier, event_time=event_time, label_time=label_time, ignored=ignored)


def categorical_columns(reader: Reader, options: FileOptions, roles: Roles) -> tuple[str, ...]:
    """Return the features that the options or the file itself declare to be categories."""
    asked = [
        (_match(reader.names, name) or name)
        if reader.open_ended and ("." in name or reader.event_layout)
        else find_column(reader, name, "--categorical")
        for name in options.categorical
    ]
    declared = [name for name in reader.names if name in reader.coded and name not in roles.ignored]
    return tuple(name for name in dict.fromkeys(asked + declared) if name != roles.label)


def layout_warnings(reader: Reader, roles: Roles) -> Iterator[str]:
    """Of events whose keys a worker wouldn't read as they seem to be meant."""
    if not reader.event_layout:
        return
    options = {"label": "--label", "time": "--event-time"}
    for key in reader.paths:
        if (own := key.casefold()) in ("id", *options) and key not in (roles.label, roles.event_time, *roles.ignored):
            advice = f" and {options[own]}" if own in options else ""
            yield (
                f"The key {quoted(key)} was ignored, as a worker ignores it, since it isn't spelled {quoted(own)}. "
                f"records.events.{own}{advice} can name it."
            )


def find_column(reader: Reader, wanted: str, option: str) -> str:
    """Return the column or nested value of this name, or else the column of this number from 1. Raises InputError."""
    names = reader.names
    if name := _match([*names, *reader.paths], wanted):
        return name
    if wanted.isdecimal() and len(wanted) < 10 and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    close = get_close_matches(wanted, [*names, *reader.paths], n=1)
    hint = f"Did you mean {quoted(close[0])}?" if close else f"Its columns are {listed(names)}."
    raise InputError(f"it has no column {quoted(wanted)} for {option}. {hint}")


def _match(names: Sequence[str], wanted: str) -> str | None:
    if wanted in names:
        return wanted
    return next((name for name in names if name.casefold() == wanted.strip().casefold()), None)


def listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(quoted(name) for name in names[:_NAMES_SHOWN]) + (f" and {more:,} more" * (more > 0))
