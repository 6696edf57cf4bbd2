"""`auto` against the best peer on each of the 25 streams, or its recovery from abrupt changes.

    python benchmarks/accuracy.py [--data DIR] [--seed N] [--only A,B]
    python benchmarks/accuracy.py --recovery [--data DIR] [--records N]

DIR holds streams/, with each stream as NAME.csv.gz, index.json, peers.json and retrained.json, and
paper/cod-rna.csv.gz. A stream goes through the worker's own pipeline as JSON events, each predicted and then learned.
The model is told the task and the categorical columns, and nothing else.
"""

import argparse
import json
import math
import os
import statistics
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamlearn.codecs.messages import Messages
from streamlearn.config.settings import FeaturesConfig, ModelConfig, ShardSettings
from streamlearn.datafiles import FileOptions, open_events
from streamlearn.model.model import Model
from streamlearn.records import Table
from streamlearn.shard.shard import Shard
from streamlearn.worker.pipeline import Pipeline

BASELINES = ("majority_or_mean", "last_label")
CALIBRATION_BINS = 15
WINDOW, RECOVERY_RECORDS, RECOVERY_POINTS = 1000, 20_000, 2


class Result(NamedTuple):
    """The mistake rate or RMSE over the whole stream, and the quality of a classifier's probabilities."""

    error: float
    log_loss: float | None = None
    calibration_error: float | None = None


def calibration_error(confidences, hits):
    """The mean gap between the predicted class's probability and how often it was right, over equal bins."""
    bins = np.minimum(np.multiply(confidences, CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return np.abs(np.bincount(bins, np.subtract(confidences, hits))).sum() / len(hits)


def confidence_of(prediction):
    if "probabilities" in prediction:
        return max(prediction["probabilities"].values())
    return max(prediction["probability"], 1 - prediction["probability"])


def evaluate(path, task_name, categorical, seed):
    model, features = ModelConfig(task=task_name, seed=seed), FeaturesConfig(categorical=tuple(categorical))
    shard = Shard(ShardSettings(model=model, features=features))
    pipeline, labels, predictions = Pipeline(shard), [], []
    with open_events(path, FileOptions(categorical=tuple(categorical))) as file:
        for chunk in file:
            processed = pipeline.process(Messages.of_events(chunk.keys, chunk.values, len(labels)))
            labels += [json.loads(value)["label"] for value in chunk.values]
            predictions += map(json.loads, processed.values)
    pairs = list(zip(predictions, labels, strict=True))
    if task_name == "regression":
        return Result(math.sqrt(statistics.fmean((served["prediction"] - label) ** 2 for served, label in pairs)))
    hits = [served["prediction"] == label for served, label in pairs]
    sure = [(confidence_of(p), hit) for p, hit in zip(predictions, hits, strict=True) if p["prediction"] is not None]
    log_loss = shard.report().totals.log_loss / len(hits)
    return Result(1 - statistics.fmean(hits), log_loss, calibration_error(*zip(*sure, strict=True)))


def compare(folder, only, seed):
    index, peers, retrained = (
        json.loads((folder / f"{name}.json").read_text()) for name in ("index", "peers", "retrained")
    )
    print("| Stream | Task | Best peer | Its error | `auto` | Ratio | To LightGBM | Log loss | Calibration error |")
    print("|---" * 9 + "|")
    ratios = []
    for name in only or index:
        errors = {peer: error for peer, error in peers[name].items() if peer not in BASELINES and error}
        best, task_name = min(errors, key=errors.get), index[name]["task"]
        result = evaluate(folder / f"{name}.csv.gz", task_name, index[name]["categorical"], seed)
        ratios.append((result.error / errors[best], result.error / retrained[name]))
        figures = [f"{errors[best]:.5g}", f"{float(f'{result.error:.4g}'):g}", *(f"{own:.2f}" for own in ratios[-1])]
        figures += ["" if figure is None else f"{figure:.3f}" for figure in result[1:]]
        print(f"| {name} | {task_name} | {best} | {' | '.join(figures)} |", flush=True)
    rivals = ("the best online peer", "retrained LightGBM", "the better of those")
    for rival, own in zip(rivals, (*zip(*ratios, strict=True), list(map(max, ratios))), strict=True):
        mean, wins = statistics.geometric_mean(own), sum(ratio < 1 for ratio in own)
        print(f"\nAgainst {rival}: a geometric mean of {mean:.3f}, and better on {wins} of {len(own)}.")


def changes(data, count):
    """By name: the rows, and their labels under the old concept and under the new."""
    random = np.random.default_rng(0)
    table = np.loadtxt(data / "paper" / "cod-rna.csv.gz", delimiter=",", skiprows=1)
    table = table[random.integers(len(table), size=count)]
    yield "cod-rna, labels swapped", table[:, :-1], table[:, -1] > 0, table[:, -1] < 0
    x, planes = random.normal(size=(count, 8)), random.normal(size=(2, 8))
    circle, noise = x[:, 0] ** 2 + x[:, 1] ** 2 < 1.39, random.random(count) < 0.1
    yield "a plane, then another", x, x @ planes[0] > 0, x @ planes[1] > 0
    yield "the same with 10% wrong labels", x, (x @ planes[0] > 0) ^ noise, (x @ planes[1] > 0) ^ noise
    yield "a circle, labels swapped", x, circle, ~circle
    yield "a plane, then a circle in other features", x, x[:, 5] + x[:, 6] > 0, circle
    yield "XOR, then XOR of other features", x, x[:, 0] * x[:, 1] > 0, x[:, 2] * x[:, 3] > 0
    classes = (x @ random.normal(size=(8, 5))).argmax(axis=1)
    yield "five classes, labels rotated", x, classes, (classes + 1) % 5


def recover(data, records, seed):
    print("| Change | Before, % | 5,000 records on, % | Records until within two points |")
    print("|---" * 4 + "|")
    for name, rows, old, new in changes(data, records + RECOVERY_RECORDS):
        labels = np.concatenate([old[:records], new[records:]]).astype(int)
        model = Model(ShardSettings(model=ModelConfig(task="binary" if labels.max() == 1 else "multiclass", seed=seed)))
        table = Table(tuple(f"x{column}" for column in range(rows.shape[1])), np.ascontiguousarray(rows))
        wrong = 100.0 * (np.array(model.predict_then_learn(table, labels.tolist())[0].values) != labels)
        before = wrong[records - RECOVERY_RECORDS : records].mean()
        # Each is the error over the last WINDOW records, all of them after the change.
        after = np.convolve(wrong[records:], np.ones(WINDOW) / WINDOW, "valid")
        back = np.flatnonzero(after <= before + RECOVERY_POINTS)
        needed = f"{back[0] + WINDOW:,}" if len(back) else f"over {RECOVERY_RECORDS:,}"
        print(f"| {name} | {before:.1f} | {after[5000 - WINDOW]:.1f} | {needed} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=os.environ.get("STREAMLEARN_DATA", "../shared/data"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=lambda names: names.split(","), help="the streams to run")
    parser.add_argument("--recovery", action="store_true", help="change the concept after --records records")
    parser.add_argument("--records", type=int, default=1_000_000)
    options = parser.parse_args()
    if not (options.data / "streams" / "index.json").is_file():
        parser.error(f"{options.data} has no streams/index.json: name the data folder with --data")
    if options.records < RECOVERY_RECORDS:
        parser.error(f"--records must be at least {RECOVERY_RECORDS}")
    if options.recovery:
        recover(options.data, options.records, options.seed)
    else:
        compare(options.data / "streams", options.only, options.seed)


if __name__ == "__main__":
    main()
