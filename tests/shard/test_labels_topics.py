"""Each labels topic has its own watermark, so a live one can't hide a dead one."""

import pytest

from streamlearn.shard.reshard import inherit
from streamlearn.shard.shard import Shard
from tests.support.batches import Record, apply, frozen_state, replay, settings_for

TOPICS = ("chargebacks", "verdicts")
SETTINGS = settings_for(classes=(0, 1), late={"window_s": 100.0, "default": 0})


def history(seconds, down=(0, 0), dead="chargebacks"):
    """An event a second. A tenth are fraud, half of them first judged good. A dead topic then sends its backlog."""
    records, backlog = [], []
    for now in range(seconds):
        records += [Record({"x": now % 10}, None, now, 1000 * now), *backlog * (now == down[1])]
        due = [Record(None, 1, now - 50, 1000 * now, topic="chargebacks")] * (now >= 50 and now % 10 == 0)
        due += [Record(None, 0, now - 5, 1000 * now, topic="verdicts")] * (now >= 5 and now % 4 == 1)
        for label in due:
            (backlog if label.topic == dead and down[0] <= now < down[1] else records).append(label)
    return records


def frauds_and_labels(shard):
    return shard.report().classes["1"].labels, shard.report().totals.labels


@pytest.mark.parametrize("dead", TOPICS)
def test_a_topic_that_stops_holds_the_windows_and_then_every_fraud_is_learned_as_fraud(dead):
    records = history(2000, (500, 1200), dead)
    stop = next(at for at, record in enumerate(records) if record.id == 1199)
    report = replay(SETTINGS, records[:stop], topics=TOPICS)[0].report()
    assert report.totals.labels <= 400
    assert {name: round(topic.behind_s, -2) for name, topic in report.labels_topics.items()} == dict.fromkeys(
        TOPICS, 0
    ) | {dead: 700}

    shard, result = replay(SETTINGS, records, topics=TOPICS)
    assert (
        frauds_and_labels(shard) == frauds_and_labels(replay(SETTINGS, history(2000), topics=TOPICS)[0]) == (189, 1890)
    )
    assert not result.rejections
    assert [topic.labels for topic in shard.report().labels_topics.values()] == [195, 499]
    cut, _ = replay(SETTINGS, records, range(0, len(records), 37), range(0, len(records), 500), topics=TOPICS)
    assert frozen_state(cut) == frozen_state(shard)


def test_on_one_topic_the_same_outage_would_teach_that_frauds_are_good():
    records = [record._replace(topic=None) for record in history(2000, (500, 1200))]
    assert frauds_and_labels(replay(SETTINGS, records)[0])[0] < 140


def test_the_later_of_two_labels_counts_also_when_both_come_before_their_event():
    early = [
        *(Record(None, 1, 0, ms, topic="chargebacks") for ms in (1000, 9000)),
        Record(None, 0, 0, 5000, topic="verdicts"),
    ]
    rest = [record for record in history(200) if record.features or record.id]
    assert frauds_and_labels(replay(SETTINGS, early + rest, topics=TOPICS)[0]) == (9, 90)


def test_topics_keep_their_watermarks_and_waiting_labels_when_reordered_added_or_removed():
    records = [record for record in history(1000, (500, 2000)) if record.time_ms < 900_000]
    shard, _ = replay(SETTINGS, [*records, Record(None, 1, "stray", 899_000, topic="verdicts")], topics=TOPICS)

    def go_on(topics, now_s):
        apply(shard, [Record({"x": 0}, None, f"new{now_s}", 1000 * now_s)], topics=topics)
        return {
            name: topic.behind_s for name, topic in Shard.from_state(shard.to_state()).report().labels_topics.items()
        }

    assert go_on(("verdicts", "appeals", "chargebacks"), 900) == {"verdicts": 1, "appeals": 410, "chargebacks": 410}
    assert (shard.join.labels.at(0).source, shard.report().totals.labels) == (1, 390)
    assert go_on(("verdicts",), 901) == {"verdicts": 2}
    assert shard.report().totals.labels == 799


def test_a_shard_made_from_two_waits_for_the_slowest_of_each_topic():
    old = [replay(SETTINGS, history(1000, (500, 2000), dead), topics=TOPICS)[0] for dead in TOPICS]
    behind = [topic.behind_s for topic in inherit(old, 0, 1).shard.report().labels_topics.values()]
    assert behind == [509, 502]
