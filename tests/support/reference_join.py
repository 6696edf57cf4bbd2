"""The rules of docs/late-labels.md in plain dictionaries, one record at a time."""

from collections import Counter

import numpy as np
from msgspec.structs import replace

from streamlearn.compiled.hashing import hash_texts
from streamlearn.config.settings import LateLabelsConfig
from streamlearn.records import Reason
from streamlearn.shard.shard import Shard
from tests.support.batches import Record, apply

TTL_MS = 1000


class Dictionaries:
    """The join without a window, around a shard of these settings that knows only inline labels."""

    def __init__(self, settings, most):
        self.shard, self.most = Shard(settings), most
        self.class_limit = {"binary": 2, "multiclass": 256, "regression": None}[settings.model.task]
        self.events, self.labels, self.completed = {}, {}, {}
        self.now, self.times = -np.inf, [-np.inf] * 4
        self.classes, self.counts = set(), Counter()
        self.predictions, self.rejections, self.dead_letters = {}, [], []

    def refuses(self, label):
        return len(self.classes) == self.class_limit and label not in self.classes

    def take(self, offset, record):
        if record.features is None and record.id is None:
            return self.rejections.append((offset, Reason.MISSING_ID))
        if record.label is not None and self.refuses(record.label):
            return self.rejections.append((offset, Reason.UNKNOWN_CLASS))
        since = self.tell_time(record.time_ms)
        self.drop("expired", lambda _, oldest: oldest["since"] < self.now - TTL_MS)
        self.pair(offset, record, None if record.id is None else str(record.id), since)
        return self.drop("overflowed", lambda waiting, _: len(waiting) > self.most)

    def tell_time(self, time, events=True):
        self.times.append(time)
        self.now = max(self.now, min(self.times[-5:]))
        if time <= self.now + TTL_MS / 10:
            self.now = max(self.now, time)
        since = max(self.now, time)
        for entry in [*(self.events.values() if events else ()), *self.labels.values(), *self.completed.values()]:
            entry["since"] = min(entry["since"], since)
        return since

    def drop(self, why, is_due, events=True):
        for name, waiting in (
            ("events", self.events if events else {}),
            ("labels", self.labels),
            ("ids", self.completed),
        ):
            while waiting and is_due(waiting, next(iter(waiting.values()))):
                entry = waiting.pop(next(iter(waiting)))
                self.counts[f"{why}_{name}"] += 1
                if name == "labels":
                    self.dead_letters.append((entry["offset"], Reason.UNMATCHED_LABEL))

    def pair(self, offset, record, key, since):
        is_event, label = record.features is not None, record.label
        early = self.labels.pop(key, None) if is_event else None
        if early and self.refuses(early["label"]):
            self.dead_letters.append((early["offset"], Reason.UNKNOWN_CLASS))
            early = None
        if label is not None and (first := early or self.completed.get(key) or self.labels.get(key)):
            if first["label"] == label:
                self.counts["duplicate_labels"] += 1
            else:
                self.too_late(offset)
            label = None
        label = early["label"] if early else label
        repeated = is_event and (key in self.events or key in self.completed)
        self.counts["repeated_events"] += repeated
        if is_event:
            own_label = None if repeated else label
            self.predictions |= apply(self.shard, [Record(record.features, own_label)], offset).predictions
            if own_label is not None:
                return self.complete(key, self.predictions[offset][0], label, since)
            if key is not None and not repeated:
                self.events[key] = {"since": since, "features": record.features, "offset": offset}
        if label is not None and key in self.events:
            event = self.events.pop(key)
            apply(self.shard, [Record(event["features"], label)])
            self.complete(key, self.predictions[event["offset"]][0], label, since)
        elif label is not None:
            self.labels[key] = {"since": since, "label": label, "offset": offset}
        return None

    def too_late(self, offset):
        self.counts["too_late_labels"] += 1
        self.rejections.append((offset, Reason.LATE_LABEL))

    def complete(self, key, served, label, since):
        self.classes.add(label)
        self.counts["labels"] += 1
        if self.class_limit:
            self.counts["mistakes"] += served != label
        else:
            self.counts["absolute_error"] += abs(served - label)
        if key is not None:
            self.completed[key] = {"since": since, "label": label}


