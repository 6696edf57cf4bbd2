"""Made-up streams in which each positive has a known cause, among fields that say nothing."""

import numpy as np

WORDS = ["please", "send", "order", "today", "thanks", "gift", "blue", "large", "again", "quickly", "box", "home"]


def _numbers(random, count, width):
    return [dict(zip((f"x{at}" for at in range(width)), row, strict=True)) for row in _normal(random, count, width)]


def _normal(random, *shape):
    return random.normal(size=shape).round(3).tolist()


def thresholds(random, count, width=8):
    """Either of two numbers is far out."""
    for features in _numbers(random, count, width):
        yield features, {"x2"} if features["x2"] > 2.55 else set(), {"x5"} if features["x5"] < -2.55 else set()


def product(random, count):
    """Two numbers matter only together."""
    for features in _numbers(random, count, 6):
        yield features, {"x1", "x4"} if features["x1"] * features["x4"] > 2 else set()


def mixed(random, count):
    """A bad merchant, a word, or a large amount."""
    for features in _numbers(random, count, 3):
        merchant, words = int(random.integers(200)), random.choice(WORDS, 4).tolist()
        words += ["voucher"] * (random.random() < 0.01)
        amount = round(float(random.lognormal(3, 0.7)), 2)
        features |= {"merchant": f"m{merchant}", "customer": f"c{random.integers(3000)}", "amount": amount}
        causes = {"merchant": merchant < 2, "note": "voucher" in words, "amount": amount > 100}
        yield features | {"note": " ".join(words)}, {name for name, applies in causes.items() if applies}


def burst(random, count):
    """A card that is used many times within minutes. It needs `card` as an entity, and the events' times."""
    card, left = None, 0
    for features in _numbers(random, count, 3):
        if not left and random.random() < 0.003:
            card, left = random.integers(5000), 10
        is_burst, left = left > 0, max(left - 1, 0)
        yield features | {"card": f"k{card if is_burst else random.integers(5000)}"}, {"card"} if is_burst else set()


STREAMS = {stream.__name__: stream for stream in (thresholds, product, mixed, burst)}


def caused_events(name, count, **options):
    """Labelled events, and for each the fields that made it positive."""
    rows = list(STREAMS[name](np.random.default_rng(0), count, **options))
    causes = [set().union(*own) for _, *own in rows]
    events = [{"id": at, "features": row[0], "label": int(bool(causes[at]))} for at, row in enumerate(rows)]
    if name == "burst":
        events = [event | {"time": 1_700_000_000 + 60 * at} for at, event in enumerate(events)]
    return events, causes
