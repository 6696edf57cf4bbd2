"""What a command that reads a data file shows on standard error."""

import sys

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from streamlearn.commands.output.plain_text import counted
from streamlearn.datafiles import Findings


class FileProgress(Progress):
    """A bar that is there while its `with` block runs, and only on a terminal."""

    def __init__(self, activity: str) -> None:
        console = Console(stderr=True)
        super().__init__(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            TaskProgressColumn(),
            TimeRemainingColumn(compact=True),
            TextColumn("{task.fields[detail]}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=5,
            redirect_stdout=False,
            disable=not console.is_terminal,
        )
        self._bar = self.add_task(activity, total=None, detail="")

    def show(self, activity: str, fraction: float | None = None, detail: str = "") -> None:
        """Without a fraction, the bar only shows that work is going on."""
        total = None if fraction is None else 1.0
        self.update(self._bar, description=activity, total=total, completed=fraction, detail=detail)


def print_findings(findings: Findings) -> None:
    """Print the notes, the bad rows and the warnings to standard error."""
    lines = [f"note: {note}" for note in findings.notes]
    if findings.bad_rows:
        lines.append(f"warning: {counted(findings.bad_rows, 'row')} couldn't be used:")
        lines += [f"  {row}" for row in findings.first_bad_rows]
    if more := findings.bad_rows - len(findings.first_bad_rows):
        lines.append(f"  and {more:,} more")
    lines += [f"warning: {warning}" for warning in findings.warnings]
    for line in lines:
        print(line, file=sys.stderr)
