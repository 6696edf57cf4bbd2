"""Reports as aligned plain text, which reads the same on a terminal, in a pipe and in a ticket."""

import sys
from collections.abc import Sequence

from rich.cells import cell_len

from streamlearn.observe.logs import printable

_MAX_NAME_CHARACTERS = 40


def show(text: str) -> None:
    """Print a result, also where the locale can't spell a user's words."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def name_of(value: object) -> str:
    """Return a user's label or field name, short and safe to print."""
    text = str(value).lower() if isinstance(value, bool) else printable(str(value)).replace("\n", "\\n")
    return text if len(text) <= _MAX_NAME_CHARACTERS else text[: _MAX_NAME_CHARACTERS - 3] + "..."


def facts(rows: Sequence[tuple[str, str]]) -> str:
    """Return a line for each topic and what is said of it."""
    width = max(len(topic) for topic, _ in rows)
    return "\n".join(f"{topic:<{width}}  {fact}" for topic, fact in rows)


def table(rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """Return rows with the first columns aligned left and the rest right."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, column: int) -> str:
        padding = " " * (widths[column] - cell_len(cell))
        return cell + padding if column < text_columns else padding + cell

    return "\n".join("   ".join(map(padded, row, range(len(row)))).rstrip() for row in rows)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.2%}"


def figure(value: float | None) -> str:
    """Return a number with four significant digits, or all of those before the point."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:#.4g}"
