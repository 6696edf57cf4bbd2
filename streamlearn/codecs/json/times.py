"""Only the times of JSON records in the default layout, which the merge needs before their turn has come."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn.codecs.json.reader import read_json
from streamlearn.codecs.json.scan_kernel import find_times
from streamlearn.codecs.json.text_kernel import text_of
from streamlearn.codecs.record import Unusable
from streamlearn.codecs.times import USUAL_MS, parse_time_ms
from streamlearn.errors import InputError


def read_times_ms(values: Sequence[Any], timestamps_ms: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each record's time, or its timestamp if it has none that can be read."""
    try:
        data, count = b"\0".join([*values, b""]), len(values)
    except TypeError:
        return read_times_ms([value or b"" for value in values], timestamps_ms)
    sizes = np.fromiter(map(len, values), np.int64, count)
    numbers, spans = np.empty(count), np.zeros((count, 2), np.int64)
    find_times(text_of(data), sizes, numbers, spans)
    is_usual = (numbers >= USUAL_MS[0]) & (numbers < USUAL_MS[1])
    if is_usual.all():
        return np.rint(numbers).astype(np.int64)
    times_ms = np.where(is_usual, np.rint(numbers), timestamps_ms).astype(np.int64)
    others = np.flatnonzero(~is_usual & (spans[:, 1] > 0))
    for row, (start, stop) in zip(others.tolist(), spans[others].tolist(), strict=True):
        with contextlib.suppress(Unusable, InputError):
            times_ms[row] = parse_time_ms(read_json(data[start:stop]))
    return times_ms
