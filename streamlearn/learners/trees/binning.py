"""Where a tree may split each feature: at quantiles of its raw values, so that no unit, offset or tail matters."""

import numpy as np
from numpy.typing import NDArray

from streamlearn.compiled.array_types import Singles
from streamlearn.compiled.compiling import kernel

BINS = 256
# No value is above this, which stands after a feature's last edge.
NO_EDGE = np.finfo(np.float32).max
# Edges are found among about so many rows at most.
_ROWS = 16_384
# So many equal values count as much as any more do.
_COMMON = 64


def edges_of(columns: Singles) -> Singles:
    """For each feature, the rising values at which its bins end. Bin 0 has the missing values alone."""
    edges = np.empty((len(columns), BINS), np.float32)
    _find_edges(np.ascontiguousarray(np.sort(columns[:, :: 1 + columns.shape[1] // _ROWS])), edges)
    return edges


def fills_of(columns: Singles) -> Singles:
    """What stands for each feature's missing value: its median, unless trees have learned from missing ones."""
    ordered = np.sort(columns)
    return np.where(np.isnan(ordered[:, -1]), -NO_EDGE, ordered[:, ordered.shape[1] // 2])


@kernel
def _find_edges(ordered: Singles, edges: Singles) -> None:
    """An edge lies midway between two values. A repeated value counts by the root of its count, which spares bins."""
    edges.fill(NO_EDGE)
    for feature in range(len(ordered)):
        values, edges[feature, 0], whole = ordered[feature], -NO_EDGE, 0.0
        for writes in (False, True):
            seen, run, found = 0.0, 0, 1
            for at in range(len(values) - 1):
                run += 1
                if values[at] < values[at + 1]:
                    seen, run = seen + np.sqrt(min(run, _COMMON)), 0
                    if writes and found < BINS - 1 and seen >= whole * found / (BINS - 2):
                        middle = values[at] / np.float32(2) + values[at + 1] / np.float32(2)
                        edges[feature, found] = middle if middle < values[at + 1] else values[at]
                        found += 1
            whole = seen


@kernel
def fill_bins(edges: Singles, columns: Singles, start: int, stop: int, bins: NDArray[np.uint8]) -> None:
    """A value's bin is the count of edges below it. `bins` has a row for each of the sample's."""
    for feature in range(len(edges)):
        for row in range(np.uint64(start), np.uint64(stop)):
            value, below = columns[feature, row], np.uint64(0)
            for step in (128, 64, 32, 16, 8, 4, 2, 1):
                below += np.uint64(step) * np.uint64(edges[feature, below + np.uint64(step - 1)] < value)
            bins[row, feature] = below
