"""Whether the first reason is the true cause, and what reasons cost.

    python -m benchmarks.reasons causes|cost [--rounds N]

Both go through the worker's pipeline in full batches, from JSON to JSON. Neither uses Kafka, whose client would take
its share of the time and make reasons look cheaper. For the cost a flag rate of 1% is set on both sides, which take
turns, each round with a new model.
"""

import argparse
import json
import statistics
import time

from benchmarks.harness import hardware, print_table, spread
from streamlearn.config.settings import FeaturesConfig, LateLabelsConfig, ModelConfig, PredictionExtras, ShardSettings
from streamlearn.shard.shard import Shard
from streamlearn.worker.intake import MAX_BATCH_RECORDS
from streamlearn.worker.pipeline import Pipeline
from tests.support.causes import STREAMS, caused_events
from tests.support.events import messages_of

EVENTS, DELAY = 40_000, 500


def run(name, messages, reasons, *, late=False, **model):
    """The predictions, and the seconds that they took."""
    settings = ShardSettings(
        model=ModelConfig(task="binary", classes=(0, 1), **model),
        features=FeaturesConfig(entities=("card",) * (name == "burst")),
        late_labels=LateLabelsConfig(enabled=late),
        predictions=PredictionExtras(reasons=reasons),
    )
    pipeline, values, started_s = Pipeline(Shard(settings)), [], time.perf_counter()
    for start in range(0, len(messages), MAX_BATCH_RECORDS):
        values += pipeline.process(messages[start : start + MAX_BATCH_RECORDS]).values
    return values, time.perf_counter() - started_s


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
            values, _ = run(name, messages_of(with_delay(events) if late else events), 3, late=late)
            pairs = zip(map(json.loads, values), true_causes, strict=True)
            found = [(served["reasons"], own) for served, own in pairs if own and served["prediction"] == 1]
            right = statistics.mean(bool(reasons) and reasons[0]["feature"] in own for reasons, own in found)
            labels = f"{DELAY} events late" if late else "In the event"
            table.append([name, labels, f"{len(found):,} of {sum(map(bool, true_causes)):,}", f"{right:.1%}"])
    print_table(f"{EVENTS:,} events each", ["Stream", "Labels", "Positives flagged", "First reason is true"], table)


def cost(rounds):
    table = []
    for name, options in [("thresholds", {"width": width}) for width in (8, 22, 100)] + [("mixed", {}), ("burst", {})]:
        events, _ = caused_events(name, EVENTS, **options)
        messages = messages_of(events)
        # A first round compiles and warms.
        times = [[run(name, messages, own, flag_rate=0.01)[1] for own in (0, 3)] for _ in range(rounds + 1)][1:]
        plain = statistics.median(without for without, _ in times) / EVENTS * 1e6
        kept = spread([without / explained for without, explained in times], ".3f")
        table.append([name, len(events[0]["features"]), f"{plain:.1f}", kept])
    print_table(hardware(), ["Stream", "Fields", "µs a record without", "Throughput with, as a share"], table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("causes", "cost"))
    parser.add_argument("--rounds", type=int, default=11)
    arguments = parser.parse_args()
    {"causes": causes, "cost": cost}[arguments.part](arguments.rounds)
