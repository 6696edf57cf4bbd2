"""What the library takes for one event at a time, beside LightGBM and River."""

import contextlib
import gc
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from river import linear_model, preprocessing

import streamlearn
from benchmarks.contenders import PEERS, peers_python
from benchmarks.measuring import in_turns, note, ratio, seconds_of, spreads
from benchmarks.offline import checkpoint_of, column
from benchmarks.streams import data_file, read_rows
from streamlearn.estimators.river import Classifier
from tests.support.shop import shop_events


def public_rows(name, value_of, count):
    rows = read_rows(data_file(name))[:count]
    labels = [row.pop("label") == "1" for row in rows]
    return [{field: value_of(cell) for field, cell in row.items()} for row in rows], labels


def text_rows(count):
    events = shop_events("binary", count)
    return [event["features"] for event in events], [bool(event["label"]) for event in events]


# Each gives at most so many rows with their labels, and has River's step before its regression if it has peers.
CASES = {
    "numbers": (partial(public_rows, "streams/cod-rna.csv.gz", float), preprocessing.StandardScaler),
    "ids": (
        partial(public_rows, "company/amazon-access.csv.gz", "r{}".format),
        partial(preprocessing.OneHotEncoder, drop_zeros=True),
    ),
    "text": (text_rows, None),
}


@contextlib.contextmanager
def lightgbm_timer(folder, rows, labels):
    """Gives a function that returns LightGBM's seconds for the rows past the last label. Strings become codes."""
    names = list(rows[0])
    categorical = [place for place, name in enumerate(names) if isinstance(rows[0][name], str)]
    columns = [
        np.unique(column(rows, name, str), return_inverse=True)[1] if place in categorical else column(rows, name)
        for place, name in enumerate(names)
    ]
    given = folder / "stream.npz"
    np.savez(given, features=np.column_stack(columns).astype(float), labels=labels, categorical=categorical)
    command = [peers_python(), PEERS / "one_row.py", given]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:

        def timer():
            print(file=child.stdin, flush=True)
            return float(child.stdout.readline() or sys.exit("LightGBM ended without an answer"))

        yield timer


def predict_each(predictor, rows):
    for row in rows:
        predictor.predict_proba([row])


def learning_seconds(new_model, rows, labels):
    model = new_model()

    def job():
        for row, label in zip(rows, labels, strict=True):
            model.predict_proba_one(row)
            model.learn_one(row, label)

    return seconds_of(job)


def compared(timers, count, rounds):
    """Each timer returns its seconds for `count` events. The first is streamlearn's, and any other is a peer's."""
    # Neither side pays for the collector's looking through the rows.
    gc.freeze()
    runs = in_turns(lambda timer: {"us": 1e6 * timer() / count}, timers, rounds)
    ours, *peers = timers
    return {"events": count} | spreads(runs) | {f"over_{peer}": ratio(runs, "us", ours, peer) for peer in peers}


def predicting(rows, labels, has_peer, rounds):
    """The rows that have labels are learned, and the rest are asked for."""
    asked = rows[len(labels) :]
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        predictor = streamlearn.load(checkpoint_of(Path(name), rows[: len(labels)], labels))
        timers = {"streamlearn": partial(seconds_of, predict_each, predictor, asked)}
        if has_peer:
            timers["lightgbm"] = stack.enter_context(lightgbm_timer(Path(name), rows, labels))
        return compared(timers, len(asked), rounds)


def learning(rows, labels, encoder, rounds):
    models = {
        "streamlearn": partial(Classifier, task="binary"),
        "river": lambda: encoder() | linear_model.LogisticRegression(),
    }
    timers = {side: partial(learning_seconds, new_model, rows, labels) for side, new_model in models.items()}
    return compared(timers, len(rows), rounds)


def one_event(cases=CASES, predict=True, learn=True, trained=20_000, asked=2000, events=50_000, rounds=5):
    """The time to predict one row against LightGBM's, and to predict and learn one against River's.

    `predict` is a loaded checkpoint's `predict_proba` on a dict, against 100 trees on an array that is ready, with its
    ids as codes. Both have learned the same --trained events, and go through the next --asked.

    `learn` is `predict_proba_one` and `learn_one` with a new model in each round, against River's logistic regression
    behind a scaler or a one-hot encoder.

    The numbers are cod-rna, and the ids are amazon-access as strings, which ends after 32,769 events. The text is made
    up and has ids, tags and dates too. It has no peer, and is only predicted.
    """
    figures = {}
    for name, (make, encoder) in cases.items():
        figures[name] = {}
        if predict:
            note(f"{name}: predicting")
            rows, labels = make(trained + asked)
            if len(rows) <= trained:
                sys.exit(f"{name} has only {len(rows):,} events: lower --trained")
            figures[name]["predict"] = predicting(rows, labels[:trained], encoder is not None, rounds)
        if learn and encoder:
            note(f"{name}: learning")
            figures[name]["learn"] = learning(*make(events), encoder, rounds)
    return figures
