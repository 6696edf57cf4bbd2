"""The random frequencies, which are drawn again on loading instead of being stored."""

import numpy as np
from numpy.typing import NDArray


def standard_normals(seed: int, feature: int, count: int) -> NDArray[np.float64]:
    """One feature's draws from N(0, 1). They depend on nothing but the seed and the feature's index.

    NumPy freezes RandomState's streams for good, which it doesn't promise of Generator's.
    """
    return np.random.RandomState([seed & 0xFFFF_FFFF, seed >> 32, feature]).standard_normal(count)
