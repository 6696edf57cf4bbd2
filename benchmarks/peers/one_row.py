"""LightGBM with 100 trees, asked for one prepared row at a time. It runs in the peers' environment.

It trains on the arrays at its one argument. For each line of input it then goes through the held-out rows, and prints
the seconds that this took.
"""

import sys
import time

import lightgbm
import numpy as np

TREES = 100


def main():
    stream = np.load(sys.argv[1])
    features, labels = stream["features"], stream["labels"]
    learned = lightgbm.Dataset(features[: len(labels)], labels, categorical_feature=stream["categorical"].tolist())
    booster = lightgbm.train({"objective": "binary", "verbose": -1, "num_threads": 1}, learned, TREES)
    rows = [row[np.newaxis].copy() for row in features[len(labels) :]]
    for _ in sys.stdin:
        started_s = time.perf_counter()
        for row in rows:
            booster.predict(row, num_threads=1)
        print(time.perf_counter() - started_s, flush=True)


if __name__ == "__main__":
    main()
