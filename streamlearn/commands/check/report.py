"""The lines that `check` prints, each as soon as it is known."""

from collections.abc import Iterator
from contextlib import contextmanager

from streamlearn.commands.output.plain_text import counted, show
from streamlearn.errors import BrokerError, StateError
from streamlearn.observe.logs import printable

_VERDICT_WIDTH = 6
_SUBJECT_WIDTH = 15


class CheckReport:
    def __init__(self) -> None:
        self.failures = 0
        self._warnings = 0

    def ok(self, subject: str, text: str) -> None:
        _line("ok", subject, text)

    def warn(self, subject: str, text: str) -> None:
        """The worker would run, though perhaps not as meant."""
        self._warnings += 1
        _line("warn", subject, text)

    def fail(self, subject: str, text: str) -> None:
        self.failures += 1
        _line("FAIL", subject, text)

    @contextmanager
    def checking(self, subject: str) -> Iterator[None]:
        """An error ends one subject's checks, and the others go on."""
        try:
            yield
        except (BrokerError, StateError) as error:
            self.fail(subject, str(error))

    def conclude(self) -> None:
        verdict = f"{counted(self.failures, 'problem')} to mend" if self.failures else "Ready for `streamlearn run`"
        show(f"\n{verdict}" + (f", with {counted(self._warnings, 'warning')}." if self._warnings else "."))


def _line(verdict: str, subject: str, text: str) -> None:
    indented = printable(text).replace("\n", "\n" + " " * (_VERDICT_WIDTH + _SUBJECT_WIDTH))
    show(f"{verdict:<{_VERDICT_WIDTH}}{subject:<{_SUBJECT_WIDTH}}{indented}")
