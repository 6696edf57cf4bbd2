"""`auto` on events with ids and entities, beside Quix Streams with Vowpal Wabbit or with River. Linux only.

    python -m benchmarks.entities [--streams amazon-access fraud-handbook] [--rounds N]

All catch up on the same backlog on real Kafka, as in `benchmarks.compare`, and each event has its label with it. A file
is too short for that, so it is repeated with new ids and later times, and a model never meets an event twice.
"""

import argparse
import csv
import gzip
import itertools
import json
from collections import defaultdict
from statistics import median

import msgspec

from benchmarks import harness
from benchmarks.compare.contenders import Contender, peer_versions, peers_python, running
from benchmarks.harness import DATA_DIR, interleaved, note, print_table, ratios, spread

FOLDER = DATA_DIR / "company"
STREAMS = ("amazon-access", "fraud-handbook")
PEERS = {"vowpal wabbit": "Quix + Vowpal Wabbit", "hashed": "Quix + River's hashed logistic regression"}
# Above every id in these files.
ID_STEP = 10**6


def events_of(name, categorical):
    """Without end."""
    with gzip.open(FOLDER / f"{name}.csv.gz", "rt", newline="") as file:
        rows = [{key: json.loads(value) for key, value in row.items()} for row in csv.DictReader(file)]
    span_s = rows[-1].get("time", 0) - rows[0].get("time", 0)
    for number in itertools.count():
        turn, row = divmod(number, len(rows))
        features = {key: value + ID_STEP * turn * (key in categorical) for key, value in rows[row].items()}
        time = {"time": features.pop("time") + span_s * turn} if span_s else {}
        yield msgspec.json.encode({"id": str(number), **time, "label": features.pop("label"), "features": features})


def measure(bench, name, arguments):
    about = json.loads((FOLDER / "index.json").read_text())[name]
    features = {"categorical": about["categorical"], "entities": about["entities"]}
    contenders = {"auto": Contender("auto", {"model": {"task": "binary"}, "features": features})}
    contenders |= {
        model: Contender(title, peer_model=model, categorical=about["categorical"]) for model, title in PEERS.items()
    }
    rates, count = defaultdict(list), arguments.records
    with bench.deployment() as source:
        values = list(itertools.islice(events_of(name, about["categorical"]), count))
        harness.fill(source, [b"%d" % number for number in range(count)], values, count)
        for own in ["auto", *interleaved(list(contenders), arguments.rounds)]:
            with running(bench, contenders[own], source.topics.events) as (_, watch):
                rates[own].append(watch.throughput(arguments.seconds, count).records_per_s)
            note(f"{name}, {own}: {rates[own][-1]:,.0f} records/s")
    # That run only warmed the broker up.
    del rates["auto"][0]
    faster = max(PEERS, key=lambda peer: median(rates[peer]))
    ratio = spread(ratios(rates["auto"], rates[faster]), ".1f")
    return [name, *(f"{median(rates[own]):,.0f}" for own in contenders), ratio]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--streams", nargs="+", choices=STREAMS, default=STREAMS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=4, help="the length of a timed run (%(default)s)")
    parser.add_argument("--records", type=int, default=600_000, help="the backlog (%(default)s)")
    harness.add_broker_option(parser)
    arguments = parser.parse_args()
    if not FOLDER.is_dir():
        parser.error(f"{DATA_DIR} has no company/: set STREAMLEARN_DATA")
    peers_python()
    with harness.open_bench(arguments.broker) as bench:
        print(harness.hardware(), bench.description, peer_versions())
        rows = [measure(bench, name, arguments) for name in arguments.streams]
    header = ["Stream", "`auto`", *PEERS.values(), "Times the faster peer"]
    print_table("Records a second: medians, and the ratio's range over the rounds.", header, rows)


if __name__ == "__main__":
    main()
