"""What partitions cost in accuracy: each file's error when its rows are shared among so many models.

    python benchmarks/partitions.py FILE... [--partitions 1 2 4 8 16]

Files are read as `streamlearn evaluate` reads them, with default settings. Rows go to partitions at
random, as hashed ids do, and each partition runs the worker's own pipeline.
"""

import argparse
import math
from pathlib import Path

import numpy as np

from streamlearn.codecs.messages import Messages
from streamlearn.config.load import load_shard_settings
from streamlearn.datafiles import FileOptions, open_events
from streamlearn.shard.shard import Shard
from streamlearn.worker.pipeline import Pipeline

BATCH_ROWS = 5000


def error_over(partitions, settings, events):
    """The mistake rate, or the RMSE, of all partitions' predictions together."""
    places = np.random.default_rng(0).integers(partitions, size=len(events))
    totals = []
    for partition in range(partitions):
        pipeline = Pipeline(Shard(settings))
        own = [events[row] for row in np.flatnonzero(places == partition)]
        for start in range(0, len(own), BATCH_ROWS):
            values = own[start : start + BATCH_ROWS]
            pipeline.process(Messages.of_events([None] * len(values), values))
        totals.append(pipeline.shard.report().totals)
    labels = sum(total.labels for total in totals)
    if settings.model.task == "regression":
        return f"{math.sqrt(sum(total.squared_error for total in totals) / labels):.4g}"
    return f"{sum(total.mistakes for total in totals) / labels:.2%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--partitions", nargs="+", type=int, default=[1, 2, 4, 8, 16])
    arguments = parser.parse_args()
    print("| Stream | Rows |", " | ".join(map(str, arguments.partitions)), "|")
    print("|---" * (2 + len(arguments.partitions)) + "|")
    for path in arguments.files:
        with open_events(path, FileOptions()) as file:
            settings = load_shard_settings(None, file.infer_task(), file.categorical)
            events = [value for chunk in file for value in chunk.values]
        errors = [error_over(partitions, settings, events) for partitions in arguments.partitions]
        print(f"| {Path(path).name.partition('.')[0]} | {len(events):,} |", " | ".join(errors), "|", flush=True)


if __name__ == "__main__":
    main()
