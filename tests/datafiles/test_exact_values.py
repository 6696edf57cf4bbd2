"""Labels, ids and times in files keep their identity, and are read as a worker reads them."""

import json
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamlearn.codecs.decoder import Decoder
from streamlearn.datafiles import FileOptions, open_events
from streamlearn.errors import InputError
from streamlearn.values.record_time import parse_time_ms
from tests.support.batches import settings_for
from tests.support.data_files import read, read_path, written
from tests.support.events import messages_of


def labelled(labels):
    return "x,label\n" + "".join(f"{at},{label}\n" for at, label in enumerate(labels))


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def task_of(folder, labels):
    with open_events(written(folder, labelled(labels)), FileOptions()) as file:
        return file.infer_task()


@pytest.mark.parametrize(
    "content",
    [
        labelled(["1.1", "1.10", "2.00", "1E3"]),
        "1.1 1:0\n1.10 1:1\n2.00 1:2\n1E3 1:3\n",
        "@relation r\n@attribute x numeric\n@attribute y {1.1,1.10,2.00,1E3}\n@data\n0,1.1\n1,1.10\n2,2.00\n3,1E3\n",
    ],
    ids=["csv", "libsvm", "arff"],
)
def test_a_label_keeps_a_spelling_that_says_more_than_its_number_unless_it_is_a_target(tmp_path, content):
    assert read(tmp_path, content).labels == [1.1, "1.10", 2, "1E3"]
    assert read(tmp_path, content, task="regression").labels == [1.1, 1.1, 2, 1000]


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        ([1234567890123456780 + at % 4 for at in range(40)], "multiclass"),
        ([2**63 + 7 * (at % 30) for at in range(90)], "multiclass"),
        (["1.8", "1.9", "1.10", "1.11"] * 9, "multiclass"),
        (["1.25", "1.50", "1.75", "2.00"] * 9, "regression"),
        (["1.1", "1.10", "1.2"] * 9, "multiclass"),
        ([f"{at / 10:.2f}" for at in range(90)], "regression"),
        (["Yes", "NO", *["yes", "no"] * 9], "binary"),
        (["fruad", *["fraud", "ok"] * 30], "binary"),
        (["pending"] * 5 + [0, 1] * 300, "binary"),
        (["pending"] * 5 + [1] + [0] * 600, "binary"),
        (["NA"] * 50 + [-1, 0, 1] * 30, "multiclass"),
        (["maybe"] * 50 + ["no", "yes"] * 300, "multiclass"),
        (["review", *["fraud", "ok"] * 30], "multiclass"),
        (["class_a", "class_b"] * 30 + ["class_c"] * 4, "multiclass"),
    ],
)
def test_the_task_is_inferred_from_exact_labels_and_despite_a_stray(tmp_path, labels, task):
    assert task_of(tmp_path, labels) == task


