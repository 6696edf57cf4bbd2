"""A worker's throughput on each layout and format, against the default layout with the same features. Linux only.

    python -m benchmarks.layouts [--cases flat avro ...] [--learner dualsgd] [--features N] [--rounds N]

Each case has a backlog of its own on real Kafka. A round runs a new worker on each, with the default layout before and
after every two, and holds each against the mean of those two. Debezium's records have the whole envelope of its
Postgres connector. As they have a time, the default that they are held against has the same one.
"""

import argparse
import base64
import contextlib
import json
import sys
from collections import defaultdict
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

import msgspec

from benchmarks import harness
from benchmarks.compare.contenders import Contender, running
from benchmarks.harness import note, print_table, spread
from benchmarks.scaling import made_up_events
from tests.support.foreign import avro_writer
from tests.support.registry import LoopbackRegistry

FIRST_MS = 1_700_000_000_000
CONNECT_TYPES = {str: "string", int: "int64", float: "double", type(None): "string"}
encode = msgspec.json.encode


def flat(event):
    return {"id": event["id"], **event["features"], "label": event["label"]}


def nested(event):
    items = list(event["features"].items())
    return event | {"features": {"order": dict(items[::2]), "customer": {"usual": dict(items[1::2])}}}


def time_of(event):
    return FIRST_MS + int(event["id"])


def change(event, row=flat):
    """A change event as Debezium 3's Postgres connector writes it."""
    ms, lsn = time_of(event), 22_982_544 + 168 * int(event["id"])
    times = {"ts_ms": ms, "ts_us": ms * 1000 + 933, "ts_ns": ms * 10**6 + 933_000}
    source = {"version": "3.7.1.Final", "connector": "postgresql", "name": "shop", "snapshot": "false", "db": "shop"}
    source |= {"sequence": f'["{lsn - 168}","{lsn}"]', **times, "schema": "public", "table": "orders"}
    source |= {"txId": lsn // 168, "lsn": lsn, "xmin": None, "origin": None, "origin_lsn": None}
    return {"before": None, "after": row(event), "source": source, "transaction": None, "op": "c", **times}


def connect_schema(value, name=None):
    field = {"optional": True, "field": name}
    if name == "price":
        return {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "6"}} | field
    if not isinstance(value, dict):
        return {"type": CONNECT_TYPES[type(value)]} | field
    return {"type": "struct", "fields": [connect_schema(own, key) for key, own in value.items()]} | field


def with_schema(payload):
    return {"schema": connect_schema(payload | {"before": payload["after"]}), "payload": payload}


def with_decimal(event):
    row = flat(event)
    return row | {"price": base64.b64encode(round(row.pop("f0") * 10**6).to_bytes(4, signed=True)).decode()}


def one_in_a_hundred(odd):
    return lambda event: odd if int(event["id"]) % 100 == 50 else encode(event)


class Case(NamedTuple):
    title: str
    write: Callable | None = encode
    records: dict | None = None
    against: str = "default"
    command: tuple[str, ...] = harness.command_of()


FLAT, DEBEZIUM = {"events": {"features": "."}}, {"events": {"envelope": "debezium"}}
DEFAULTS = {
    "default": Case("Default"),
    "timed": Case("Default, with a time", lambda event: encode(event | {"time": time_of(event)})),
}
CASES = {
    "flat": Case("Flat JSON", lambda event: encode(flat(event)), FLAT),
    "nested": Case("Nested features", lambda event: encode(nested(event))),
    "avro": Case("Avro", None, {"events": {"features": ".", "format": "avro"}}),
    "copied": Case("Default, with two `copy_fields`", records={"predictions": {"copy_fields": ["id", "features.f0"]}}),
    "bad": Case("One bad record in a hundred", one_in_a_hundred(b'{"id": "1", "features": {"f0": 1.5, oops')),
    "tombstones": Case("One tombstone in a hundred", one_in_a_hundred(None)),
    "arrow": Case("Default, read by PyArrow", command=(sys.executable, "-m", "benchmarks.arrow_worker")),
    "debezium": Case("Debezium", lambda event: encode(change(event)), DEBEZIUM, "timed"),
    "schema": Case("Debezium, with its schema", lambda event: encode(with_schema(change(event))), DEBEZIUM, "timed"),
    "decimal": Case(
        "Debezium, with its schema and a decimal",
        lambda event: encode(with_schema(change(event, with_decimal))),
        DEBEZIUM,
        "timed",
    ),
}


