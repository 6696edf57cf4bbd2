"""A column's first values, kept with their counts, and the medians of them that outvote an outlier."""

import math

from streamlearn.compiled.array_types import Doubles
from streamlearn.compiled.compiling import inlined


@inlined
def keep(values: Doubles, counts: Doubles, kept: int, value: float) -> int:
    """Count `value` among the sorted distinct values, and return how many there now are."""
    place = 0
    while place < kept and values[place] < value:
        place += 1
    if place < kept and values[place] == value:
        counts[place] += 1
        return kept
    for i in range(kept, place, -1):
        values[i], counts[i] = values[i - 1], counts[i - 1]
    values[place], counts[place] = value, 1
    return kept + 1


@inlined
def median_place(values: Doubles, counts: Doubles, kept: int, total: float) -> int:
    """The median's place. Of two middle values, the one nearer zero is the less likely to be an outlier."""
    place, below = 0, counts[0]
    while 2 * below < total and place + 1 < kept:
        place += 1
        below += counts[place]
    if 2 * below == total and place + 1 < kept and abs(values[place + 1]) < abs(values[place]):
        place += 1
    return place


@inlined
def median_distance(
    values: Doubles, counts: Doubles, kept: int, left: int, right: int, origin: float, total: float
) -> float:
    """The lower median of the distances from `origin` of the `total` values up to `left` and from `right`."""
    seen, distance = 0.0, 0.0
    while 2 * seen < total and (left >= 0 or right < kept):
        down = origin - values[left] if left >= 0 else math.inf
        up = values[right] - origin if right < kept else math.inf
        if right >= kept or (left >= 0 and down <= up):
            distance, seen, left = down, seen + counts[left], left - 1
        else:
            distance, seen, right = up, seen + counts[right], right + 1
    return distance


@inlined
def median_size(values: Doubles, counts: Doubles, kept: int) -> float:
    """The lower median of the magnitudes that aren't zero. There must be one."""
    others, right = 0.0, 0
    for i in range(kept):
        others += counts[i] * (values[i] != 0)
        right += values[i] <= 0
    left = right - 1 - (right > 0 and values[right - 1] == 0)
    return median_distance(values, counts, kept, left, right, 0.0, others)
