"""What users see of label windows."""

from dataclasses import replace

import numpy as np
import pytest

from streamlearn.errors import ConfigError
from streamlearn.records import Reason
from streamlearn.shard.late.join_kernel import BURST
from streamlearn.shard.reshard import inherit
from streamlearn.shard.shard import Shard
from tests.support.batches import Record, apply, batch_of, frozen_state, replay, settings_for

WINDOW_MS = 1000


def windowed(task="binary", *, default="ok", max_waiting=10**6, **model):
    late = {"window_s": WINDOW_MS / 1000, "ttl_s": WINDOW_MS / 1000, "default": default, "max_waiting": max_waiting}
    classes = {"classes": ("ok", "fraud")} if task == "binary" and default == "ok" else {}
    return settings_for(task, late=late, **classes | model)


def event(id_, time_ms=None):
    """A whole number is its own time."""
    return Record({"x": 1.0}, None, id_, id_ if time_ms is None else time_ms)


def events(start, stop, step=10):
    return list(map(event, range(start, stop, step)))


def label(id_, time_ms, value="fraud"):
    return Record(None, value, id_, time_ms)


def heartbeats(start, stop):
    """Labels that change nothing, so that there is a feed: they repeat one that waits for its event."""
    return [label("none", time_ms, "ok") for time_ms in range(start, stop, 10)]


def in_time_order(*parts):
    return sorted((record for part in parts for record in part), key=lambda record: record.time_ms)


def learned(shard):
    return {name: own.labels for name, own in shard.report().classes.items()}


def test_silence_becomes_the_default_and_nothing_is_learned_before_the_window_closes():
    shard, _ = replay(windowed(), in_time_order(events(0, 1001), [label(20, 990)], heartbeats(0, 1001)))
    assert learned(shard) == {"ok": 0, "fraud": 0}
    apply(shard, in_time_order(events(1010, 1051), heartbeats(1010, 1051)))
    assert learned(shard) == {"ok": 4, "fraud": 1}
    assert (shard.report().totals.default_labels, shard.report().positive_class) == (4, "fraud")


@pytest.mark.parametrize(("default", "positive"), [("no", "yes"), (-1, 1), (0, 1), (False, True)])
def test_the_default_is_the_first_class_to_be_known(default, positive):
    shard, result = replay(windowed(default=default), [event(0), event(1), label(0, 5, positive)])
    assert (result.values, shard.model.describe().positive_class) == ([None, default], positive)


@pytest.mark.parametrize(
    ("task", "classes", "chance"),
    [
        ("binary", ("ok", "x"), 0.01),
        ("binary", ("x", "ok"), 0.99),
        ("multiclass", ("x", "ok"), {"x": 0.01, "ok": 0.99}),
    ],
)
def test_until_the_first_window_closes_the_default_is_predicted(task, classes, chance):
    cut = {"threshold": 0.005} if task == "binary" else {}
    _, result = replay(windowed(task, classes=classes, learner="auto", **cut), events(0, 1001))
    assert all((value, own) == ("ok", pytest.approx(chance)) for value, _, _, own in result.predictions.values())


def test_in_regression_silence_is_a_number():
    shard, _ = replay(
        windowed("regression", default=0), [*events(0, 1101), label(100, 1100, 50.0), *events(1110, 1300)]
    )
    totals = shard.report().totals
    assert (totals.learned, totals.default_labels, shard.report().waiting_events) == (10, 10, 120)


@pytest.mark.parametrize(("task", "more"), [("regression", {}), ("binary", {"classes": (0, 1)})])
def test_a_default_that_can_be_no_label_is_refused(task, more):
    with pytest.raises(ConfigError, match=r"late_labels\.default"):
        Shard(windowed(task, **more))


def test_the_last_label_within_the_window_wins_and_a_later_one_is_a_dead_letter():
    labels = [label(0, 100), label(0, 200), label(0, 995, "ok"), label(0, 1105), label(10, 1105), label(20, 1105, "ok")]
    records = in_time_order(events(0, 1200), labels, heartbeats(0, 1000), heartbeats(1000, 1200))
    shard, result = replay(windowed(), records)
    assert [(records[row], reason) for row, reason, _ in result.rejections] == [
        (late, Reason.LATE_LABEL) for late in labels[3:5]
    ]
    totals = shard.report().totals
    assert (totals.corrected_labels, totals.too_late_labels) == (1, 2)
    assert learned(shard)["fraud"] == 0


@pytest.mark.parametrize("is_timed", [True, False])
def test_a_lone_label_after_its_window_is_too_late_only_by_a_time_of_its_own(is_timed):
    records = [*events(0, 1500), label(0, 1500)]
    outcome = Shard(windowed()).apply(replace(batch_of(records), timed=np.full(len(records), is_timed)))
    assert [found.reason for found in outcome.rejections] == [Reason.LATE_LABEL] * is_timed


