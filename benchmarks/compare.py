"""streamlearn beside a bare Kafka loop, and beside Quix Streams with River or Vowpal Wabbit.

All read the same JSON records and write in transactions, with the worker's commit interval and client properties.
The first use installs the peers into the user's cache folder.
"""

import itertools
import json
from functools import partial
from statistics import fmean

from benchmarks.bench import AUTO, open_bench
from benchmarks.chart import draw_chart
from benchmarks.contenders import AUTO_WORKER, BARE_LOOP, PAPER_WORKER, Peer, Worker, catch_up, running
from benchmarks.measuring import in_turns, note, ratio, spreads
from benchmarks.streams import data_file, encoded, public_streams, read_events, read_rows

CONTENDERS = {
    "bare": BARE_LOOP,
    "logistic": Peer("logistic"),
    "forest": Peer("forest"),
    "dualsgd": PAPER_WORKER,
    "auto": AUTO_WORKER,
}
RIVALS = (("dualsgd", "bare"), ("dualsgd", "logistic"), ("auto", "bare"), ("auto", "forest"))
# Above every id in the streams.
ID_STEP = 10**6


def mistakes(bench, contender, topic, values):
    """Whether each of the topic's first events, which are `values`, was predicted wrongly."""
    with running(bench, contender, events=topic) as (deployment, watch):
        watch.wait_for(len(values))
        deployment.workers[0].stop()
        messages = deployment.read_at_least(deployment.topics.predictions, len(values))
    wrong = []
    for value, message in zip(values, messages, strict=False):
        event, prediction = json.loads(value), json.loads(message.value())
        if event["id"] != prediction["id"]:
            raise RuntimeError(f"a record was lost or repeated: {prediction} answers {event}")
        wrong.append(prediction["prediction"] != event["label"])
    return wrong


def compare(contenders=CONTENDERS, records=4_000_000, seconds=3.0, rounds=5, prefix=50_000, chart=None):
    """Throughput and mistakes on cod-rna, beside a bare Kafka loop and Quix Streams with River.

    The backlog repeats the file. The forest is scored on the first --prefix records alone, and is timed while its
    trees are still small and quick. --chart names an SVG or PNG file to draw.
    """
    values = read_events(data_file("paper/cod-rna.csv.gz"))[:records]
    with open_bench() as bench, bench.backlog(values, records) as source:
        topic = source.topics.events
        runs = in_turns(partial(catch_up, bench, backlog=records, seconds=seconds, events=topic), contenders, rounds)
        figures = spreads(runs)
        for name, contender in contenders.items():
            if contender is not BARE_LOOP:
                note(f"Scoring {name}")
                wrong = mistakes(bench, contender, topic, values[:prefix] if name == "forest" else values)
                figures[name]["mistakes_in_prefix"] = fmean(wrong[:prefix])
                figures[name]["mistakes"] = fmean(wrong) if len(wrong) == len(values) else None
    for name, rival in RIVALS:
        if name in runs and rival in runs:
            figures[name][f"against_{rival}"] = ratio(runs, "records_per_s", name, rival)
    if chart:
        draw_chart(figures, prefix, chart)
    return figures


def without_end(stream):
    """Repeats a stream with new ids and later times, so that a model never meets an event twice."""
    rows = [{key: json.loads(cell) for key, cell in row.items()} for row in read_rows(stream["path"])]
    span_s = rows[-1].get("time", 0) - rows[0].get("time", 0)
    for number in itertools.count():
        turn, place = divmod(number, len(rows))
        features = dict(rows[place])
        for name in stream["categorical"]:
            features[name] += ID_STEP * turn
        time = {"time": features.pop("time") + span_s * turn} if span_s else {}
        yield {"id": str(number), **time, "label": features.pop("label"), "features": features}


def entities(only=("amazon-access", "fraud-handbook"), records=600_000, seconds=4.0, rounds=5):
    """Throughput on ids with entities, beside Quix Streams with Vowpal Wabbit or River. All cells must be numbers."""
    figures, streams = {}, public_streams("company", only=only)
    with open_bench() as bench:
        for name, stream in streams.items():
            features = {"categorical": stream["categorical"], "entities": stream["entities"]}
            peers = {model: Peer(model, stream["categorical"]) for model in ("vowpal_wabbit", "hashed")}
            contenders = {"auto": Worker({"model": AUTO, "features": features}), **peers}
            with bench.backlog(encoded(itertools.islice(without_end(stream), records)), records) as source:
                measure = partial(catch_up, bench, backlog=records, seconds=seconds, events=source.topics.events)
                runs = in_turns(measure, contenders, rounds)
            figures[name] = spreads(runs)
            for peer in peers:
                figures[name]["auto"][f"against_{peer}"] = ratio(runs, "records_per_s", "auto", peer)
    return figures
