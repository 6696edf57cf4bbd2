"""Online scaling of features and regression targets.

A row is scaled by the rows before it, and only rows that learn change the scaling, so results don't
depend on where batches are cut.
"""

from typing import Self

import numpy as np

from streamlearn.compiled.array_types import Doubles, Flags, Singles
from streamlearn.errors import InputError
from streamlearn.features import scaling_kernel as kernel
from streamlearn.learners.inputs import plain
from streamlearn.stored import State, array_of, require


class Scaler:
    """Brings each numeric column to about zero mean and unit spread, within ±6. Missing becomes 0.

    It owns each column's running moments. An `Encoder` calls `grow`, and then `transform`, which raises InputError for
    rows of another width.
    """

    def __init__(self) -> None:
        self._indicators = np.zeros(0, np.bool_)
        self._moments, self._start = _blank(0)

    @property
    def centres(self) -> Doubles:
        return self._moments[:, kernel.CENTRE]

    def grow(self, indicators: Flags) -> None:
        """Widen to one column per flag. A flagged column holds 0 or 1, and is left as it is."""
        added = len(indicators) - len(self._indicators)
        if added > 0:
            moments, start = _blank(added)
            self._moments = np.concatenate([self._moments, moments])
            self._start = np.concatenate([self._start, start])
            self._indicators = np.array(indicators, np.bool_)

    def transform(self, raw: Doubles, learns: Flags) -> tuple[Singles, int]:
        """Return the scaled rows, and how many values were outliers. NaN and infinities are missing."""
        if raw.shape != (len(learns), len(self._indicators)):
            raise InputError(f"rows have shape {raw.shape}, not {(len(learns), len(self._indicators))}")
        scaled = np.empty(raw.shape, np.float32)
        raw, learns = plain(raw, np.float64), plain(learns, np.bool_)
        return scaled, kernel.scale_columns(self._moments, self._start, self._indicators, raw, learns, scaled)

    def to_state(self) -> State:
        return {"indicators": self._indicators, "moments": self._moments, "start": self._start}

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Raises StateError."""
        scaler = cls()
        scaler._indicators = array_of(state, "indicators", np.bool_, (None,))
        scaler._moments, scaler._start = _restored(state, len(scaler._indicators))
        return scaler


class TargetScaler:
    """Brings a `Model`'s regression targets to about zero mean and unit spread, within ±12, by running moments."""

    def __init__(self) -> None:
        self._moments, self._start = _blank(1)

    def transform(self, targets: Doubles) -> tuple[Doubles, Doubles, Doubles]:
        """Return scaled targets, centres and spreads. NaN marks a row that doesn't learn, in and out.

        A row's prediction is centre + spread * score, and neither depends on its own target. The spread
        is 0 until two targets have differed.
        """
        result = np.empty((3, len(targets)))
        kernel.scale_targets(self._moments, self._start, plain(targets, np.float64), result)
        return result[0], result[1], result[2]

    def to_state(self) -> State:
        return {"moments": self._moments, "start": self._start}

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Raises StateError."""
        scaler = cls()
        scaler._moments, scaler._start = _restored(state, 1)
        return scaler


def _blank(columns: int) -> tuple[Doubles, Doubles]:
    return np.zeros((columns, kernel.MOMENTS)), np.zeros((columns, 2, kernel.START_VALUES))


def _restored(state: State, columns: int) -> tuple[Doubles, Doubles]:
    moments = array_of(state, "moments", np.float64, (columns, kernel.MOMENTS))
    start = array_of(state, "start", np.float64, (columns, 2, kernel.START_VALUES))
    kept = moments[:, kernel.KEPT]
    require(np.isin(kept, np.arange(kernel.SETTLED, kernel.START_VALUES)).all(), "a scaler's count of values")
    sizes = moments[:, [kernel.COUNT, kernel.VARIANCE, kernel.SPREAD]]
    require((sizes >= 0).all() and (start[:, 1] >= 0).all(), "a scaler's count or spread is negative")
    return moments, start
