"""The checks that stand between callers and compiled code, which checks nothing."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamlearn.compiled.array_types import Doubles, Singles
from streamlearn.compiled.compiling import kernel
from streamlearn.config.settings import MAX_CLASSES, TaskName
from streamlearn.errors import InputError

MAX_FEATURES = 65_536
# Feature values are clipped here, so that no projection overflows float32 at any allowed setting.
MAX_MAGNITUDE = 1e25
_FEW_VALUES = 1024


def as_numbers(values: ArrayLike, name: str) -> NDArray[Any]:
    """Return an array of booleans, integers or floats. Raises InputError."""
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a dense array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def checked_rows(rows: ArrayLike, features: int) -> Singles:
    """Return finite rows as compiled code takes them. The caller's are never changed. Raises InputError."""
    given = as_numbers(rows, "the rows")
    if given.ndim != 2 or given.shape[1] != features:
        raise InputError(f"the rows must have shape (n, {features}), not {given.shape}")
    result = plain(given, np.float32)
    if not result.size or _is_within_limit(result.reshape(-1)):
        return result
    if not (finite := np.isfinite(given)).all():
        row, column = np.argwhere(~finite)[0]
        raise InputError(f"features must be finite, but row {row}, column {column} is {given[row, column]}")
    return result.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)


def checked_targets(targets: ArrayLike, rows: int, task: TaskName, outputs: int) -> Doubles:
    """Return one target a row, each NaN or right for the task. Raises InputError."""
    given = as_numbers(targets, "the targets")
    if given.shape != (rows,):
        raise InputError(f"the targets must have shape ({rows},), one for each row, not {given.shape}")
    result = plain(given, np.float64)
    if rows and (row := _first_wrong(result, task == "binary", outputs if task == "multiclass" else -1)) >= 0:
        wanted = {"binary": "-1 or +1", "multiclass": f"the index of one of the {outputs} classes"}.get(task, "finite")
        raise InputError(f"a {task} target must be {wanted}, but row {row} has {given[row]}")
    return result


def check_growth(task: TaskName, old: tuple[int, int], new: tuple[int, int]) -> None:
    """Raise InputError unless a learner may go from `old` to `new` counts of (features, outputs)."""
    limits = (MAX_FEATURES, MAX_CLASSES if task == "multiclass" else 1)
    for name, before, after, limit in zip(("features", "outputs"), old, new, limits, strict=True):
        if not before <= after <= limit:
            raise InputError(f"this {task} learner can have {before} to {limit} {name}, not {after}")


def room_for_row(starts: NDArray[np.int64]) -> int:
    """At least the length of the longest row, where row i is `starts[i]:starts[i + 1]`."""
    total = starts.item(-1) - starts.item(0)
    return total if total <= _FEW_VALUES else int((starts[1:] - starts[:-1]).max())


def plain(array: NDArray[Any], dtype: type[np.generic]) -> NDArray[Any]:
    """The array or a copy. Numba would compile everything again for one that is read-only, strided or unaligned."""
    if array.dtype == dtype and array.flags.carray:
        return array
    with np.errstate(over="ignore"):
        return np.array(array, dtype, order="C")


# For one row, each of NumPy's reductions would cost as much as a learner does.
@kernel
def _is_within_limit(values: Singles) -> bool:
    is_within = True
    for at in range(len(values)):
        is_within &= abs(values[at]) <= np.float32(MAX_MAGNITUDE)
    return is_within


@kernel
def _first_wrong(targets: Doubles, is_binary: bool, classes: int) -> int:
    """The first row whose target is neither NaN nor right, or -1. `classes` is -1 unless the task is multiclass."""
    for row in range(len(targets)):
        target = targets[row]
        is_class = 0 <= target < classes and target == np.floor(target)
        if target == target and not (
            abs(target) == 1 if is_binary else is_class if classes >= 0 else abs(target) < np.inf
        ):
            return row
    return -1
