"""How the cost of a record grows with features, classes, budget and D. Linux only.

    python -m benchmarks.scaling [--parts features classes budget frequencies]

It times the worker's pipeline in this process, from JSON to JSON. What isn't varied is at its default, with 8 named
features and 2 classes.
"""

import argparse
import gc
import itertools
import time

import msgspec
import numpy as np

from benchmarks import harness
from benchmarks.harness import note, print_table, spread
from streamlearn.codecs.messages import Messages
from streamlearn.config.settings import ModelConfig, ShardSettings
from streamlearn.shard.shard import Shard
from streamlearn.worker.intake import MAX_BATCH_RECORDS
from streamlearn.worker.pipeline import Pipeline

LEARNERS = ("dualsgd", "auto")
SIZES = {
    "features": (8, 32, 128, 1000),
    "classes": (2, 10, 30, 100),
    "budget": (25, 100, 400, 1600),
    "frequencies": (50, 200, 800, 3200),
}
# Enough to meet every class and to fill the largest budget.
UNTIMED_RECORDS = 4096
MAX_DISTINCT_RECORDS = 50_000
MAX_DISTINCT_VALUES = 4_000_000
BATCH_TIME_S = 0.025


def made_up_events(features=8, classes=2):
    """Keys and values of a noisy linear problem, so that a learner never runs out of mistakes to learn from."""
    count = min(MAX_DISTINCT_RECORDS, MAX_DISTINCT_VALUES // features)
    random = np.random.default_rng(0)
    rows = random.normal(size=(count, features)).round(6)
    scores = rows @ random.normal(size=(features, classes)) / np.sqrt(features)
    labels = np.argmax(scores + 0.5 * random.normal(size=scores.shape), axis=1).tolist()
    names = [f"f{number}" for number in range(features)]
    values = [
        msgspec.json.encode(
            {"id": str(number), "features": dict(zip(names, row.tolist(), strict=True)), "label": label}
        )
        for number, (row, label) in enumerate(zip(rows, labels, strict=True))
    ]
    return [b"%d" % number for number in range(count)], values


def timer_for(model, values):
    """A function from seconds to the µs that a record takes to decode, model and encode, for a model that goes on.

    Batches have the size that the worker would settle on.
    """
    pipeline, stream = Pipeline(Shard(ShardSettings(model=model))), itertools.cycle(values)

    def process(count):
        messages = Messages.of_events([None] * count, list(itertools.islice(stream, count)))
        started_s = time.perf_counter()
        processed = pipeline.process(messages)
        took_s = time.perf_counter() - started_s
        if len(processed.values) != count:
            raise RuntimeError(f"records were refused: {processed.dead_letters[:1]}")
        return np.array([processed.decode_s, processed.model_s, took_s - processed.decode_s - processed.model_s])

    def stage_costs_us(seconds):
        totals_s, records = np.zeros(3), 0
        while totals_s.sum() < seconds:
            totals_s += process(batch)
            records += batch
        return 1e6 * totals_s / records

    record_s = min(process(256).sum() for _ in range(UNTIMED_RECORDS // 256)) / 256
    batch = int(np.clip(BATCH_TIME_S / record_s, 16, MAX_BATCH_RECORDS))
    return stage_costs_us


def print_pipeline_costs(part, seconds, rounds):
    is_data, sizes, rows = part in ("features", "classes"), SIZES[part], []
    streams = [made_up_events(**{part: size} if is_data else {})[1] for size in sizes]
    for learner in LEARNERS if is_data else ["dualsgd"]:
        note(f"{part}: {learner}")
        timers = []
        for size, values in zip(sizes, streams, strict=True):
            task = "multiclass" if part == "classes" and size > 2 else "binary"
            timers.append(timer_for(ModelConfig(task=task, learner=learner, **{} if is_data else {part: size}), values))
        # By size, round and stage.
        costs_us = np.array([[timer(seconds) for timer in timers] for _ in range(rounds)]).swapaxes(0, 1)
        totals_us = costs_us.sum(axis=2)
        for at, size in enumerate(sizes):
            growth = f"×{spread(list(totals_us[at] / totals_us[at - 1]), '.1f')} for ×{size / sizes[at - 1]:.1f}"
            medians_us = (*np.median(costs_us[at], axis=0), np.median(totals_us[at]))
            rows.append([f"`{learner}`", f"{size:,}", *(f"{us:.2f}" for us in medians_us), growth * (at > 0)])
    header = ["Learner", part.capitalize(), "Decode", "Model", "Encode", "All", "Growth from the row above"]
    print_table(f"µs a record, by {part}: medians of rounds in which the sizes take turns.", header, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--seconds", type=float, default=0.5, help="timed for each row in a round (%(default)s)")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print(harness.hardware())
    # As in the worker.
    gc.freeze()
    gc.set_threshold(50_000)
    for part in arguments.parts:
        print_pipeline_costs(part, arguments.seconds, arguments.rounds)


if __name__ == "__main__":
    main()
