"""How good a regression's quantiles and intervals are."""

import subprocess
import tempfile
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks.contenders import PEERS, peers_python
from benchmarks.measuring import note
from benchmarks.offline import after_first_fifth, column, evaluate
from benchmarks.streams import public_streams, read_rows

COVERAGE = 0.9
HOUR_S, DAY_S = 3600, 86_400


def pinball_loss(level, labels, served):
    return np.maximum(level * (labels - served), (level - 1) * (labels - served)).mean()


def lightgbm_quantiles(stream, rows, level):
    """For the last four fifths. It is told the categorical columns, and gets a time as its hour and weekday."""
    numeric = [name for name in rows[0] if name not in (*stream["categorical"], "time", "label")]
    columns = [np.unique(column(rows, name, str), return_inverse=True)[1] for name in stream["categorical"]]
    columns += [np.array([row[name] or np.nan for row in rows], float) for name in numeric]
    known = np.arange(len(rows))
    if "time" in rows[0]:
        times = column(rows, "time")
        columns += [times // HOUR_S % 24, times // DAY_S % 7]
        known = np.searchsorted(times + stream["label_delay"], times)
    arrays = {"features": np.column_stack(columns), "categorical": np.arange(len(stream["categorical"]))}
    with tempfile.TemporaryDirectory() as folder:
        given, served = Path(folder, "stream.npz"), Path(folder, "served.npy")
        np.savez(given, **arrays, labels=column(rows, "label"), known=known, first=len(rows) // 5, level=level)
        subprocess.run([peers_python(), PEERS / "retrained_quantile.py", given, served], check=True)
        return np.load(served)


def quantiles(only=(), level=0.9, seed=0):
    """A quantile's coverage, and its pinball loss against a retrained LightGBM's, after a stream's first fifth."""
    figures = {}
    for name, stream in public_streams("streams", "company", only=only, task="regression").items():
        note(name)
        rows = read_rows(stream["path"])
        _, served = evaluate(stream, rows, {"seed": seed}, records={"predictions": {"quantiles": [level]}})
        labels = column(after_first_fifth(rows), "label")
        ours = np.array([prediction["quantiles"][str(level)] for prediction in after_first_fifth(served)])
        theirs = lightgbm_quantiles(stream, rows, level)
        figures[name] = {
            "coverage": np.mean(labels <= ours),
            "lightgbm_coverage": np.mean(labels <= theirs),
            "loss_ratio": pinball_loss(level, labels, ours) / pinball_loss(level, labels, theirs),
        }
    return {"streams": figures, "loss_ratio": geometric_mean(each["loss_ratio"] for each in figures.values())}


def interval_score(labels, lower, upper):
    """Winkler's: the width, and a penalty for each label outside. Lower is better."""
    outside = np.maximum(lower - labels, 0) + np.maximum(labels - upper, 0)
    return (upper - lower + 2 / (1 - COVERAGE) * outside).mean()


def intervals(only=()):
    """The share of labels within 90% intervals, and their score against the best constant width in hindsight."""
    figures = {}
    for name, stream in public_streams("streams", "company", only=only, task="regression").items():
        note(name)
        rows = read_rows(stream["path"])
        _, served = evaluate(stream, rows, records={"predictions": {"interval": COVERAGE}})
        labels = column(rows, "label")
        lower, predicted, upper = (column(served, key) for key in ("lower", "prediction", "upper"))
        # An interval that is still null counts as a miss.
        covered = (lower <= labels) & (labels <= upper)
        fifths = [fifth.mean() for fifth in np.array_split(covered, 5)]
        labels, lower, predicted, upper = map(after_first_fifth, (labels, lower, predicted, upper))
        half_width = np.quantile(abs(labels - predicted), COVERAGE)
        constant_score = interval_score(labels, predicted - half_width, predicted + half_width)
        figures[name] = {
            "coverage": covered.mean(),
            "least_in_a_fifth": min(fifths),
            "most_in_a_fifth": max(fifths),
            "score_ratio": interval_score(labels, lower, upper) / constant_score,
        }
    return figures
