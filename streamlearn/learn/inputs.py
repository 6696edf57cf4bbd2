"""The checks that stand between callers and compiled code, which checks nothing."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamlearn.config.settings import MAX_CLASSES, TaskName
from streamlearn.errors import InputError
from streamlearn.learn.array_types import Doubles, Singles

MAX_FEATURES = 65_536
# Feature values are clipped here, so that no projection overflows float32 at any allowed setting.
MAX_MAGNITUDE = 1e25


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
    with np.errstate(over="ignore"):
        result = _plain(given, np.float32)
    if result.size == 0 or (result.min() >= -MAX_MAGNITUDE and result.max() <= MAX_MAGNITUDE):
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
    result = _plain(given, np.float64)
    if task == "binary":
        right, wanted = np.abs(result) == 1, "-1 or +1"
    elif task == "multiclass":
        right = (result >= 0) & (result < outputs) & (result == np.floor(result))
        wanted = f"the index of one of the {outputs} classes"
    else:
        right, wanted = np.isfinite(result), "finite"
    right |= np.isnan(result)
    if not right.all():
        row = right.argmin()
        raise InputError(f"a {task} target must be {wanted}, but row {row} has {given[row]}")
    return result


def check_growth(task: TaskName, old: tuple[int, int], new: tuple[int, int]) -> None:
    """Raise InputError unless a learner may go from `old` to `new` counts of (features, outputs)."""
    limits = (MAX_FEATURES, MAX_CLASSES if task == "multiclass" else 1)
    for name, before, after, limit in zip(("features", "outputs"), old, new, limits, strict=True):
        if not before <= after <= limit:
            raise InputError(f"this {task} learner can have {before} to {limit} {name}, not {after}")


def _plain(array: NDArray[Any], dtype: type[np.generic]) -> NDArray[Any]:
    # Numba would compile everything again for a read-only, strided or unaligned array.
    return array if array.dtype == dtype and array.flags.carray else np.array(array, dtype, order="C")
