"""What a model needs from a learner."""

from typing import NamedTuple, Protocol

from streamlearn.compiled.array_types import Doubles, Singles
from streamlearn.stored import State


class Usage(NamedTuple):
    """Support vectors held, the most that fit, and the merges so far."""

    support: int
    budget: int
    merges: int


class Learner(Protocol):
    """An online learner. Its results are the same bit for bit however its rows are cut into calls.

    A learner starts with no features, and with one output, or none for multiclass.
    """

    @property
    def gives_probabilities(self) -> bool:
        """Whether scores are log-odds: the sigmoid of a binary score, the softmax of multiclass ones."""

    def grow(self, features: int, outputs: int) -> None:
        """Widen to these sizes. Every earlier row is taken to have held 0 in a new feature."""

    def run(self, rows: Singles, targets: Doubles) -> Doubles:
        """Score each row and then learn it, in order. Returns scores of shape (rows, outputs).

        A target is -1 or +1, a class's index, or a real value. NaN means that the row is only
        scored, which changes nothing. Raises InputError for wrong shapes and non-finite rows.
        """

    def usage(self) -> Usage: ...

    def to_state(self) -> State: ...
