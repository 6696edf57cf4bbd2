"""The records that benchmarks run on: public data sets, and made-up events."""

import csv
import gzip
import json
import os
import sys
from pathlib import Path

import msgspec
import numpy as np

from streamlearn.datafiles import open_events

CHECKOUT = Path(__file__).resolve().parents[1]
FIRST_MS = 1_700_000_000_000
MAX_DISTINCT_EVENTS = 50_000
MAX_DISTINCT_VALUES = 4_000_000
SYLLABLES = [first + second for first in "bdfgklmnprst" for second in "aeiou"]


def data_file(name):
    """Ends the program if the file is missing."""
    path = Path(os.environ.get("STREAMLEARN_DATA") or CHECKOUT.parent / "shared" / "data", name).resolve()
    if not path.is_file():
        sys.exit(f"{path} is missing: set STREAMLEARN_DATA to the data sets' folder")
    return path


def read_json(name):
    return json.loads(data_file(name).read_text())


def read_rows(path):
    with gzip.open(path, "rt", newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_events(path):
    """The values that `streamlearn produce` would send."""
    with open_events(path) as file:
        return [value for chunk in file for value in chunk.values]


def public_streams(*folders, only=(), task=None):
    """By name, each stream's entry in its folder's index, with its `path`."""
    streams = {}
    for folder in folders:
        for name, entry in read_json(f"{folder}/index.json").items():
            if task in (None, entry["task"]):
                streams[name] = entry | {"path": data_file(f"{folder}/{name}.csv.gz")}
    if unknown := [name for name in only if name not in streams]:
        sys.exit(f"There is no stream {unknown[0]!r}. Choose from {', '.join(streams)}.")
    return {name: streams[name] for name in only or streams}


def events_of(rows, labels):
    names = [f"f{column}" for column in range(rows.shape[1])]
    for number, (row, label) in enumerate(zip(rows, labels.tolist(), strict=True)):
        yield {"id": str(number), "features": dict(zip(names, row.tolist(), strict=True)), "label": label}


def number_events(features=8, classes=2):
    """A noisy linear problem, so that a learner never runs out of mistakes to learn from. It may be repeated."""
    random = np.random.default_rng(0)
    count = min(MAX_DISTINCT_EVENTS, MAX_DISTINCT_VALUES // features)
    rows = random.normal(size=(count, features)).round(6)
    scores = rows @ random.normal(size=(features, classes)) / np.sqrt(features)
    labels = np.argmax(scores + 0.5 * random.normal(size=scores.shape), axis=1)
    return list(events_of(rows, labels))


def id_events(count, first=0):
    """Payments with a time. Three in four bring a new customer, and the others have one of the last thousand."""
    random = np.random.default_rng(first)
    numbers = np.arange(first, first + count)
    customers = numbers - numbers // 4 - (numbers % 4 == 3) * random.integers(1, 1000, count)
    shops = random.zipf(1.3, count) % 5000
    amounts = random.lognormal(3, 1, count).round(2)
    labels = random.random(count) < 0.05 + 0.3 * (shops % 7 == 0) + 0.3 * (customers % 5 == 0)
    columns = (column.tolist() for column in (numbers, customers, shops, amounts, labels))
    for number, customer, shop, amount, label in zip(*columns, strict=True):
        features = {"customer": f"c{customer}", "shop": f"s{shop}", "amount": amount}
        yield {"id": number, "features": features, "time": FIRST_MS + 100 * number, "label": int(label)}


def short_texts(random, count):
    """Two to six made-up words each, of which a few are common and most are rare."""
    words = np.array([first + second for first in SYLLABLES for second in SYLLABLES])
    drawn = words[random.zipf(1.3, (count, 6)) % len(words)].tolist()
    return [" ".join(row[:length]) for row, length in zip(drawn, random.integers(2, 7, count), strict=True)]


def mixed_rows(count):
    """Rows of six numbers, two ids, a date and a short text, and a noisy target that depends on each sort of field."""
    random = np.random.default_rng(0)
    numbers = random.normal(size=(count, 6)).round(4)
    customers, shops = random.integers(20_000, size=count), random.zipf(1.3, count) % 500
    days, texts = random.integers(730, size=count), short_texts(random, count)
    columns = {f"n{place}": numbers[:, place].tolist() for place in range(6)} | {
        "customer": [f"c{customer}" for customer in customers],
        "shop": [f"s{shop}" for shop in shops],
        "ordered": (np.datetime64("2023-01-01") + days).astype(str).tolist(),
        "note": texts,
    }
    targets = numbers[:, 0] + numbers[:, 1] * numbers[:, 2] + (shops % 3 == 0) + 0.5 * (days % 7 == 0)
    targets += np.array(["babi" in text for text in texts]) + 0.5 * random.normal(size=count)
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)], targets.round(4)


def encoded(events):
    return [msgspec.json.encode(event) for event in events]


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def write_json_lines(path, rows):
    path.write_bytes(msgspec.json.Encoder().encode_lines(rows))
