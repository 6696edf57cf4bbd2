"""What a record costs from JSON to JSON, without Kafka."""

import gc
import itertools
from functools import partial

from benchmarks.measuring import in_turns, note, ratio, seconds_of, spread, spreads
from benchmarks.offline import batches_of, new_pipeline
from benchmarks.streams import encoded, number_events
from streamlearn.worker.intake import MAX_BATCH_RECORDS
from streamlearn.worker.warm_up import OBJECTS_BETWEEN_COLLECTIONS
from tests.support.causes import caused_events

SIZES = {
    "features": (8, 32, 128, 1000),
    "classes": (2, 10, 30, 100),
    "budget": (25, 100, 400, 1600),
    "frequencies": (50, 200, 800, 3200),
}
# Enough to meet every class and to fill the largest budget.
UNTIMED_RECORDS = 4096
BATCH_TIME_S = 0.025
EXPLAINED_STREAMS = {
    "8-numbers": partial(caused_events, "thresholds", width=8),
    "22-numbers": partial(caused_events, "thresholds", width=22),
    "100-numbers": partial(caused_events, "thresholds", width=100),
    "ids-and-text": partial(caused_events, "mixed"),
    "entity": partial(caused_events, "burst"),
}


def timer_for(seconds, features=8, classes=2, **model):
    """A function that runs one model for so many seconds more, in batches of the size that a worker settles on."""
    values = encoded(number_events(features, classes))
    pipeline = new_pipeline(model={"task": "binary" if classes == 2 else "multiclass", **model})
    record_s = min(
        seconds_of(pipeline.process, batch) / len(batch) for batch in batches_of(values[:UNTIMED_RECORDS], 256)
    )
    size = min(max(16, int(BATCH_TIME_S / record_s)), MAX_BATCH_RECORDS)
    batches = itertools.cycle(batches_of(values, size))

    def timer():
        taken_s, records = 0.0, 0
        while taken_s < seconds:
            batch = next(batches)
            taken_s += seconds_of(pipeline.process, batch)
            records += len(batch)
        return {"us": 1e6 * taken_s / records}

    return timer


def scaling(vary=SIZES, seconds=0.5, rounds=5):
    """How the time for a record grows with features, classes, and DualSGD's budget and D."""
    # As in the worker.
    gc.freeze()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    figures = {}
    for quantity, sizes in vary.items():
        for learner in ("dualsgd", "auto") if quantity in ("features", "classes") else ("dualsgd",):
            timers = {size: timer_for(seconds, learner=learner, **{quantity: size}) for size in sizes}
            runs = in_turns(lambda timer: timer(), timers, rounds)
            by_size = figures[f"{learner} by {quantity}"] = spreads(runs)
            for smaller, size in itertools.pairwise(sizes):
                by_size[size]["over_the_size_before"] = ratio(runs, "us", size, smaller)
    return figures


def share_with_reasons(batches, entities):
    """Two new models take turns, batch by batch."""
    sections = {"model": {"task": "binary", "classes": [0, 1], "flag_rate": 0.01}, "features": {"entities": entities}}
    pipelines = {count: new_pipeline(records={"predictions": {"reasons": count}}, **sections) for count in (0, 3)}
    taken_s = dict.fromkeys(pipelines, 0.0)
    for number, batch in enumerate(batches):
        for count in reversed(pipelines) if number % 2 else pipelines:
            taken_s[count] += seconds_of(pipelines[count].process, batch)
    return taken_s[0] / taken_s[3]


def reasons(streams=EXPLAINED_STREAMS, records=40_000, rounds=11):
    """The throughput with three reasons for 1% of the events, as a share of that without."""
    figures = {}
    for name, make in streams.items():
        note(name)
        events, _ = make(records)
        batches = batches_of(encoded(events))
        entities = ["card"] if "card" in events[0]["features"] else []
        share_with_reasons(batches, entities)  # Compiles and warms up.
        figures[name] = spread([share_with_reasons(batches, entities) for _ in range(rounds)])
    return figures