@pytest.mark.parametrize(
    ("content", "options", "label", "note"),
    [
        (labelled(["NA", "EU", "APAC"]), {}, "NA", "is read as a class"),
        (labelled(["NA", "EU", "eu", "APAC"]), {}, "NA", "is read as a class"),
        (labelled(["NA", "EU"]), {"task": "binary"}, "NA", "is read as a class"),
        (
            labelled(["NA", "Europe", "Asia"]),
            {"settings": settings_for("multiclass", classes=("Europe", "Asia", "NA"))},
            "NA",
            "is read as a class",
        ),
        (labelled(["NA", "Europe", "Asia"]), {}, None, "is read as no label"),
        (labelled(["NA", "YES", "NO"]), {}, None, "is read as no label"),
        (labelled(["NA", "FRAUD", "OK"]), {"task": "binary"}, None, "is read as no label"),
        ("x,label\n1,NA\nNA,EU\n2,APAC\n", {}, None, "is read as no label"),
        ("x,label\n1,NA\nNA,EU\n2,APAC\n3,\n", {}, "NA", "is read as a class"),
        (labelled(["NA", 0, 1]), {}, None, None),
        (json_lines({"x": 1, "label": own} for own in ("NA", "Europe")), {}, "NA", None),
        (json_lines({"x": 1, "label": own} for own in ("NA", 0, 1)), {}, None, None),
        ("@relation r\n@attribute x numeric\n@attribute y {NA,Europe}\n@data\n0,NA\n1,Europe\n", {}, "NA", None),
    ],
)
def test_na_is_a_class_where_the_file_shows_it_and_a_note_says_what_was_guessed(
    tmp_path, content, options, label, note
):
    result = read(tmp_path, content, **options)
    assert result.labels[0] == label
    assert [note in own for own in result.file.findings.notes if "'NA'" in own] == [True] * bool(note)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (7.0, 7),
        (2**63 - 1, 2**63 - 1),
        (2**64 - 1, str(2**64 - 1)),
        ({"$oid": "65b9" * 6}, "65b9" * 6),
        *[(unusable, None) for unusable in (2.5, 1e19, True, [1], {"a": 1})],
    ],
    ids=repr,
)
def test_a_file_and_the_worker_agree_on_an_id(tmp_path, given, expected):
    events = [{"id": own, "features": {"x": 1}, "label": 1} for own in (given, "last")]
    ids = [own for own in (expected, "last") if own]
    assert [record["id"] for record in read(tmp_path, json_lines(events)).records] == ids
    for decode in (Decoder().decode, Decoder().decode_each):
        assert decode(messages_of(events)).parts[0][1].ids == ids


def test_a_label_past_64_bits_keeps_its_digits():
    ((_, batch),) = Decoder().decode(messages_of([{"features": [1], "label": 2**64 + 1}])).parts
    assert batch.labels == [str(2**64 + 1)]


def test_keys_in_another_letter_case_are_ignored_as_by_a_worker_unless_they_are_named(tmp_path):
    content = json_lines([{"ID": "a", "features": {"x": 1}, "Label": 1}, {"ID": "b", "features": {"x": 2}, "Label": 0}])
    result = read(tmp_path, content)
    assert result.records[0] == {"id": "0", "features": {"x": 1}}
    assert [own.partition(" was ignored")[0] for own in result.file.findings.warnings] == [
        "The key 'ID'",
        "The key 'Label'",
    ]
    assert read(tmp_path, content, label="Label").labels == [1, 0]
    with open_events(written(tmp_path, content)) as file, pytest.raises(InputError, match="The key 'Label'"):
        file.infer_task()


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_options_name_nested_values_by_their_paths_and_those_are_no_features(tmp_path, form):
    rows = [{"id": at, "data": {"x": at, "fraud": at, "at": 1_700_000_000, "clerk": "Ann"}} for at in range(2)]
    path = written(tmp_path, json_lines(rows))
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    result = read_path(path, label="data.fraud", event_time="data.at", ignore=("data.clerk",))
    assert result.records[1] == {"id": 1, "features": {"data": {"x": 1}}, "label": 1, "time": 1_700_000_000_000}


def times_of(folder, times, **options):
    content = "at,x,label\n" + "".join(f"{own},1,{at % 2}\n" for at, own in enumerate(times))
    result = read(folder, content, event_time="at", **options)
    moments = [datetime.fromtimestamp(parse_time_ms(record["time"]) / 1000, UTC) for record in result.records]
    return [f"{moment:%Y-%m-%d %H:%M}" for moment in moments], result.file.findings


