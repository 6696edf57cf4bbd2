"""Shards with an incumbent and segments, and streams for them."""

import numpy as np
from msgspec.structs import replace

from streamlearn.config.settings import QualityConfig
from streamlearn.quality.shifts import named
from streamlearn.shard.shard import Shard
from streamlearn.worker.pipeline import Pipeline
from tests.support.batches import settings_for
from tests.support.events import messages_of

START_S, DAY_S = 1_700_006_400, 86_400
CITIES = ["Lagos", "Accra", "Cairo", "Dakar"]


def monitored(task="binary", segments=("city",), compare="theirs", **options):
    return replace(settings_for(task, **options), quality=QualityConfig(segments=segments), compare=compare)


def shop(count, task="binary", seed=0):
    """The incumbent knows `x`, and not that Accra differs."""
    random, events = np.random.default_rng(seed), []
    for at, (x, noise) in enumerate(random.normal(size=(count, 2)).round(4).tolist()):
        city = CITIES[random.integers(4)]
        level = x + 2 * (city == "Accra")
        label, theirs = {
            "binary": (int(random.logistic() < level - 1.5), round(float(1 / (1 + np.exp(1 - x))), 5)),
            "multiclass": ("abc"[np.digitize(level + noise / 4, (0, 1.5))], "abc"[np.digitize(x, (0, 1.5))]),
            "regression": (round(level + noise, 4), x + 0.5),
        }[task]
        events.append({"id": at, "features": {"x": x, "city": city}, "theirs": theirs, "label": label})
    return events


def run(settings_or_shard, records, size=4096):
    shard = settings_or_shard if isinstance(settings_or_shard, Shard) else Shard(settings_or_shard)
    for start in range(0, len(records), size):
        Pipeline(shard).process(messages_of(records[start : start + size]))
    return shard


def figures_of(shard):
    return shard.monitor.evidence().figures()


def shifts_in(columns, times_s=None, segments=()):
    """Those that `evaluate` would name, of events without labels."""
    rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    events = [{"features": {name: None if v != v else v for name, v in zip(columns, row, strict=True)}} for row in rows]
    for event, time_s in zip(events, () if times_s is None else times_s.tolist(), strict=False):
        event["time"] = START_S + round(time_s)
    shard = run(monitored(segments=segments, compare=None), events)
    return named(shard.monitor.shifts(shard.model))
