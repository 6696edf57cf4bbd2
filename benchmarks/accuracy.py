"""How accurate `auto` is. Each record is predicted before it is learned."""

import json
import sys
from statistics import geometric_mean

import numpy as np

from benchmarks.measuring import note
from benchmarks.offline import after_first_fifth, column, evaluate, served_for
from benchmarks.streams import data_file, encoded, events_of, public_streams, read_events, read_json, read_rows

BASELINES = ("majority_or_mean", "last_label")
CALIBRATION_BINS = 15
LEAST_PROBABILITY = 1e-6
# Recovery compares the last RECENT_RECORDS with the STEADY_RECORDS before the change.
RECENT_RECORDS = 1000
STEADY_RECORDS = 20_000
SHARDED_STREAMS = {
    "cod-rna": ("paper", {"task": "binary"}),
    "ijcnn1": ("paper", {"task": "binary"}),
    "elec2": ("streams", {"task": "binary", "classes": ["DOWN", "UP"]}),
    "bike": ("streams", {"task": "regression"}),
}


def is_wrong(served, rows):
    return column(served, "prediction", str) != column(rows, "label", str)


def error_of(task, served, rows):
    """The RMSE or the mistake rate."""
    if task == "regression":
        return np.sqrt(np.mean((column(served, "prediction") - column(rows, "label")) ** 2))
    return is_wrong(served, rows).mean()


def probability_of(label, prediction):
    """In a binary task, the classes must be 0 and 1."""
    if "probabilities" in prediction:
        return prediction["probabilities"].get(label, 0)
    return prediction["probability"] if label == "1" else 1 - prediction["probability"]


def confidence_of(prediction):
    if "probabilities" in prediction:
        return max(prediction["probabilities"].values(), default=0)
    return max(prediction["probability"], 1 - prediction["probability"])


