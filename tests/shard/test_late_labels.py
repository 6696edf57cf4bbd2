"""What users see of the join."""

import tracemalloc

import numpy as np
import pytest

from streamlearn.records import LABELS, Original, Reason
from streamlearn.shard.shard import Shard
from tests.support.batches import Record, apply, batch_of, messy_records, replay, settings_for

HOUR_MS = 3_600_000
NOW_MS = 1_700_000_000_000
FAR_MS = 2**63 - 1


def late(task="binary", **options):
    return settings_for(task, late={"ttl_s": 3600.0} | options)


def event(id_, time_ms=NOW_MS, x=1.0):
    return Record({"x": x}, None, id_, time_ms)


def label(id_, value=1, time_ms=NOW_MS):
    return Record(None, value, id_, time_ms)


def events(prefix, count, time_ms):
    return [event(f"{prefix}{n}", time_ms + n) for n in range(count)]


def test_a_label_is_judged_against_what_was_served_for_model_and_baselines():
    taught = [Record({"x": 1.0}, 0, None, NOW_MS)] * 20
    records = [*taught[:2], event("a"), *[own._replace(label=1) for own in taught], event("b"), label("a"), label("b")]
    shard, result = replay(late(), records)
    assert (result.values[2], result.values[-1]) == (0, 1)
    before, totals = replay(late(), records[:-2])[0].report().totals, shard.report().totals
    for name in ("mistakes", "baseline_mistakes", "last_label_mistakes"):
        assert getattr(totals, name) == getattr(before, name) + 1


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_labels_that_come_just_before_their_events_give_the_results_of_inline_labels(task):
    records = [r for r in messy_records(task, 150, 0) if r.label not in (" ", "other")]
    inline, expected = replay(settings_for(task), records)
    apart = []
    for at, record in enumerate(records):
        apart += [label(at, record.label)] * (record.label is not None) + [Record(record.features, None, str(at))]
    joined, result = replay(late(task), apart)
    assert list(result.predictions.values()) == list(expected.predictions.values())
    assert joined.report().totals.log_loss == pytest.approx(inline.report().totals.log_loss)
    assert joined.report().classes == inline.report().classes


def test_a_second_label_and_a_repeated_event_are_counted_and_not_learned():
    shard, result = replay(late(), [event(7), event("7"), label("7"), label(7), event(7), label(7)])
    totals = shard.report().totals
    assert len(result.predictions) == 3
    assert (totals.learned, totals.repeated_events, totals.duplicate_labels) == (1, 2, 2)
    assert shard.report().waiting_events == 0


def test_an_event_without_an_id_is_scored_and_a_label_without_one_is_rejected():
    shard, result = replay(late(), [event(None), label(None), event("None")])
    assert list(result.predictions) == [0, 2]
    assert [rejection[:2] for rejection in result.rejections] == [(1, Reason.MISSING_ID)]
    assert shard.report().waiting_events == 1


def test_with_late_labels_off_a_label_on_its_own_is_rejected_and_nothing_waits():
    shard, result = replay(settings_for(), [event("a"), label("a")])
    assert [rejection[:2] for rejection in result.rejections] == [(1, Reason.UNEXPECTED_LABEL)]
    assert shard.to_state()["join"] is None


def test_a_label_that_finds_no_event_takes_no_class_and_a_refused_one_leaves_its_event_waiting():
    records = [label("nobody", "junk"), *events("e", 3, NOW_MS), label("e0", 0), label("e1", 1), label("e2", "")]
    shard, result = replay(late("multiclass"), [*records, label("e2", 1)])
    assert [rejection[:2] for rejection in result.rejections] == [(6, Reason.INVALID_LABEL)]
    assert shard.model.classes.labels == [0, 1]
    assert shard.report().totals.learned == 3


