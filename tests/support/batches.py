"""Batches made from plain records, and ways to compare what shards did with them."""

import copy
import math
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np

from streamlearn.config.settings import FeaturesConfig, LateLabelsConfig, ModelConfig, ShardSettings
from streamlearn.records import LEARN, SCORE, Batch, Original, Table
from streamlearn.shard.shard import Shard


class Record(NamedTuple):
    """An event, or a label on its own if `features` is None."""

    features: dict | None
    label: object = None
    id: object = None
    time_ms: int = 0
    partition: int = 0
    weight: float | None = None
    value: float | None = None
    # Of a label on its own, if there are labels topics.
    topic: str | None = None


class Result(NamedTuple):
    """Outcomes in plain values, by offset."""

    predictions: dict
    rejections: list
    dead_letters: list

    @property
    def values(self):
        return [prediction[0] for prediction in self.predictions.values()]

    @property
    def scores(self):
        return [prediction[1] for prediction in self.predictions.values()]


def settings_for(task="binary", *, scale="standard", categorical=(), late=None, **model):
    """Settings with a small `dualsgd`. `late` holds the keys of `late_labels`, and turns it on."""
    if model.setdefault("learner", "dualsgd") == "dualsgd":
        model = {"budget": 16, "frequencies": 16, "lam": 1e-3} | model
    return ShardSettings(
        model=ModelConfig(task=task, **model),
        features=FeaturesConfig(scale=scale, categorical=tuple(categorical)),
        late_labels=LateLabelsConfig(enabled=late is not None, **(late or {})),
    )


def table_of(rows, rng=None):
    """With `rng`, the columns are shuffled and an empty one is added."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    if rng is not None:
        names.append(f"empty{rng.integers(3)}")
        rng.shuffle(names)
    places = {name: place for place, name in enumerate(names)}
    numbers, words = np.full((len(rows), len(names)), np.nan), {}
    for at, row in enumerate(rows):
        for name, value in row.items():
            if isinstance(value, str):
                if places[name] not in words:
                    words[places[name]] = [None] * len(rows)
                words[places[name]][at] = value
            elif value is not None:
                numbers[at, places[name]] = value
    return Table(tuple(names), numbers, words)


def batch_of(records, first_offset=0, rng=None, topics=()):
    weights, values = np.array([(record.weight, record.value) for record in records], float).reshape(-1, 2).T.copy()
    sources = [1 + topics.index(r.topic) if r.topic else r.features is None and r.label is not None for r in records]
    kinds = [SCORE * (r.features is not None) | LEARN * (r.label is not None) for r in records]
    return Batch(
        ids=[record.id for record in records],
        times_ms=np.array([record.time_ms for record in records], np.int64),
        kinds=np.array(kinds, np.uint8),
        features=table_of([record.features or {} for record in records], rng),
        labels=[record.label for record in records],
        sources=np.array(sources, np.uint8),
        partitions=np.array([record.partition for record in records], np.int32),
        offsets=first_offset + np.arange(len(records)),
        originals={
            row: Original(None if row + first_offset & 1 else b"key", b"%d" % (first_offset + row))
            for row, kind in enumerate(kinds)
            if kind == LEARN
        },
        labels_topics=topics,
        weights=None if np.isnan(weights).all() else np.nan_to_num(weights, nan=1.0),
        values=None if np.isnan(values).all() else values,
    )


def apply(shard, records, first_offset=0, rng=None, topics=()):
    outcome = shard.apply(batch_of(records, first_offset, rng, topics))
    served = outcome.predictions
    probabilities = [None] * len(served.rows) if served.probabilities is None else served.probabilities.tolist()
    if served.probabilities is not None and served.probabilities.ndim == 2:
        probabilities = [
            {c: p for c, p in zip(served.classes, r, strict=True) if not math.isnan(p)} for r in probabilities
        ]
    columns = zip(served.values, served.scores.tolist(), served.steps.tolist(), probabilities, strict=True)
    return Result(
        dict(zip((first_offset + served.rows).tolist(), columns, strict=True)),
        [(first_offset + row, reason, detail) for row, reason, detail in outcome.rejections],
        outcome.dead_letters,
    )


def replay(settings, records, cuts=(), snapshots=(), rng=None, topics=()):
    """Apply records to a new shard in batches, restoring it from its state at the `snapshots`."""
    shard, whole = Shard(settings), Result({}, [], [])
    for start, stop in pairwise(sorted({0, len(records), *cuts, *snapshots})):
        if start in snapshots:
            shard = Shard.from_state(copy.deepcopy(shard.to_state()))
        part = apply(shard, records[start:stop], start, rng, topics)
        whole.predictions.update(part.predictions)
        whole.rejections.extend(part.rejections)
        whole.dead_letters.extend(part.dead_letters)
    return shard, whole


def frozen_state(holder):
    """A state as bytes, to compare bit for bit."""
    return msgspec.msgpack.encode(holder.to_state(), enc_hook=lambda a: (str(a.dtype), a.shape, a.tobytes()))


def messy_records(task, count, seed):
    """Events with every kind of value, fields and classes that come late, and some bad or absent labels."""
    rng = np.random.default_rng(seed)
    records = []
    for at in range(count):
        x = rng.normal()
        features = {
            "x": x * 100,
            "colour": str(rng.choice(["red", "green", "blue"])),
            "zip": int(rng.integers(4)),
            "id": f"u{at}",
            f"key{at}": 1.0,
            f"late{rng.integers(1 + at // 10)}": rng.normal(),
            "mixed": "N/A" if rng.random() < 0.3 else rng.normal() * 10.0 ** rng.choice([0, 0, 0, 40]),
        }
        label = {
            "binary": "yes" if x > 0 else "no",
            "multiclass": int(abs(x) * (1 + at / 40)),
            "regression": 3 * x + 10,
        }[task]
        label = [label, None, " ", "other"][rng.choice(4, p=[0.75, 0.2, 0.03, 0.02] if at > 20 else [0.8, 0.2, 0, 0])]
        records.append(Record({k: v for k, v in features.items() if rng.random() > 0.15}, label))
    return records
