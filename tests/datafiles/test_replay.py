import random

import pytest

from streamlearn.datafiles import FileOptions, open_events, replay
from streamlearn.errors import ConfigError, InputError
from streamlearn.values.record_time import parse_time_ms
from tests.support.batches import settings_for
from tests.support.data_files import read, written

TIMED = {"event_time": "at", "label_time": "known"}


def order_of(result):
    return [("event " if "features" in record else "label ") + record["id"] for record in result.records]


def test_events_go_without_labels_and_times_are_no_features(tmp_path):
    result = read(tmp_path, "at,x,label,known\n2024-01-02T03:00:00+01:00,5,yes,1704164400\n", **TIMED)
    assert result.records == [
        {"id": "0", "features": {"x": 5}, "time": 1_704_160_800_000},
        {"id": "0", "label": "yes", "time": 1_704_164_400_000},
    ]
    assert (result.keys, result.file.late_labels) == ([b"0", b"0"], True)


def test_labels_are_released_in_time_order_with_events_first_on_a_tie(tmp_path):
    draw = random.Random(0)
    times = [(1_700_000_000 + row // 3, draw.randrange(2000)) for row in range(12_000)]
    content = "at,known,x,label\n" + "".join(f"{at},{at + delay},1,{delay % 2}\n" for at, delay in times)
    expected = [(at, "event", row) for row, (at, _) in enumerate(times)]
    expected += [(at + delay, "label", row) for row, (at, delay) in enumerate(times)]
    assert order_of(read(tmp_path, content, **TIMED)) == [f"{kind} {row}" for _, kind, row in sorted(expected)]


@pytest.mark.parametrize(
    ("options", "outstanding"),
    [
        (TIMED, 2),
        ({**TIMED, "settings": settings_for(late={"window_s": 60.0})}, 0),
        ({"event_time": "at", "label_delay_s": 60}, 0),
    ],
)
def test_labels_after_the_last_event_are_kept_apart_only_if_the_slowest_would_be_learned_last(
    tmp_path, options, outstanding
):
    path = written(tmp_path, "at,known,x,label\n1,90,1,a\n2,3,1,b\n4,5,1,a\n")
    with open_events(path, FileOptions(**options)) as file:
        assert sum(map(len, file)) == 6 - outstanding
        assert file.outstanding_labels == sum(map(len, file.last_labels())) == outstanding


def test_a_fixed_delay_counts_from_the_event_time_or_else_a_second_a_row(tmp_path):
    content = "at,x,label\n0,1,a\n60,1,b\n61,1,\n62,1,a\n"
    timed = read(tmp_path, content, event_time="at", label_delay_s=1)
    assert order_of(timed) == ["event 0", "label 0", "event 1", "event 2", "label 1", "event 3", "label 3"]
    spaced = read(tmp_path, content, label_delay_s=1)
    assert order_of(spaced) == ["event 0", "event 1", "label 0", "event 2", "label 1", "event 3", "label 3"]


@pytest.mark.parametrize("time", [0, 0.001, 86_400, -5000, 999_999_999, "1965-03-01", 1.7e9, 1.7e15, "2500-01-01"])
def test_a_written_time_reads_back_as_the_same_moment(tmp_path, time):
    record = read(tmp_path, f"at,x,label\n{time},1,a\n", event_time="at").records[0]
    assert parse_time_ms(record["time"]) == parse_time_ms(time)
    assert record["label"] == "a"


def test_an_unreadable_event_time_is_the_row_befores_and_an_unreadable_label_time_costs_the_label(tmp_path):
    content = "at,known,x,label\n1,2,1,a\nsoon,2,1,a\n,2,1,a\n3,,1,a\n4,,1,\n"
    result = read(tmp_path, content, **TIMED)
    assert ", ".join(order_of(result)) == "event 0, event 1, event 2, label 0, label 1, label 2, event 3, event 4"
    assert [parse_time_ms(record["time"]) for record in result.records[:3]] == [1000] * 3
    assert result.bad_lines == [3, 4, 5]
    assert "'soon' is not an epoch time or a date" in result.file.findings.first_bad_rows[0].reason


def test_a_label_never_precedes_its_event_and_disorder_is_reported(tmp_path):
    result = read(tmp_path, "at,known,x,label\n10,5,1,a\n20,25,1,b\n15,30,1,a\n", **TIMED)
    assert order_of(result)[:2] == ["event 0", "label 0"]
    assert parse_time_ms(result.records[1]["time"]) == 10_000
    backward, early = result.file.findings.warnings
    assert "Sort the file by event time" in backward
    assert "before their events" in early


def test_too_many_outstanding_labels_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "MAX_PENDING_LABELS", 2)
    with pytest.raises(InputError, match="over 2 labels are outstanding"):
        read(tmp_path, "x,label\n1,a\n2,b\n3,a\n", label_delay_s=60)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"label_time": "known"}, "needs --event-time"),
        ({**TIMED, "label_delay_s": 1}, "not both"),
        ({**TIMED, "shuffle": True}, "--shuffle"),
        ({**TIMED, "label": "known"}, "one column"),
    ],
)
def test_options_at_odds_are_refused(tmp_path, options, cause):
    with pytest.raises(ConfigError, match=cause):
        read(tmp_path, "at,known,x,label\n1,2,1,a\n", **options)