class Windows(Dictionaries):
    """With a window, which is as long as the time to live. Classes must be declared."""

    def __init__(self, settings, most, default):
        super().__init__(replace(settings, late_labels=LateLabelsConfig(default=default)), most)
        self.default, self.classes = default, set(settings.model.classes or ())
        self.class_limit = len(self.classes) or None
        self.latest_label, self.is_behind = -np.inf, False

    def take(self, offset, record):
        is_event = record.features is not None
        if not is_event and record.id is None:
            return self.rejections.append((offset, Reason.MISSING_ID))
        if record.label is not None and self.refuses(record.label):
            return self.rejections.append((offset, Reason.UNKNOWN_CLASS))
        since = self.tell_time(record.time_ms, events=is_event)
        self.latest_label = min(self.latest_label if is_event else max(self.latest_label, record.time_ms), self.now)
        self.is_behind = self.is_behind if is_event else self.now - self.latest_label > TTL_MS / 10
        closing = min(self.latest_label if self.is_behind else self.now, record.time_ms)
        for key in [key for key, event in self.events.items() if event["since"] + TTL_MS < closing]:
            self.close(key, since)
        if is_event:
            self.drop("expired", lambda _, old: old["since"] + TTL_MS < min(self.now, record.time_ms), events=False)
        self.pair(offset, record, f"\0{record.partition}:{offset}" if record.id is None else str(record.id), since)
        if len(self.events) > self.most:
            self.thin_out()
        return self.drop("overflowed", lambda waiting, _: len(waiting) > self.most, events=False)

    def pair(self, offset, record, key, since):
        if record.features is not None:
            self.predictions |= apply(self.shard, [Record(record.features)], offset).predictions
            if key in self.events or key in self.completed:
                self.counts["repeated_events"] += 1
            else:
                early = self.labels.pop(key, {"label": None})["label"]
                self.events[key] = {"since": since, "features": record.features, "offset": offset, "label": early}
        if record.label is None:
            return
        known = self.events.get(key) or self.labels.get(key) or self.completed.get(key) or {"label": None}
        is_over = key in self.completed or (key in self.events and record.time_ms > known["since"] + TTL_MS)
        if record.label == (self.default if is_over and known["label"] is None else known["label"]):
            self.counts["duplicate_labels"] += 1
        elif is_over:
            self.too_late(offset)
        else:
            self.counts["corrected_labels"] += known["label"] is not None
            if key in self.events:
                known["label"] = record.label
            else:
                self.labels.pop(key, None)
                self.labels[key] = {"since": since, "label": record.label, "offset": offset}

    def close(self, key, since):
        event = self.events.pop(key)
        label = self.default if event["label"] is None else event["label"]
        if label is None:
            self.counts["expired_events"] += 1
        else:
            self.counts["default_labels"] += event["label"] is None
            apply(self.shard, [Record(event["features"], label)])
            self.complete(key, self.predictions[event["offset"]][0], label, since)
        self.completed[key] = {"since": since, "label": event["label"]}

    def thin_out(self):
        ranks = dict(zip(self.events, map(rank_of, self.events), strict=True))
        while len(self.events) > self.most - self.most // 16:
            highest = max(ranks[key] for key in self.events)
            for key in [key for key in self.events if ranks[key] == highest]:
                self.counts["overflowed_labels"] += self.events.pop(key)["label"] is not None
                self.counts["overflowed_events"] += 1


def rank_of(key):
    """The seven leading binary digits of 52 bits of the id's hash, which ranks as the whole does."""
    value = (int(hash_texts([key])[0, 1]) >> 12) % 2**52 + 1
    dropped = max(value.bit_length() - 7, 0)
    return value >> dropped << dropped