@pytest.mark.parametrize(
    ("times", "options", "expected"),
    [
        ([20240131, 20240201], {}, ["2024-01-31 00:00", "2024-02-01 00:00"]),
        (
            [20240131, 20240230, 0, 20240301, 20240302],
            {},
            [*["2024-01-31 00:00"] * 3, "2024-03-01 00:00", "2024-03-02 00:00"],
        ),
        ([20240131120000], {}, ["2024-01-31 12:00"]),
        (["01/02/2024", "13/02/2024"], {}, ["2024-02-01 00:00", "2024-02-13 00:00"]),
        (["1/2/2024 3:04 PM", "1/13/2024 0:00"], {}, ["2024-01-02 15:04", "2024-01-13 00:00"]),
        (["01.13.2024"], {"date_order": "month-first"}, ["2024-01-13 00:00"]),
        (["01/02/2024"], {"date_order": "day-first"}, ["2024-02-01 00:00"]),
    ],
)
def test_a_column_of_times_is_read_in_one_way(tmp_path, times, options, expected):
    moments, findings = times_of(tmp_path, times, **options)
    assert (moments, findings.bad_rows) == (expected, len(times) - len(set(expected)))
    column_shows_order = "/" in str(times[0]) and not options
    assert ["-first" in note for note in findings.notes] == [True] * column_shows_order


def test_a_counter_of_seconds_stays_one_where_it_happens_to_spell_a_date(tmp_path):
    moments, findings = times_of(tmp_path, [20240099, 20240131, 20240160])
    assert moments == ["1970-08-23 06:14", "1970-08-23 06:15", "1970-08-23 06:16"]
    assert "read as seconds since the start of 1970" in findings.notes[0]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2024", "02/02/2024"], "pass --date-order"),
        ([2024013112, 2024013113], "may spell a date, or be an epoch time"),
        ([240101120000 + 10**6 * day + minute * 100 for day in range(9) for minute in range(9)], "may spell a date"),
        (["2024-01-31 12:00:00 CST"], "give an offset"),
    ],
)
def test_a_column_of_times_that_is_ambiguous_stops_the_run(tmp_path, times, message):
    with pytest.raises(InputError, match=message):
        times_of(tmp_path, times)


def test_the_default_label_needs_no_time_and_is_then_not_sent(tmp_path):
    content = "at,known,x,label\n1700000000,,1,0\n1700000001,1700000005,1,1\n1700000002,,1,1\n"
    result = read(tmp_path, content, event_time="at", label_time="known", settings=settings_for(late={"default": 0}))
    assert (result.labels, result.bad_lines) == ([None, None, None, 1], [4])


def test_a_spreadsheets_serial_dates_get_a_warning(tmp_path):
    assert "a spreadsheet's days" in times_of(tmp_path, [45292.5, 45293.5])[1].warnings[0]


def test_declared_codes_keep_every_spelling_but_a_numbers_plain_one(tmp_path):
    codes = ["(12)", "-12", "1 234", "1234", "1,234", "1.100.200", "+49", "1.5"]
    content = "code;label\n" + "".join(f"{code};{at % 2}\n" for at, code in enumerate(codes))
    read_as = [row["code"] for row in read(tmp_path, content, categorical=("code",)).features]
    assert read_as == ["(12)", -12, "1 234", 1234, "1,234", "1.100.200", "+49", 1.5]


def test_ip_addresses_are_no_numbers_and_prove_no_decimal_mark(tmp_path):
    result = read(tmp_path, "ip\tx\tlabel\n192.168.100.110\t1.234\t0\n192.168.100.111\t3.500\t1\n")
    assert result.features[0] == {"ip": "192.168.100.110", "x": 1.234}


def test_sorted_targets_are_noticed_whatever_their_spelling(tmp_path):
    (warning,) = read(tmp_path, labelled([f"{at / 20:.2f}" for at in range(2000)])).file.findings.warnings
    assert "sorted by label" in warning


@pytest.mark.parametrize(("days", "warnings"), [(2000, 0), (500, 1)])
def test_a_rising_label_is_no_fault_of_a_file_that_is_in_time_order(tmp_path, days, warnings):
    content = "at,x,label\n" + "".join(f"{1_700_000_000 + 86_400 * (row % days)},1,{row}.5\n" for row in range(2000))
    assert len(read(tmp_path, content, event_time="at").file.findings.warnings) == warnings
