"""Whether the verdicts and the field alarms can be trusted, and what they cost."""

import itertools
import statistics
from functools import partial

import numpy as np

from benchmarks.bench import AUTO, open_bench
from benchmarks.contenders import Worker, catch_up
from benchmarks.measuring import in_turns, note, ratio, spreads
from benchmarks.offline import evaluate
from benchmarks.streams import encoded, id_events, number_events, public_streams, read_rows
from tests.support.contests import CONTESTS, first_verdict

# By stream: a field that the model relies on for each kind of planted change.
PLANTED = {
    "amazon-access": {"missing": "MGR_ID", "category": "ROLE_DEPTNAME"},
    "bitcoin-otc": {"missing": "ratee", "category": "ratee"},
    "chicago-taxi": {"unit": "pickup_latitude", "missing": "dropoff_latitude", "category": "dropoff_community_area"},
    "fraud-handbook": {"unit": "amount", "missing": "amount", "category": "terminal"},
    "house-sales": {"unit": "sqft_living", "missing": "grade", "category": "zipcode"},
    "product-titles": {"missing": "title", "category": "title"},
    "retail-returns": {"unit": "unit_price", "missing": "quantity", "category": "stock_code"},
    "sms-spam": {"missing": "message", "category": "message"},
}
AFFECTED_EVENTS = 1000
STREAMS = {"numbers": lambda _: number_events(), "ids": id_events}


def verdicts(contests=CONTESTS, runs=1000, labels=50_000, better_runs=100):
    """How often one of two equally good models is declared the winner, looking after every label.

    Then the labels that it takes to find a loss that is 5% lower, of at most ten times as many.
    """
    figures = {}
    for name, contest in contests.items():
        note(name)
        false = sum(first_verdict(contest, seed, labels, gain=0)[0] != 0 for seed in range(runs))
        leads, counts = zip(*(first_verdict(contest, s, 10 * labels, 0.05) for s in range(better_runs)), strict=True)
        figures[name] = {
            "false_winners": false / runs,
            "found": leads.count(1) / better_runs,
            "wrong": leads.count(-1) / better_runs,
            "median_labels": statistics.median(counts),
            "labels_for_nine_in_ten": float(np.quantile(counts, 0.9)),
        }
    return figures


def planted(rows, kind, field):
    """The first three fifths of the rows, and then so many that are affected. A new category takes every other row."""
    start = 3 * len(rows) // 5
    changed, affected = rows[:start], 0
    for at, row in enumerate(rows[start:]):
        if row[field] and (kind != "category" or at % 2):
            value = float(row[field]) * 100 if kind == "unit" else "new" if kind == "category" else ""
            row, affected = row | {field: value}, affected + 1
        changed.append(row)
        if affected == AFFECTED_EVENTS:
            break
    return changed, start


def field_alarms(only=()):
    """The fields that `evaluate` names on each company stream, and whether it names a change that is planted there."""
    figures = {}
    for name, stream in public_streams("company", only=only).items():
        note(name)
        rows = read_rows(stream["path"])
        warnings = evaluate(stream, rows)[0]["warnings"]
        figures[name] = {"alarms": [text for text in warnings if text.startswith("The field") or "label away" in text]}
        for kind, field in PLANTED.get(name, {}).items():
            changed, start = planted(rows, kind, field)
            shifts = evaluate(stream, changed)[0]["shifts"]
            figures[name][kind] = any(shift["field"] == field and shift["last_event"] > start for shift in shifts)
    return figures


def with_evidence(events):
    """Each event also has a city, a channel and the incumbent's probability."""
    random = np.random.default_rng(0)
    draws = zip(
        *(random.zipf(1.5, 997).tolist(), random.integers(4, size=997).tolist(), random.random(997)), strict=True
    )
    for event, (city, channel, chance) in zip(events, itertools.cycle(draws)):
        features = event["features"] | {"city": f"city-{city % 40}", "channel": f"channel-{channel}"}
        yield event | {"features": features, "theirs": round(float(chance), 4)}


def monitor_cost(streams=STREAMS, learner="auto", records=1_000_000, rounds=5):
    """A worker's throughput with a comparison, two segment fields and the field watch, over that without them."""
    figures, model = {}, AUTO | {"learner": learner}
    monitored = {"records": {"events": {"compare": "theirs"}}, "quality": {"segments": ["city", "channel"]}}
    with open_bench() as bench:
        for name, make in streams.items():
            sections = {"model": model, "features": {"entities": ["customer"] * (name == "ids" and learner == "auto")}}
            workers = {
                "with": Worker(sections | monitored),
                "without": Worker(sections | {"quality": {"watch_fields": False}}),
            }
            with bench.backlog(encoded(with_evidence(make(records))), records) as source:
                runs = in_turns(partial(catch_up, bench, backlog=records, events=source.topics.events), workers, rounds)
            figures[name] = spreads(runs) | {
                "ratio": {key: ratio(runs, key, "with", "without") for key in runs["with"]}
            }
    return figures
