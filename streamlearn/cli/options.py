"""The arguments and options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from streamlearn.config.settings import MAX_DURATION_S, TaskName, parse_duration_s
from streamlearn.errors import ConfigError

if TYPE_CHECKING:
    from streamlearn.datafiles import FileOptions

ConfigFile = Annotated[Path, typer.Option("--config", "-c", metavar="FILE", help="The YAML configuration.")]
DataFiles = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE...",
        help="CSV, TSV, JSON Lines, LIBSVM, ARFF, Parquet or Avro, compressed or not. Several files, or a folder of "
        "them, are one table. Use - for standard input.",
    ),
]
Task = Annotated[TaskName | None, typer.Option(help="What to learn. Default: inferred from the labels.")]
Label = Annotated[
    str | None,
    typer.Option(
        metavar="COL", help="The label column's name, dotted path or number. Default: `label`, else the last."
    ),
]
Categorical = Annotated[
    list[str] | None, typer.Option(metavar="A,B", help="Columns whose numbers are codes of categories.")
]
Ignore = Annotated[list[str] | None, typer.Option(metavar="A,B", help="Columns to leave out.")]
Header = Annotated[
    bool | None,
    typer.Option("--header/--no-header", help="Whether a CSV file names its columns. Default: detected."),
]
Decimal = Annotated[Literal["point", "comma"] | None, typer.Option(help="The decimal mark. Default: detected.")]
Shuffle = Annotated[bool, typer.Option("--shuffle", help="Take the rows in a random order, always the same.")]
EventTime = Annotated[
    str | None, typer.Option(metavar="COL", help="The column of each event's time, as a date or an epoch time.")
]
LabelTime = Annotated[
    str | None, typer.Option(metavar="COL", help="The column of the time at which each label became known.")
]
LabelTopic = Annotated[
    str | None,
    typer.Option(metavar="COL", help="The column that names each label's topic, of those in topics.labels."),
]
Weight = Annotated[str | None, typer.Option(metavar="COL", help="The column of how many events each row stands for.")]
Value = Annotated[str | None, typer.Option(metavar="COL", help="The column of what is at stake, such as an amount.")]
Compare = Annotated[
    str | None, typer.Option(metavar="COL", help="The column of your present model's score or prediction.")
]
DateOrder = Annotated[
    Literal["day-first", "month-first"] | None,
    typer.Option(help="How to read an event or label time such as 01/02/2024. Default: detected."),
]
LabelDelay = Annotated[
    str | None,
    typer.Option(
        metavar="DURATION",
        help="Hold each label back this long, such as 90s or 2h. Without --event-time, a row is a second.",
    ),
]


def file_options(context: typer.Context) -> "FileOptions":
    """Gather those of a command's options that say how to read its file. Raises ConfigError."""
    from streamlearn.datafiles import FileOptions

    given = context.params
    as_given: tuple[str, ...] = ("label", "header", "decimal", "shuffle", "event_time", "label_time", "date_order")
    as_given += ("label_topic", "weight", "value", "compare")
    return FileOptions(
        **{name: given[name] for name in as_given if name in given},
        labelled=not given.get("no_label"),
        categorical=_names_in(given.get("categorical")),
        segments=_names_in(given.get("segments")),
        ignore=_names_in(given["ignore"]),
        label_delay_s=_delay_s_of(given.get("label_delay")),
    )


def _names_in(options: list[str] | None) -> tuple[str, ...]:
    """Return the names in an option that may be repeated, and may list several with commas."""
    return tuple(name.strip() for option in options or () for name in option.split(",") if name.strip())


def _delay_s_of(option: str | None) -> float | None:
    """Raises ConfigError."""
    if option is None:
        return None
    try:
        delay_s = parse_duration_s(option)
    except ConfigError as error:
        raise ConfigError(f"--label-delay: {error}") from None
    if delay_s > MAX_DURATION_S:
        raise ConfigError("--label-delay is at most 3650d")
    return delay_s