def test_without_a_window_a_correction_is_a_dead_letter():
    _, result = replay(
        settings_for(late={}, classes=("ok", "fraud")), [event(0), label(0, 1), label(0, 2), label(0, 3, "ok")]
    )
    assert [rejection[:2] for rejection in result.rejections] == [(3, Reason.LATE_LABEL)]


def test_events_without_ids_are_learned_too():
    shard, _ = replay(windowed(), in_time_order([event(None, at) for at in range(0, 2000, 10)], heartbeats(0, 2000)))
    assert shard.report().totals.default_labels == 99


def fraud_labels(start, stop):
    """Every tenth event's label, 800 ms after it."""
    return [label(id_, id_ + 800) for id_ in range(start, stop, 100)]


def test_labels_that_come_ever_further_behind_their_time_hold_the_windows_open():
    arrivals = [(record.time_ms, record) for record in events(0, 30_000)]
    arrivals += [(2 * record.time_ms - 800, record) for record in fraud_labels(0, 10_000)]
    shard, result = replay(windowed(), [record for _, record in sorted(arrivals, key=lambda pair: pair[0])])
    assert (result.rejections, result.dead_letters) == ([], [])
    assert learned(shard) == {"ok": 873, "fraud": 97}
    assert shard.report().overdue_s == pytest.approx(19.3, abs=0.1)


@pytest.mark.parametrize("is_dated", [True, False])
def test_a_labels_topic_that_falls_silent_holds_the_windows_until_it_has_caught_up(is_dated):
    def dense(start, stop):
        return events(start, stop, 1), [label(id_, id_ + 100) for id_ in range(start, stop, 10)]

    shard, _ = replay(windowed(), in_time_order(*dense(0, 2000)))
    later_events, later_labels = dense(2000, 9000)
    apply(shard, later_events)
    assert shard.report().totals.learned < 2000
    # A job that loads labels may date them when it sends them.
    backlog = [own if is_dated else own._replace(time_ms=9090) for own in later_labels]
    batch = batch_of([*backlog, *events(9090, 9300, 1)])
    assert shard.apply(replace(batch, timed=np.ones(len(batch), np.bool_))).rejections == []
    assert learned(shard) == {"ok": 7281, "fraud": 809}


