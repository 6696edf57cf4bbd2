"""Waiting events by the time that they have waited since, which a wrong clock makes another order than their arrival.

It is a binary heap of rows (time, position), whose row 0 holds its size. Removed events stay until they reach the top.
"""

import numpy as np

from streamlearn.compiled.array_types import Integers
from streamlearn.compiled.compiling import inlined

TIME, POSITION = range(2)
SIZE, TOP = (0, 0), 1


def heap_of(times_ms: Integers, positions: Integers) -> Integers:
    """The positions are in rising order."""
    order = times_ms.argsort(kind="stable")
    heap = np.empty((len(order) + 1, 2), np.int64)
    heap[SIZE], heap[TOP:, TIME], heap[TOP:, POSITION] = len(order), times_ms[order], positions[order]
    return heap


@inlined
def add(heap: Integers, time_ms: int, position: int) -> None:
    """There must be room."""
    heap[SIZE] += 1
    at = heap[SIZE]
    while at > TOP and (heap[at // 2, TIME], heap[at // 2, POSITION]) > (time_ms, position):
        heap[at, TIME], heap[at, POSITION] = heap[at // 2, TIME], heap[at // 2, POSITION]
        at //= 2
    heap[at, TIME], heap[at, POSITION] = time_ms, position


@inlined
def take_top(heap: Integers) -> int:
    """Remove the top, and return its position. Of equal times, the lower position comes first."""
    top, last, at = heap[TOP, POSITION], heap[SIZE], TOP
    heap[SIZE] -= 1
    while 2 * at < last:
        child = 2 * at + _precedes(heap, 2 * at + 1, 2 * at)
        if not _precedes(heap, child, last):
            break
        heap[at, TIME], heap[at, POSITION] = heap[child, TIME], heap[child, POSITION]
        at = child
    heap[at, TIME], heap[at, POSITION] = heap[last, TIME], heap[last, POSITION]
    return int(top)


@inlined
def _precedes(heap: Integers, one: int, other: int) -> bool:
    return bool((heap[one, TIME], heap[one, POSITION]) < (heap[other, TIME], heap[other, POSITION]))
