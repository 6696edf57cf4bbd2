"""How the cost of a record grows with features, classes, budget, D and partitions. Linux only.

    python -m benchmarks.scaling [--parts features classes budget frequencies partitions]

The first four time the worker's pipeline in this process, from JSON to JSON. Partitions are timed on a
real worker and real Kafka. What isn't varied is at its default, with 8 named features and 2 classes.
"""

import argparse
import gc
import itertools
import time

import msgspec
import numpy as np

from benchmarks import harness
from benchmarks.harness import STEADY_RECORDS_PER_S, Watch, note, print_table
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
    "partitions": (1, 8, 64),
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


def stage_costs_us(model, values, seconds):
    """Decode, model and encode, a record, in batches of the size that the worker would settle on."""
    pipeline, stream = Pipeline(Shard(ShardSettings(model=model))), itertools.cycle(values)

    def process(count):
        messages = Messages.of_events([None] * count, list(itertools.islice(stream, count)))
        started_s = time.perf_counter()
        processed = pipeline.process(messages)
        took_s = time.perf_counter() - started_s
        if len(processed.values) != count:
            raise RuntimeError(f"records were refused: {processed.dead_letters[:1]}")
        return np.array([processed.decode_s, processed.model_s, took_s - processed.decode_s - processed.model_s])

    record_s = min(process(256).sum() for _ in range(UNTIMED_RECORDS // 256)) / 256
    batch = int(np.clip(BATCH_TIME_S / record_s, 16, MAX_BATCH_RECORDS))
    totals_s, records = np.zeros(3), 0
    while totals_s.sum() < seconds:
        totals_s += process(batch)
        records += batch
    return 1e6 * totals_s / records


def print_pipeline_costs(part, seconds):
    is_data = part in ("features", "classes")
    costs_us = {learner: {} for learner in (LEARNERS if is_data else ["dualsgd"])}
    for size in SIZES[part]:
        note(f"{part}: {size}")
        _, values = made_up_events(**{part: size} if is_data else {})
        task = "multiclass" if part == "classes" and size > 2 else "binary"
        for learner, by_size in costs_us.items():
            model = ModelConfig(task=task, learner=learner, **{} if is_data else {part: size})
            by_size[size] = stage_costs_us(model, values, seconds)
    rows = []
    for learner, by_size in costs_us.items():
        for before, size in zip((None, *by_size), by_size, strict=False):
            stages_us = by_size[size]
            growth = f"×{stages_us.sum() / by_size[before].sum():.1f} for ×{size / before:.1f}" if before else ""
            rows.append([f"`{learner}`", f"{size:,}", *(f"{us:.2f}" for us in (*stages_us, stages_us.sum())), growth])
    header = ["Learner", part.capitalize(), "Decode", "Model", "Encode", "All", "Growth from the row above"]
    print_table(f"µs a record, by {part}.", header, rows)


def worker_costs(bench, learner, topic, values, backlog, seconds):
    """A worker's throughput on the backlog, its CPU µs a record at the steady rate, and the topic's new size."""
    with bench.deployment(model={"task": "binary", "learner": learner}, topics={"events": topic}) as deployment:
        # The first commits come while other partitions are still being set up.
        worker = deployment.start_worker().wait_ready()
        with Watch(deployment, worker) as watch:
            run = watch.throughput(seconds, backlog)
            watch.wait_for(backlog)
            count, before_s = int(seconds * STEADY_RECORDS_PER_S), harness.cpu_s(worker)
            harness.send_steadily(deployment, values, count)
            used_s = watch.wait_for(backlog + count).cpu_s - before_s
    return run, 1e6 * used_s / count, backlog + count


def print_partition_costs(bench, records, seconds):
    keys, values = made_up_events()
    rows = []
    for partitions in SIZES["partitions"]:
        with bench.deployment(topics={"partitions": partitions}) as source:
            harness.fill(source, keys, values, records)
            backlog = records
            # The very first run only warms the broker up.
            for learner in LEARNERS if rows else (None, *LEARNERS):
                note(f"partitions: {partitions}, {learner or 'warming up'}")
                run, steady_us, backlog = worker_costs(
                    bench, learner or LEARNERS[0], source.topics.events, values, backlog, seconds
                )
                if learner:
                    figures = f"{run.records_per_s:,.0f}", f"{run.cpu_us:.2f}", f"{run.peak_mib:.0f}"
                    rows.append([f"`{learner}`", partitions, *figures, f"{steady_us:.1f}"])
    header = ["Learner", "Partitions", "Records/s", "CPU a record, µs", "Peak memory, MiB"]
    print_table(
        "One worker on a backlog, and then at a steady rate, where each partition's batches are small. "
        + bench.description,
        [*header, f"CPU a record at {STEADY_RECORDS_PER_S:,}/s, µs"],
        sorted(rows, key=lambda row: LEARNERS.index(row[0].strip("`"))),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--seconds", type=float, default=1, help="timed for each row, thrice on Kafka (%(default)s)")
    parser.add_argument("--records", type=int, default=1_200_000, help="the backlog for partitions (%(default)s)")
    harness.add_broker_option(parser)
    arguments = parser.parse_args()
    print(harness.hardware())
    # As in the worker.
    gc.freeze()
    gc.set_threshold(50_000)
    for part in arguments.parts:
        if part == "partitions":
            with harness.open_bench(arguments.broker) as bench:
                print_partition_costs(bench, arguments.records, 3 * arguments.seconds)
        else:
            print_pipeline_costs(part, arguments.seconds)


if __name__ == "__main__":
    main()
