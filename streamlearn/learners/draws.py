"""Random numbers as a function of their place, so that there is no generator to store."""

import math

import numpy as np

from streamlearn.compiled.array_types import Singles
from streamlearn.compiled.compiling import inlined


@inlined
def uniform(seed: int, first: int, second: int, third: int) -> float:
    """A draw from (0, 1), by SplitMix64's mixing function."""
    bits = np.uint64(seed)
    for part in (np.uint64(first), np.uint64(second), np.uint64(third)):
        bits += np.uint64(0x9E3779B97F4A7C15) * (part + np.uint64(1))
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
    return (float(bits >> np.uint64(12)) + 0.5) / 2.0**52


@inlined
def draw_frequencies(seed: int, feature: int, turns: Singles) -> None:
    """One feature's random frequencies for the kernel (1 + d²/4)⁻², in turns.

    That kernel is a mixture of Gaussian ones whose precision is Gamma(2, rate 2), so each frequency
    draws one precision for all its features.
    """
    for at in range(len(turns)):
        precision = -0.5 * math.log(uniform(seed, 0, at, 0) * uniform(seed, 0, at, 1))
        radius = math.sqrt(-2 * precision * math.log(uniform(seed, feature, at, 2)))
        turns[at] = radius * math.cos(math.tau * uniform(seed, feature, at, 3)) / math.tau