class Runs:
    """Fills each case's topic when it is first run, and keeps it."""

    def __init__(self, bench, registry, stack, arguments):
        self._bench, self._registry, self._stack, self._arguments = bench, registry, stack, arguments
        self._keys, values = made_up_events(arguments.features)
        self._events, self._topics = list(map(json.loads, values)), {}

    def rate(self, name):
        case, arguments = (DEFAULTS | CASES)[name], self._arguments
        sections = {"model": {"task": "binary", "learner": arguments.learner}, "records": case.records or {}}
        if not case.write:
            sections["schema_registry"] = {"url": self._registry.url}
        with running(self._bench, Contender(case.title, sections, command=case.command), self._topic(case)) as (
            own,
            watch,
        ):
            rate = watch.throughput(arguments.seconds, arguments.records).records_per_s
            counts = [own.workers[0].metric(counter) for counter in ("dead_letters_total", "predictions_total")]
        if counts[0] > counts[1] / 50:
            raise RuntimeError(f"{name}: records were refused:\n{own.workers[0].output()[-2000:]}")
        note(f"{name}: {rate:,.0f} records/s")
        return rate

    def _topic(self, case):
        if case.write not in self._topics:
            source = self._stack.enter_context(self._bench.deployment())
            write = case.write or self._avro_writer(source.topics.events)
            harness.fill(source, self._keys, list(map(write, self._events)), self._arguments.records)
            self._topics[case.write] = source.topics.events
        return self._topics[case.write]

    def _avro_writer(self, topic):
        fields = {"id": "string", **dict.fromkeys(self._events[0]["features"], "double"), "label": ["null", "int"]}
        write = avro_writer(self._registry, fields, topic)
        return lambda event: write(flat(event))


def run_round(runs, names, rates, shares):
    for default in DEFAULTS:
        own = [name for name in names if CASES[name].against == default]
        before = own and runs.rate(default)
        for start in range(0, len(own), 2):
            pair, after = {name: runs.rate(name) for name in own[start : start + 2]}, runs.rate(default)
            for name, rate in pair.items():
                rates[name].append(rate)
                shares[name].append(2 * rate / (before + after))
            before = after


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--learner", choices=("auto", "dualsgd"), default="auto")
    parser.add_argument("--features", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2.5, help="the length of a timed run (%(default)s)")
    parser.add_argument("--records", type=int, default=1_000_000, help="each backlog (%(default)s)")
    harness.add_broker_option(parser)
    arguments = parser.parse_args()
    rates, shares = defaultdict(list), defaultdict(list)
    with harness.open_bench(arguments.broker) as bench, LoopbackRegistry() as registry, contextlib.ExitStack() as stack:
        print(harness.hardware(), bench.description)
        runs = Runs(bench, registry, stack, arguments)
        note("Filling the topics and warming up")
        for name in dict.fromkeys([*(CASES[name].against for name in arguments.cases), *arguments.cases]):
            runs.rate(name)
        for _ in range(arguments.rounds):
            run_round(runs, arguments.cases, rates, shares)
    print_table(
        f"`{arguments.learner}` on {arguments.features} features: medians, with the range of the rounds.",
        ["Records", "Records/s", "Of the default's"],
        [[CASES[name].title, f"{median(rates[name]):,.0f}", spread(shares[name], ".2f")] for name in arguments.cases],
    )


if __name__ == "__main__":
    main()
