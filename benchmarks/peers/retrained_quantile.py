"""LightGBM's quantile objective with 100 trees, retrained on all labels so far whenever they have grown by 15%.

It reads a stream's arrays from the first path, and saves its quantile for each row from `first` on to the second.
"""

import sys

import lightgbm
import numpy as np

GROWTH, TREES = 1.15, 100


def main():
    stream = np.load(sys.argv[1])
    features, labels, known, start = stream["features"], stream["labels"], stream["known"], int(stream["first"])
    settings = {"objective": "quantile", "alpha": float(stream["level"]), "verbose": -1, "num_threads": 1}
    served = []
    while start < len(labels):
        count = known[start]
        stop = int(np.searchsorted(known, GROWTH * count))
        rows = lightgbm.Dataset(features[:count], labels[:count], categorical_feature=stream["categorical"].tolist())
        served.append(lightgbm.train(settings, rows, TREES).predict(features[start:stop]))
        start = stop
    np.save(sys.argv[2], np.concatenate(served))


if __name__ == "__main__":
    main()
