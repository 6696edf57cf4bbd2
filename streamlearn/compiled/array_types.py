"""Names for arrays by their element type."""

import numpy as np
from numpy.typing import NDArray

Singles = NDArray[np.float32]
Doubles = NDArray[np.float64]
Indices = NDArray[np.uint32]
Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]
