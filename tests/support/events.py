"""Events for tests, and the predictions that an unbroken run gives for them."""

import json

import numpy as np

from streamlearn.codecs.messages import Messages
from streamlearn.shard.shard import Shard
from streamlearn.worker.pipeline import Pipeline


def ring_events(count, seed=0, first_id=0):
    """Labelled events whose class is whether the point lies outside a circle."""
    points = np.random.default_rng(seed).normal(size=(count, 2)).round(5).tolist()
    return [
        {"id": str(first_id + row), "features": {"x": x, "y": y}, "label": int(x * x + y * y > 1.4)}
        for row, (x, y) in enumerate(points)
    ]


def messages_of(records):
    values = [record if isinstance(record, bytes | None) else json.dumps(record).encode() for record in records]
    return Messages.of_events([None] * len(values), values)


def unbroken_run(settings, records):
    return [json.loads(value) for value in Pipeline(Shard(settings)).process(messages_of(records)).values]