def test_an_unmatched_label_is_dead_lettered_as_it_was_consumed_even_after_a_restore():
    shard, result = replay(late(), [label("a"), *events("e", 5, NOW_MS + 2 * HOUR_MS)], snapshots=[1])
    (letter,) = result.dead_letters
    assert letter[:5] == (Original(b"key", b"0"), LABELS, 0, 0, Reason.UNMATCHED_LABEL)
    assert "late_labels.ttl" in letter.detail
    assert shard.report().totals.expired_labels == 1


def test_the_oldest_labels_overflow():
    shard, result = replay(late(max_waiting=2), [event("e"), *map(label, ["x", "y", "z", "e"])])
    assert (shard.report().totals.overflowed_labels, shard.report().totals.learned) == (1, 1)
    assert [letter.offset for letter in result.dead_letters] == [1]


def flowing(start, stop):
    """An event a minute, and every other one's label a minute later."""
    for at in range(start, stop):
        yield event(at, NOW_MS + 60_000 * at)
        if at % 2:
            yield label(at - 1, at % 4 // 2, NOW_MS + 60_000 * at)


@pytest.mark.parametrize("time_ms", [FAR_MS, NOW_MS + 24 * HOUR_MS, -FAR_MS], ids=["far ahead", "a day ahead", "old"])
@pytest.mark.parametrize("count", [1, 50])
def test_wrong_times_in_a_row_expire_nothing_early_and_hold_nothing_up(time_ms, count):
    wrong = [
        own for at in range(count) for own in (event(f"w{at}", time_ms), label(f"w{at}", 1, time_ms))[: 1 + at % 2]
    ]
    expected, _ = replay(late(), list(flowing(0, 600)))
    shard, result = replay(late(), [*flowing(0, 301), *wrong, *flowing(301, 600)])
    assert result.dead_letters == []
    assert shard.report().totals.learned == expected.report().totals.learned + count // 2
    still_ahead = (count + 1) // 2 * (time_ms > NOW_MS)
    assert shard.report().waiting_events == expected.report().waiting_events + still_ahead == 31 + still_ahead


def test_wrong_times_at_the_very_start_do_not_stand_for_good():
    shard, _ = replay(late(), [*events("wild", 10, 100 * NOW_MS), *flowing(0, 1000)])
    assert shard.report().totals.learned == 500
    assert shard.report().totals.expired_events > 400


def test_without_a_ttl_a_label_is_learned_however_long_it_takes():
    shard, _ = replay(settings_for(late={}), [*flowing(0, 20_000), label(1, 1, NOW_MS + 60_000 * 20_000)])
    assert (shard.report().totals.learned, shard.report().totals.expired_events) == (10_001, 0)


def test_stragglers_and_ids_as_keys_pin_no_memory():
    shard = Shard(late())

    def run(first, last):
        for start in range(first, last, 200):
            ids = range(start, start + 200)
            rows = [Record(dict.fromkeys("abcdefghijklmnopqrstuvwxyz", 1.0) | {f"k{n}": 1.0}, None, n) for n in ids]
            shard.apply(batch_of(rows + [label(n, n % 2, 0) for n in ids[1:]]))

    run(0, 400)
    tracemalloc.start()
    run(400, 20_000)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert shard.report().waiting_events == 100
    # All the events' values and names would take 9 MB.
    assert held < 5e6


def test_a_snapshot_does_not_copy_the_waiting_values():
    shard, _ = replay(late(), events("e", 100, NOW_MS))
    first, second = (shard.to_state()["join"]["events"]["cells"]["1"] for _ in range(2))
    assert np.shares_memory(first, second)
    apply(shard, events("f", 3000, NOW_MS))
    assert shard.report().waiting_events == 3100


def test_the_stored_marks_of_waiting_labels_are_the_same_in_every_release():
    values = [1, "1.0", True, 0.5, "spam"]
    shard, _ = replay(late("multiclass"), [label(n, value) for n, value in enumerate(values)])
    hashes = shard.to_state()["join"]["labels"]["queue"]["details"][:, -1].tolist()
    assert hashes == [-3269950197337344] * 3 + [1318487488589768, -2039995433675372]
