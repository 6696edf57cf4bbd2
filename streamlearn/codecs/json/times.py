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


def read_times_ms(values: Sequence[bytes | None], timestamps_ms: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each record's time, or its timestamp if it has none that can be read."""
    records: Sequence[Any] = values if all(values) else [value or b"" for value in values]
    data, count = b"\0".join([*records, b""]), len(records)
    ends = np.cumsum(np.fromiter(map(len, records), np.int64, count) + 1)
    numbers, spans = np.empty(count), np.zeros((count, 2), np.int64)
    find_times(text_of(data), ends, numbers, spans)
    is_usual = (numbers >= USUAL_MS[0]) & (numbers < USUAL_MS[1])
    times_ms = np.where(is_usual, numbers.round(), timestamps_ms).astype(np.int64)
    others = np.flatnonzero(~is_usual & (spans[:, 1] > 0))
    for row, (start, stop) in zip(others.tolist(), spans[others].tolist(), strict=True):
        with contextlib.suppress(Unusable, InputError):
            times_ms[row] = parse_time_ms(read_json(data[start:stop]))
    return times_ms
