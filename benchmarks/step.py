"""The learners' step, without reading or writing records."""

import math
from functools import partial

import numpy as np

from benchmarks.measuring import in_turns, ratio, seconds_of, spreads
from benchmarks.scalar_baseline import scalar_dualsgd
from streamlearn import DualSGD
from streamlearn.estimators.sklearn import Classifier

# The paper's settings for cod-rna.
PAPER = {"gamma": 1.0, "lam": 3.36e-5, "budget": 100, "merge": 20, "frequencies": 200}
BATCH_ROWS = 2000


def noisy_curve(rows, features):
    """Points are as far apart at any number of features, so the kernel stays in use."""
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (rows, features))
    y = np.sign(np.sin(3 * x[:, 0]) + x[:, 1] + 0.3 * random.normal(size=rows))
    return x * math.sqrt(2 / features), y


def scalar_job(x, y):
    shape = PAPER["frequencies"], x.shape[1]
    omega = np.random.default_rng(0).normal(0, math.sqrt(2 * PAPER["gamma"]), shape)
    return partial(scalar_dualsgd, x, y, omega, PAPER["gamma"], PAPER["lam"], PAPER["budget"], PAPER["merge"])


def auto_job(x, y):
    """Rows go in batches, as in a busy worker."""
    classifier = Classifier()

    def job():
        for start in range(0, len(x), BATCH_ROWS):
            classifier.partial_fit(x[start : start + BATCH_ROWS], y[start : start + BATCH_ROWS], classes=[-1, 1])

    return job


def step(rows=100_000, rounds=7):
    """The time to score and learn a record, for DualSGD and `auto`, against DualSGD in plain scalar Numba.

    Both go through the library, so their times include its input checks, and `auto`'s its scaling.
    """
    figures = {}
    for features in (8, 22):
        x, y = noisy_curve(rows, features)
        dualsgd_job = partial(DualSGD("logistic", **PAPER).predict_then_learn, x, y)
        jobs = {"scalar": scalar_job(x, y), "dualsgd": dualsgd_job, "auto": auto_job(x, y)}
        runs = in_turns(lambda job: {"us": 1e6 * seconds_of(job) / rows}, jobs, rounds)
        figures[f"{features} features"] = spreads(runs) | {
            "scalar_over_dualsgd": ratio(runs, "us", "scalar", "dualsgd"),
            "auto_over_scalar": ratio(runs, "us", "auto", "scalar"),
        }
    return figures
