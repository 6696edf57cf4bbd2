"""`streamlearn`, with PyArrow's JSON reader in place of the scanner, for `layouts.py`.

Each choice favours PyArrow: it takes the default layout alone, with numbers for features, and no bad record.
"""

import numpy as np
import pyarrow
from pyarrow import json

from streamlearn.cli import main
from streamlearn.codecs.json.scan import Scanned, Scanner
from streamlearn.codecs.raw_batch import RawBatch
from streamlearn.records import Table

# Its threads would take the broker's core.
OPTIONS = json.ReadOptions(use_threads=False, block_size=2**24)
own_scan = Scanner.scan


def scan(scanner, texts, sources):
    # The few records that a worker warms up on have strings.
    if len(texts) < 16:
        return own_scan(scanner, texts, sources)
    table = json.read_json(pyarrow.BufferReader(b"\n".join(texts)), OPTIONS)
    features, count = table["features"].combine_chunks(), len(texts)
    numbers = np.column_stack([column.to_numpy() for column in features.flatten()])
    times = np.zeros(count, np.int64), np.zeros(count, np.bool_)
    rows = np.ones(count, np.bool_), Table(tuple(field.name for field in features.type), numbers)
    return Scanned(RawBatch(table["id"].to_pylist(), table["label"].to_pylist(), *times, *rows, []), set())


if __name__ == "__main__":
    Scanner.scan = scan
    main()