def calibration_error(served, rows):
    """The mean gap between the predicted class's probability and how often it was right, over equal bins."""
    has_class = np.array([prediction["prediction"] is not None for prediction in served])
    confidences = np.array([confidence_of(prediction) for prediction in served])[has_class]
    hits = ~is_wrong(served, rows)[has_class]
    bins = np.minimum((confidences * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return np.abs(np.bincount(bins, confidences - hits)).sum() / len(hits)


def against_best(error, peer_errors):
    best = min(peer_errors, key=peer_errors.get)
    return {"error": error, "best_peer": best, "best_peer_error": peer_errors[best], "ratio": error / peer_errors[best]}


def against_families(figures, peers, families):
    """The geometric mean of the ratios to the best of each family of peers, which is a prefix of their names."""
    summary = {}
    for family, prefixes in families.items():
        ratios = []
        for name, stream in figures.items():
            errors = [error for peer, error in peers[name].items() if peer.startswith(prefixes)]
            ratios.append(stream["error"] / min(errors))
        summary[family] = {"geometric_mean": geometric_mean(ratios), "wins": sum(1 for each in ratios if each < 1)}
    return {"streams": figures, "against": summary}


def accuracy(only=(), seed=0):
    """`auto` against the best peer on 25 streams of numbers and categories.

    The error is the mistake rate or the RMSE over the whole stream. The peers' errors come with the data.
    """
    reported, retrained = read_json("streams/peers.json"), read_json("streams/retrained.json")
    figures, peers = {}, {}
    for name, stream in public_streams("streams", only=only).items():
        note(name)
        rows = read_rows(stream["path"])
        report, served = evaluate(stream, rows, {"seed": seed})
        error = error_of(stream["task"], served, rows)
        online = {peer: figure for peer, figure in reported[name].items() if figure and peer not in BASELINES}
        peers[name] = online | {"lightgbm": retrained[name]}
        figures[name] = against_best(error, online) | {"ratio_to_lightgbm": error / retrained[name]}
        if stream["task"] != "regression":
            figures[name] |= {"log_loss": report["log_loss"], "calibration_error": calibration_error(served, rows)}
    families = {"online": ("river", "vw", "moa"), "lightgbm": "lightgbm", "river": "river", "vw": "vw", "all": ""}
    return against_families(figures, peers, families)


def company_error(task, served, rows):
    served, rows = after_first_fifth(served), after_first_fifth(rows)
    if task == "regression":
        return error_of(task, served, rows)
    probabilities = list(map(probability_of, column(rows, "label", str), served))
    return -np.log(np.maximum(probabilities, LEAST_PROBABILITY)).mean()


def with_noise(rows):
    """Each row gains 32 numbers and 4 categories that say nothing, ahead of its own columns."""
    random = np.random.default_rng(0)
    for row in rows:
        numbers = np.append(random.normal(size=16), random.exponential(20, 16)).round(2).tolist()
        noise = [*numbers, *(f"k{value}" for value in random.integers([3, 10, 100, 1000]))]
        yield {f"a{place}": value for place, value in enumerate(noise)} | row


def company(only=(), seed=0, entities=True, declared=True, noise=False):
    """`auto` against the best peer on 9 streams of ids, text and times, each with its label delay.

    The error is the log loss or the RMSE of what was served for the last four fifths of the rows. --no-declared doesn't
    name the categorical columns, and --noise adds 36 useless ones. The peers' errors stay those of the plain streams.
    """
    figures, peers = {}, read_json("company/peers.json")
    for name, stream in public_streams("company", only=only).items():
        note(name)
        rows = read_rows(stream["path"])
        model = {"seed": seed, "classes": [0, 1]} if stream["task"] == "binary" else {"seed": seed}
        sections = {"late_labels": {"enabled": True, "ttl": "90d"}} if stream["label_delay"] else {}
        told = {key: stream[key] * is_told for key, is_told in (("entities", entities), ("categorical", declared))}
        _, served = evaluate(stream | told, list(with_noise(rows)) if noise else rows, model, **sections)
        figures[name] = against_best(company_error(stream["task"], served, rows), peers[name])
    return against_families(figures, peers, {"all": "", "vw": "vw", "lightgbm": "lightgbm"})


def changes(count):
    """Yields a name, the rows, and their labels under the old concept and under the new."""
    random = np.random.default_rng(0)
    table = np.loadtxt(data_file("paper/cod-rna.csv.gz"), delimiter=",", skiprows=1)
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


def recovery(records=1_000_000, seed=0):
    """How soon the mistake rate is back within two points, when the concept changes after so many records."""
    if records < STEADY_RECORDS:
        sys.exit(f"--records must be at least {STEADY_RECORDS}")
    figures = {}
    for name, rows, old, new in changes(records + STEADY_RECORDS):
        note(name)
        labels = np.concatenate([old[:records], new[records:]]).astype(int)
        model = {"task": "binary" if labels.max() == 1 else "multiclass", "seed": seed}
        served = served_for(encoded(events_of(rows, labels)), model=model)
        wrong = column(served, "prediction") != labels
        before = wrong[records - STEADY_RECORDS : records].mean()
        recent = np.convolve(wrong[records:], np.ones(RECENT_RECORDS), "valid") / RECENT_RECORDS
        recovered = np.flatnonzero(recent <= before + 0.02)
        figures[name] = {
            "mistakes_before": before,
            "mistakes_5000_records_on": recent[5000 - RECENT_RECORDS],
            "records_to_recover": int(recovered[0]) + RECENT_RECORDS if len(recovered) else None,
        }
    return figures


def error_of_shards(model, values, count):
    """Events go to shards at random, as hashed ids do. Predictions of a model that has learned nothing don't count."""
    shard_of = np.random.default_rng(0).integers(count, size=len(values))
    served, events = [], []
    for shard in range(count):
        share = [values[row] for row in np.flatnonzero(shard_of == shard)]
        for prediction, value in zip(served_for(share, model=model), share, strict=True):
            if prediction["step"] > 0:
                served.append(prediction)
                events.append(json.loads(value))
    return error_of(model["task"], served, events)


def shards(streams=SHARDED_STREAMS):
    """The mistake rate or RMSE when a stream is split among 1 to 16 shards."""
    figures = {}
    for name, (folder, model) in streams.items():
        note(name)
        values = read_events(data_file(f"{folder}/{name}.csv.gz"))
        figures[name] = {count: error_of_shards(model, values, count) for count in (1, 2, 4, 8, 16)}
    return figures
