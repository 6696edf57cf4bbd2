"""A stream with every sort of field: ids, a code, text, tags, dates, a number and the record's time."""

from datetime import UTC, datetime

import numpy as np

from streamlearn.config.settings import FeaturesConfig, LateLabelsConfig, ModelConfig, ShardSettings

START_S = 1_700_000_000
WORDS = ["refund", "gift", "urgent", "Größe", "退货", "b52", "please", "thanks", "delivery", "🙂"]
TAGS = ["new", "sale", "bulk", "fragile", "import"]


def shop_settings(task="binary", *, late=None, **features):
    """`late` holds the keys of `late_labels`, and turns it on."""
    return ShardSettings(
        model=ModelConfig(task=task),
        features=FeaturesConfig(**{"categorical": ("zip",), "entities": ("customer", "zip")} | features),
        late_labels=LateLabelsConfig(enabled=late is not None, **(late or {})),
    )


def shop_events(task, count, seed=0, first_id=0):
    """Labelled events ten minutes apart, each lacking a few of its fields."""
    random, events = np.random.default_rng(seed), []
    for at in range(first_id, first_id + count):
        merchant, note = int(random.integers(30)), random.choice(WORDS, random.integers(1, 6)).tolist()
        joined = datetime.fromtimestamp(START_S - int(random.integers(10**8)), UTC)
        features = {
            "amount": round(float(random.lognormal(3)), 2),
            "customer": f"customer-{random.integers(40)}",
            "merchant": f"merchant-{merchant}",
            "zip": int(random.integers(10_000, 10_012)),
            "note": " ".join(note),
            "tags": random.choice(TAGS, random.integers(3), replace=False).tolist(),
            "joined": joined.strftime(random.choice(["%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M"])),
            "request": f"request-{at}",
        }
        value = merchant % 3 + 2 * ("refund" in note) + random.normal(0, 0.3)
        label = {"binary": int(value > 1.5), "multiclass": f"c{round(value)}", "regression": float(np.exp(value))}[task]
        kept = {name: own for name, own in features.items() if random.random() > 0.05}
        events.append({"id": str(at), "features": kept, "time": START_S + 600 * at, "label": label})
    return events


def with_late_labels(events, delay):
    """Each label follows `delay` events after its own. Every seventh stays in its event."""
    records = []
    for at, event in enumerate(events):
        records.append(event if at % 7 == 0 else {key: value for key, value in event.items() if key != "label"})
        if at >= delay and (at - delay) % 7:
            records.append(
                {"id": events[at - delay]["id"], "label": events[at - delay]["label"], "time": event["time"]}
            )
    return records
