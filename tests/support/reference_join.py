"""The rules of the late-label join in plain dictionaries, one record at a time."""

from collections import Counter

import numpy as np
from msgspec.structs import replace

from streamlearn.compiled.hashing import hash_texts
from streamlearn.config.settings import LateLabelsConfig
from streamlearn.records import Reason
from streamlearn.shard.shard import Shard
from tests.support.batches import Record, apply

TTL_MS = 1000


class Watermark:
    """For fewer times than it takes to settle."""

    def __init__(self):
        self.times, self.ms = [], -np.inf

    def observe(self, time):
        self.times = sorted([*self.times, time])
        last = len(self.times) - 1
        low, median, high = (self.times[at] for at in (last // 4, last // 2, last - last // 4))
        reach = 100 * (min(median - low, high - median) / max(last / 4, 1))
        kept = self.ms if self.ms - median <= reach else -np.inf
        believed = time if time - median <= reach or time - kept <= reach / 2 else median
        self.ms = max(kept, believed, median)
        return believed


class Dictionaries:
    """The join without a window and with room for all, around a shard of these settings that knows inline labels."""

    def __init__(self, settings, most):
        self.shard, self.most = Shard(settings), most
        self.known = {"binary": {0, 1}}.get(settings.model.task, settings.model.classes)
        self.is_regression = settings.model.task == "regression"
        self.events, self.labels, self.completed = {}, {}, {}
        self.of_events, self.of_labels, self.held_at, self.held_until = Watermark(), Watermark(), None, -np.inf
        self.lone_labels = self.late_run = 0
        self.counts, self.predictions, self.rejections, self.dead_letters = Counter(), {}, [], []

    def take(self, offset, record):
        if record.label is not None and self.known and record.label not in self.known:
            self.rejections.append((offset, Reason.UNKNOWN_CLASS))
            record = record._replace(label=None)
        elif record.features is None and record.id is None:
            self.rejections.append((offset, Reason.MISSING_ID))
            return
        if record.features is None and record.label is None:
            return
        read = self.tell_time(record)
        self.now = self.of_events.ms
        self.believed = read
        labels_until = min(read, self.of_labels.ms, self.held_at if self.now < self.held_until else np.inf)
        due = [key for key, event in self.events.items() if event["since"] + TTL_MS < min(self.now, labels_until)]
        for key in sorted(due, key=lambda key: self.events[key]["since"]):
            self.close(key)
        self.drop("expired", lambda _, oldest: oldest["since"] + TTL_MS < min(self.now, read))
        since = max([record.time_ms, *self.of_events.times, *[self.of_labels.ms] * (record.features is None)])
        self.pair(offset, record, self.key_of(offset, record), since)
        if len(self.events) > self.most:
            self.thin_out()
        self.drop("overflowed", lambda waiting, _: len(waiting) > self.most)

    def key_of(self, offset, record):
        return None if record.id is None else str(record.id)

    def tell_time(self, record):
        read = record.time_ms if record.features is None else self.of_events.observe(record.time_ms)
        self.lone_labels += record.features is None
        if record.label is not None and (record.features is None or self.lone_labels < 10):
            before, read = self.of_labels.ms, min(read, self.of_labels.observe(record.time_ms))
            latest = max(self.of_events.ms, self.of_labels.ms)
            if self.of_events.ms >= self.held_until and before < latest - TTL_MS / 10:
                self.held_at, self.held_until = before, latest + TTL_MS / 10
            self.held_until = min(self.held_until, latest + TTL_MS / 10)
            # These records have no time of their own.
            return min(read, self.of_labels.ms, self.held_at if self.of_events.ms < self.held_until else np.inf)
        return read

    def close(self, key):
        del self.events[key]
        self.counts["expired_events"] += 1

    def drop(self, why, is_due):
        for name, waiting in (("labels", self.labels), ("ids", self.completed)):
            while waiting and is_due(waiting, next(iter(waiting.values()))):
                entry = waiting.pop(next(iter(waiting)))
                self.counts[f"{why}_{name}"] += 1
                if name == "labels":
                    self.dead_letters.append((entry["offset"], Reason.UNMATCHED_LABEL))

    def pair(self, offset, record, key, since):
        is_event, label = record.features is not None, record.label
        early = self.labels.pop(key, None) if is_event else None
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
                return self.complete(key, offset, label)
            if key is not None and not repeated:
                self.events[key] = {"since": since, "features": record.features, "offset": offset}
        if label is not None and key in self.events:
            event = self.events.pop(key)
            apply(self.shard, [Record(event["features"], label)])
            self.complete(key, event["offset"], label)
        elif label is not None:
            self.labels[key] = {"since": since, "label": label, "offset": offset}
        return None

    def too_late(self, offset):
        self.counts["too_late_labels"] += 1
        self.rejections.append((offset, Reason.LATE_LABEL))

    def complete(self, key, offset, label):
        served, _, step, _ = self.predictions[offset]
        self.counts["labels"] += 1
        if not step:
            self.counts["untrained_labels"] += 1
        elif self.is_regression:
            self.counts["absolute_error"] += abs(served - label)
        else:
            self.counts["mistakes"] += served != label
        if key is not None:
            self.completed[key] = {"since": self.now, "label": label}


class Windows(Dictionaries):
    """With a window, which is as long as the time to live. Classes must be declared."""

    def __init__(self, settings, most, default):
        super().__init__(replace(settings, late_labels=LateLabelsConfig(default=default)), most)
        self.default = default

    def key_of(self, offset, record):
        return f"\0{record.partition}:{offset}" if record.id is None else str(record.id)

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
        is_over = key in self.completed or (key in self.events and self.believed > known["since"] + TTL_MS)
        if key in self.events:
            self.late_run = self.late_run + 1 if since > known["since"] + TTL_MS else 0
            if self.late_run >= 10 and self.now < self.held_until:
                self.held_until = max(self.held_until, self.now + TTL_MS / 10)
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

    def close(self, key):
        event = self.events.pop(key)
        label = self.default if event["label"] is None else event["label"]
        if label is None:
            self.counts["expired_events"] += 1
        else:
            self.counts["default_labels"] += event["label"] is None
            apply(self.shard, [Record(event["features"], label)])
            self.complete(key, event["offset"], label)
        self.completed[key] = {"since": self.now, "label": event["label"]}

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