def test_labels_without_times_hold_the_windows_for_as_long_as_their_backlog_takes():
    """They are down for six windows, and then take two thirds of one to catch up."""
    labels = [
        label(id_, max(id_ + 500, 8000 + (id_ - 1500) // 10) if id_ >= 1500 else id_ + 500)
        for id_ in range(0, 11_000, 10)
    ]
    shard, result = replay(windowed(), in_time_order(events(0, 11_500, 1), labels))
    assert (result.rejections, shard.report().waiting_labels) == ([], 0)
    assert learned(shard) == {"ok": 9441, "fraud": 1049}


def test_a_few_labels_that_come_with_their_events_do_not_hide_an_outage_of_the_rest():
    own = [event(at)._replace(label="fraud" if at % 7 == 0 else None) for at in range(0, 9000, 10)]
    shard, _ = replay(windowed(), in_time_order(own, heartbeats(0, 2000)))
    assert shard.report().totals.learned == 99


def test_labels_that_come_in_bursts_do_not_hold_the_windows_for_good():
    labels = [label(id_ // 6, id_ // 300 * 50 + 50) for id_ in range(0, 60_000, 2)]
    own = [event(id_, id_ // 6) for id_ in range(60_000)]
    shard, _ = replay(windowed(), in_time_order(own, [one._replace(id=2 * at) for at, one in enumerate(labels)]))
    assert shard.report().overdue_s < 0.2
    assert shard.report().totals.too_late_labels == 0


def test_windows_go_on_closing_when_labels_become_rarer():
    rare = [label("none", time_ms, "ok") for time_ms in range(2000, 5001, 200)]
    shard, _ = replay(windowed(), in_time_order(events(0, 5101), heartbeats(0, 2000), rare))
    assert learned(shard) == {"ok": (5000 - WINDOW_MS) // 10, "fraud": 0}


def test_a_label_that_straggles_in_after_a_pause_closes_no_fresh_window():
    shard, result = replay(windowed(), [*events(0, 100), *events(10**6, 10**6 + 40), label(90, 95)])
    later = in_time_order(events(10**6 + 40, 10**6 + 1200), [label(10**6, 10**6 + 500)])
    assert result.rejections + apply(shard, later).rejections == []


def test_no_window_closes_that_ends_after_the_labels_that_the_worker_could_read():
    shard = Shard(windowed())
    shard.apply(replace(batch_of(in_time_order(events(0, 5000), heartbeats(0, 5000))), read_until_ms=1100))
    assert shard.report().totals.learned == 10
    assert apply(shard, [*fraud_labels(400, 4200), event(5000)]).rejections == []
    assert learned(shard) == {"ok": 363, "fraud": 36}


@pytest.mark.parametrize("has_labels_topic", [False, True])
def test_labels_that_come_with_their_events_say_nothing_of_a_labels_topic(has_labels_topic):
    shard, records = Shard(windowed()), [own._replace(label="fraud") for own in events(0, 5000)]
    shard.apply(replace(batch_of(records), labels_topics=("labels",) * has_labels_topic))
    assert shard.report().totals.learned == (0 if has_labels_topic else 399)


def test_one_time_far_in_the_future_closes_no_window():
    shard, _ = replay(windowed(), [*events(0, 500), event("wild", 10**15), label(0, 10**15), *events(500, 900)])
    assert shard.report().totals.learned == 0


def test_after_a_long_pause_windows_close_a_part_at_a_time_wherever_batches_are_cut():
    records = [event(n, 0) for n in range(40_000)] + [label("none", 10**6)]
    records += [event(f"later-{n}", 10**6 + 200) for n in range(600)]
    shard, _ = replay(windowed(), records[:40_052])
    assert shard.report().totals.learned == BURST
    apply(shard, records[40_052:], 40_052)
    assert shard.report().totals.learned == 40_000
    assert frozen_state(shard) == frozen_state(replay(windowed(), records, snapshots=[40_100])[0])


def test_with_room_for_a_fifth_a_uniform_sample_is_learned():
    is_fraud = np.random.default_rng(0).random(60_000) < 0.2
    own = [event(n, n // 5) for n in range(60_000)]
    labels = [label(n, n // 5 + 1 + n % 900) for n in np.flatnonzero(is_fraud).tolist()]
    shard, result = replay(
        windowed(max_waiting=1000, learner="auto"), in_time_order(own, labels), range(0, 70_000, 500)
    )
    report = shard.report()
    assert report.waiting_events <= 1000
    held = np.count_nonzero(~np.isnan(shard.to_state()["join"]["events"]["queue"]["details"][:, -1]))
    unused = report.totals.overflowed_labels + report.totals.expired_labels + report.waiting_labels
    assert learned(shard)["fraud"] + held + unused == len(labels)
    assert 0.16 * 55_000 < report.totals.learned < 0.21 * 60_000
    assert learned(shard)["fraud"] / report.totals.learned == pytest.approx(0.2, abs=0.012)
    assert np.mean([served[3] for served in result.predictions.values()][30_000:]) == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_a_label_counts_in_its_categorys_history_before_its_window_closes(task):
    """Each shop is seen four times within 400 ms, and never again. One in five is bad."""
    is_bad = np.random.default_rng(0).random(2000) < 0.2
    visits = [(shop, visit, 5 * shop + 100 * visit) for shop in range(2000) for visit in range(4)]
    own = [Record({"shop": f"s{shop}"}, None, f"{shop}-{visit}", time_ms) for shop, visit, time_ms in visits]
    labels = [label(f"{shop}-{visit}", time_ms + 50) for shop, visit, time_ms in visits if is_bad[shop]]
    shard, _ = replay(windowed(task, learner="auto"), in_time_order(own, labels))
    # Only a bad shop's first visit can't be known.
    assert shard.report().recent.mistake_rate < 0.07


def test_a_window_can_be_set_changed_and_removed_at_a_restart():
    shard, _ = replay(settings_for(late={}, classes=("ok", "fraud")), events(0, 500))
    shard.reconfigure(windowed())
    apply(shard, in_time_order(events(500, 1101), [label(200, 1090)], heartbeats(500, 1101)))
    assert learned(shard) == {"ok": 10, "fraud": 0}
    shard.reconfigure(settings_for(late={"ttl_s": 0.5}))
    apply(shard, [event(1110)])
    assert learned(shard) == {"ok": 10, "fraud": 1}


def test_labels_in_open_windows_are_counted_when_late_labels_are_turned_off():
    shard, _ = replay(windowed(), [*events(0, 500), label(0, 500), label(10, 500)])
    shard.reconfigure(settings_for())
    apply(shard, [event(510)])
    assert (shard.report().totals.expired_events, shard.report().totals.expired_labels) == (50, 2)


def test_open_windows_and_their_labels_go_with_their_partitions():
    old = [Shard(windowed()) for _ in range(2)]
    for number, shard in enumerate(old):
        own = [*events(number, 900), label(number, 890), label(10 + number, 890), label(10 + number, 890, "ok")]
        apply(shard, [record._replace(partition=number) for record in own])
    shard = Shard.from_state(inherit(old, 0, 1).shard.to_state())
    apply(shard, in_time_order(events(900, 1906), [label(895, 1800), label(891, 1800)], heartbeats(900, 1906)))
    assert learned(shard) == {"ok": 177, "fraud": 3}
