"""Which support vectors leave in a merge: a bisection over vectorised counts, linear in the budget."""

import numpy as np
from numpy.typing import NDArray

from streamlearn.compiled.array_types import Doubles, Singles
from streamlearn.compiled.compiling import inlined
from streamlearn.compiled.vector import (
    LANES,
    count_bits,
    if_less,
    lanes_less,
    least,
    load,
    minimum,
    splat,
    widen,
)


@inlined
def choose_weakest(strength: Singles, born: Doubles, count: int, chosen: NDArray[np.int64]) -> None:
    """Write the `count` slots of least strength to `chosen`, in slot order. On a tie the oldest leaves.

    `strength` is finite and not negative in at least `count` slots, and infinite in the rest and in
    the padding. `born` holds whole numbers below 2**53 that differ among the finite slots.
    Elsewhere it may be NaN, which shortens the search.
    """
    low, high = _strength_bounds(strength, count)
    before = _birth_bound(strength, born, count, low, high) if low < high else 0.0
    found = 0
    for at in range(0, len(strength), LANES):
        lanes = _leaving(strength, born, at, low, high, before)
        while lanes and found < count:
            chosen[found] = at + count_bits((lanes & -lanes) - 1)
            found += 1
            lanes &= lanes - 1


@inlined
def _strength_bounds(strength: Singles, count: int) -> tuple[np.float32, np.float32]:
    """Those below the first bound leave. Those from it up to the second tie for the other places."""
    weakest, negated_strongest = splat(np.inf), splat(0.0)
    for at in range(0, len(strength), LANES):
        values = load(strength, at)
        weakest = minimum(values, weakest)
        negated_strongest = minimum(if_less(values, np.inf, -values, 0.0), negated_strongest)
    # Singles that aren't negative are ordered as their bits are, so this takes 31 rounds at most.
    low = int(np.float32(abs(least(weakest))).view(np.int32))
    high = int(np.float32(abs(least(negated_strongest))).view(np.int32)) + 1
    while high - low > 1:
        middle = (low + high) >> 1
        bound = np.int32(middle).view(np.float32)
        below = 0
        for at in range(0, len(strength), LANES):
            below += count_bits(lanes_less(load(strength, at), bound))
        low = middle if below <= count else low
        high = middle if below >= count else high
    return np.int32(low).view(np.float32), np.int32(high).view(np.float32)


@inlined
def _birth_bound(strength: Singles, born: Doubles, count: int, low: np.float32, high: np.float32) -> float:
    """The birth before which those that tie leave."""
    oldest = negated_newest = widen(splat(np.inf))
    for at in range(0, len(born), LANES):
        oldest = minimum(load(born, at), oldest)
        negated_newest = minimum(-load(born, at), negated_newest)
    early, late = int(least(oldest)), 1 - int(least(negated_newest))
    while late - early > 1:
        middle = (early + late) >> 1
        leaving = 0
        for at in range(0, len(strength), LANES):
            leaving += count_bits(_leaving(strength, born, at, low, high, float(middle)))
        early = middle if leaving <= count else early
        late = middle if leaving >= count else late
    return float(late)


@inlined
def _leaving(strength: Singles, born: Doubles, at: int, low: np.float32, high: np.float32, before: float) -> int:
    values = load(strength, at)
    lanes: int = lanes_less(values, low) | (lanes_less(values, high) & lanes_less(load(born, at), before))
    return lanes
