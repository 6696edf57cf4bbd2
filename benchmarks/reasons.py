"""Whether the first reason is the true cause, and what reasons cost.

    python -m benchmarks.reasons causes|screen|worker|pipeline [--rounds N]

`causes` uses made-up streams. `screen` compares the reasons found among a few likely numbers with those found among
all, on the wide streams in STREAMLEARN_DATA. `worker` times a worker that catches up on real Kafka, and `pipeline` the
way from JSON to JSON alone. In both a flag rate of 1% is set on either side, and the sides take turns with new models.
"""

import argparse
import json
import statistics
import time

from benchmarks.decisions import streams
from benchmarks.harness import Watch, fill, hardware, open_bench, print_table, spread
from streamlearn.config.settings import FeaturesConfig, LateLabelsConfig, ModelConfig, PredictionExtras, ShardSettings
from streamlearn.estimators.inputs import table_of
from streamlearn.estimators.predictor import Predictor
from streamlearn.model.model import Model
from streamlearn.model.reasons import MOST_NUMBERS
from streamlearn.shard.shard import Shard
from streamlearn.worker.intake import MAX_BATCH_RECORDS
from streamlearn.worker.pipeline import Pipeline
from tests.support.causes import STREAMS, caused_events
from tests.support.events import messages_of

EVENTS, DELAY = 40_000, 500
TIMED = [("thresholds", {"width": width}) for width in (8, 22, 100)] + [("mixed", {}), ("burst", {})]
COST_HEADER = ["Stream", "Fields", "Records a second without reasons", "With them, as a share"]


def new_pipeline(name, reasons, *, late=False, **model):
    settings = ShardSettings(
        model=ModelConfig(task="binary", classes=(0, 1), **model),
        features=FeaturesConfig(entities=("card",) * (name == "burst")),
        late_labels=LateLabelsConfig(enabled=late),
        predictions=PredictionExtras(reasons=reasons),
    )
    return Pipeline(Shard(settings))


def batches_of(records):
    messages = messages_of(records)
    return [messages[start : start + MAX_BATCH_RECORDS] for start in range(0, len(messages), MAX_BATCH_RECORDS)]


def with_delay(events):
    for at, event in enumerate(events):
        yield {key: value for key, value in event.items() if key != "label"}
        if at >= DELAY:
            yield {"id": at - DELAY, "label": events[at - DELAY]["label"], "time": event.get("time")}


def causes(_):
    table = []
    for name in STREAMS:
        events, true_causes = caused_events(name, EVENTS)
        for late in (False, True):
            own_pipeline, batches = new_pipeline(name, 3, late=late), batches_of(with_delay(events) if late else events)
            values = [value for batch in batches for value in own_pipeline.process(batch).values]
            pairs = zip(map(json.loads, values), true_causes, strict=True)
            found = [(served["reasons"], own) for served, own in pairs if own and served["prediction"] == 1]
            right = statistics.mean(bool(reasons) and reasons[0]["feature"] in own for reasons, own in found)
            labels = f"{DELAY} events late" if late else "In the event"
            table.append([name, labels, f"{len(found):,} of {sum(map(bool, true_causes)):,}", f"{right:.1%}"])
    print_table(f"{EVENTS:,} events each", ["Stream", "Labels", "Positives flagged", "First reason is true"], table)


def screen(_):
    table = []
    for task in ("binary", "multiclass", "regression"):
        for name, about, rows in streams(task):
            if len(rows[0]) - 1 - len(about["categorical"]) <= MOST_NUMBERS:
                continue
            labels, model = [row.pop("label") for row in rows], Model(ShardSettings(model=ModelConfig(task=task)))
            model.predict_then_learn(table_of(rows[:-500], None)[0], labels[:-500])
            few, all_ = (Predictor(model).explain(rows[-500:], count) for count in (3, len(rows[0])))
            found = [statistics.mean(a[:top] == b[:top] for a, b in zip(few, all_, strict=True)) for top in (1, 3)]
            table.append([name, len(rows[0]), *(f"{own:.1%}" for own in found)])
    print_table(
        "On each stream's last 500 rows", ["Stream", "Fields", "The same first reason", "The same three"], table
    )


def pipeline(rounds):
    table = []
    for name, options in TIMED:
        events, _ = caused_events(name, EVENTS, **options)
        batches, rates = batches_of(events), []
        for _ in range(rounds + 1):
            sides, seconds = [new_pipeline(name, own, flag_rate=0.01) for own in (0, 3)], [0.0, 0.0]
            for number, batch in enumerate(batches):
                for side in (number % 2, 1 - number % 2):
                    started_s = time.perf_counter()
                    sides[side].process(batch)
                    seconds[side] += time.perf_counter() - started_s
            rates.append([EVENTS / own for own in seconds])
        # The first round compiled and warmed.
        table.append(cost_row(name, events, rates[1:]))
    print_table(hardware(), COST_HEADER, table)


def worker(rounds):
    table = []
    with open_bench() as bench:
        for name, options in TIMED:
            events, _ = caused_events(name, 5 * EVENTS, **options)
            count = 100_000_000 // len(json.dumps(events[0]))
            with bench.deployment() as source:
                values = [json.dumps(event).encode() for event in events]
                fill(source, [b"%d" % event["id"] for event in events], values, count)
                rates = [[catch_up(bench, source, name, count, own) for own in (0, 3)] for _ in range(rounds)]
            table.append(cost_row(name, events, rates))
        print_table(f"{hardware()} {bench.description}", COST_HEADER, table)


def catch_up(bench, source, name, count, reasons):
    """Records a second over the middle four fifths of the backlog."""
    sections = {
        "topics": {"events": source.topics.events},
        "model": {"task": "binary", "flag_rate": 0.01},
        "features": {"entities": ["card"] * (name == "burst")},
        "records": {"predictions": {"reasons": reasons}},
    }
    with bench.deployment(**sections) as deployment, Watch(deployment, deployment.start_worker()) as watch:
        first, last = watch.wait_for(count // 10), watch.wait_for(count * 9 // 10)
    return (last.records - first.records) / (last.seen_s - first.seen_s)


def cost_row(name, events, rates):
    plain = statistics.median(without for without, _ in rates)
    return [name, len(events[0]["features"]), f"{plain:,.0f}", spread([own / without for without, own in rates], ".2f")]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (causes, screen, worker, pipeline)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rounds", type=int, default=11)
    arguments = parser.parse_args()
    parts[arguments.part](arguments.rounds)
