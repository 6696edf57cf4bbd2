"""The DualSGD step against the scalar yardstick, and how its cost grows with each size.

    python benchmarks/step.py [--rows N] [--rounds N] [--growth]

The step is timed through `DualSGD.predict_then_learn`, input checks included. To see an AVX-512 machine's
AVX2 code, set NUMBA_CPU_NAME=haswell and NUMBA_CPU_FEATURES=+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt.
"""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scalar_baseline import scalar_dualsgd

from streamlearn import DualSGD
from streamlearn.learners.paper.learner import standard_normals

PAPER = {"gamma": 1.0, "lam": 3.36e-5, "budget": 100, "merge": 20, "frequencies": 200}
GROWTH = {
    "features": (8, 22, 100, 300, 1000),
    "classes": (2, 10, 30, 100),
    "budget": (100, 300, 1000, 10_000),
    "frequencies": (200, 1000, 4000, 16_000),
}


def stream(rows: int, features: int, classes: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """A noisy curved concept. Points are as far apart at any number of features, so the kernel stays in use."""
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (rows, features))
    value = np.sin(3 * x[:, 0]) + x[:, 1] + 0.3 * random.normal(size=rows)
    y = np.floor(value.argsort().argsort() * classes / rows) if classes else np.sign(value)
    return x * math.sqrt(2 / features), y


def best_times_s(jobs: list[Callable[[], Any]], rounds: int) -> list[float]:
    """Each job's least time over interleaved rounds, after one round that compiles and warms."""
    times = np.empty((rounds + 1, len(jobs)))
    for turn, job in np.ndindex(times.shape):
        start = time.perf_counter()
        jobs[job]()
        times[turn, job] = time.perf_counter() - start
    return times[1:].min(axis=0).tolist()


def compare(rows: int, rounds: int) -> None:
    print("| Features | Scalar, µs | DualSGD, µs | Ratio | Mistakes, scalar | Mistakes, DualSGD |")
    print("|---|---|---|---|---|---|")
    for features in (8, 22):
        x, y = stream(rows, features)
        draws = [standard_normals(0, feature, PAPER["frequencies"]) for feature in range(features)]
        omega = math.sqrt(2 * PAPER["gamma"]) * np.column_stack(draws)
        scalar = partial(scalar_dualsgd, x, y, omega, PAPER["gamma"], PAPER["lam"], PAPER["budget"], PAPER["merge"])
        step = partial(DualSGD("logistic", **PAPER).predict_then_learn, x, y)
        # With the same frequencies, close mistake rates show that the two do the same work.
        mistakes = " | ".join(f"{np.mean(job() * y <= 0):.2%}" for job in (scalar, step))
        slow_us, fast_us = (1e6 * seconds / rows for seconds in best_times_s([scalar, step], rounds))
        print(f"| {features} | {slow_us:.2f} | {fast_us:.3f} | {slow_us / fast_us:.1f}× | {mistakes} |")


def multiply_adds(features: int, budget: int, frequencies: int, classes: int | None) -> int:
    """A step's work: projecting and distances, about 12 for each polynomial, and scoring and merging by class."""
    return (features + 12) * (frequencies + budget) + (classes or 1) * (budget + 4 * frequencies)


def growth(rows: int, rounds: int) -> None:
    print("| Size | Value | µs a record | Time ÷ work, against the size's first row |")
    print("|---|---|---|---|")
    for name, values in GROWTH.items():
        jobs, counts, works = [], [], []
        for value in values:
            sizes = {"features": 8, "budget": 100, "frequencies": 200, "classes": None, name: value}
            works.append(multiply_adds(**sizes))
            # Each round fills the budget and merges, and the large sizes take no longer than they must.
            counts.append(max(rows * works[0] // works[-1], 2 * sizes["budget"], 1000))
            data = stream(counts[-1], sizes.pop("features"), sizes["classes"])
            jobs.append(partial(DualSGD(**sizes).predict_then_learn, *data))
        times_us = 1e6 * np.array(best_times_s(jobs, rounds)) / counts
        for value, time_us, work in zip(values, times_us, works, strict=True):
            print(f"| {name} | {value:,} | {time_us:.2f} | {time_us / work / (times_us[0] / works[0]):.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--growth", action="store_true", help="vary features, classes, budget and frequencies")
    options = parser.parse_args()
    (growth if options.growth else compare)(options.rows, options.rounds)


if __name__ == "__main__":
    main()
