"""One `auto` step, scaling and blend included, against the scalar yardstick, and how its cost grows.

python benchmarks/auto_step.py [--rows N] [--rounds N] [--growth]

The labels are noisy, so few records are skipped as already well known, and rows go in batches as in a busy worker.
"""

import argparse
import math
from functools import partial

import numpy as np
from scalar_baseline import scalar_dualsgd
from step import PAPER, best_times_s, stream

from streamlearn.features.scaling import Scaler
from streamlearn.learners.ensemble import Auto

BATCH_ROWS = 2000
GROWTH = {"features": (8, 22, 100, 300, 1000), "classes": (3, 10, 30, 100), "categories": (10, 100, 1000)}


def auto_job(x, y, classes=None, categories=0):
    """A function that runs the rows through one scaler and learner. The last `categories` columns are one-hot."""
    scaler, learner = Scaler(), Auto("multiclass" if classes else "binary", seed=0)
    scaler.grow(np.arange(x.shape[1]) >= x.shape[1] - categories)
    learner.grow(x.shape[1], classes or 1)

    def job():
        for start in range(0, len(x), BATCH_ROWS):
            targets = y[start : start + BATCH_ROWS]
            learner.run(scaler.transform(x[start : start + BATCH_ROWS], targets == targets)[0], targets)

    return job


def compare(rows, rounds):
    print("| Features | Scalar DualSGD, µs | `auto`, µs | Ratio |")
    print("|---|---|---|---|")
    for features in (8, 22):
        x, y = stream(rows, features)
        omega = np.random.default_rng(0).normal(0, math.sqrt(2 * PAPER["gamma"]), (PAPER["frequencies"], features))
        scalar = partial(scalar_dualsgd, x, y, omega, PAPER["gamma"], PAPER["lam"], PAPER["budget"], PAPER["merge"])
        scalar_us, auto_us = (1e6 * seconds / rows for seconds in best_times_s([scalar, auto_job(x, y)], rounds))
        print(f"| {features} | {scalar_us:.2f} | {auto_us:.2f} | {auto_us / scalar_us:.2f}× |")


def sized_job(rows, features=8, classes=None, categories=0):
    x, y = stream(rows, features, classes)
    if categories:
        x = np.hstack([x, np.eye(categories)[np.random.default_rng(1).integers(categories, size=rows)]])
    return auto_job(x, y, classes, categories)


def growth(rows, rounds):
    print("| Size | Value | µs a record | Time ÷ value, against the size's first row |")
    print("|---|---|---|---|")
    for name, values in GROWTH.items():
        jobs = [sized_job(rows, **{name: value}) for value in values]
        times_us = 1e6 * np.array(best_times_s(jobs, rounds)) / rows
        for value, time_us in zip(values, times_us, strict=True):
            print(f"| {name} | {value:,} | {time_us:.2f} | {time_us / value / (times_us[0] / values[0]):.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, help="100,000, or 10,000 with --growth")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--growth", action="store_true", help="vary features, classes and one field's categories")
    options = parser.parse_args()
    if options.growth:
        growth(options.rows or 10_000, options.rounds)
    else:
        compare(options.rows or 100_000, options.rounds)


if __name__ == "__main__":
    main()
