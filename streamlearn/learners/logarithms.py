"""A regression target's logarithm, in which the causes of a price or a duration add up and no longer multiply.

Targets come centred, so the logarithm is of their height above a floor. Where they are not skewed that floor lies
deep, and the logarithm is nearly a line.
"""

import math

from streamlearn.compiled.array_types import Doubles, Singles
from streamlearn.compiled.compiling import kernel

# The floor is this far below the lowest target, or else at -1.
MARGIN = 0.3
# It rises by this share of its depth with each label, so that an outlier is forgotten.
RISE = 1e-4
LARGEST_SCORE = 16.0


@kernel
def take_logarithms(depth: Doubles, targets: Doubles, depths: Doubles, logarithms: Doubles) -> None:
    """Fill in each row's depth of the floor, by the targets before it, and its logarithm. `depth` is the state."""
    for row in range(len(targets)):
        depths[row], logarithms[row] = max(depth[0], 1.0), math.nan
        if not math.isnan(targets[row]):
            logarithms[row] = depths[row] * math.log(max(targets[row] + depths[row], MARGIN / 2) / depths[row])
            depth[0] = max(depths[row] * (1 - RISE), MARGIN - targets[row])


@kernel
def undo_logarithms(scores: Singles, depths: Doubles) -> None:
    for row in range(len(depths)):
        scores[row] = min(depths[row] * math.expm1(scores[row] / depths[row]), LARGEST_SCORE)
