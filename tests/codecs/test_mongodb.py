"""Change events of Debezium's MongoDB connector, whose documents are text."""

import json
from pathlib import Path

import pytest

from streamlearn.errors import InputError
from streamlearn.records import EVENTS, LABELS
from streamlearn.serve.instances import InstanceReader, read_request
from tests.support.foreign import config_with, decode, rows_of

# One document as MongoDB's Java library (bson 5.15.0) writes it: in strict mode, which the connector uses, and in
# relaxed and canonical mode.
DOCUMENTS = Path(__file__).with_name("extended_json.txt").read_text().splitlines()
ID = "596e275826f08b2730779e1f"
LAYOUT = {"envelope": "debezium", "id": "after._id", "time": "after.at"}
CONFIG = config_with(records={"events": LAYOUT}, topics={"labels": "labels"})


def change(after, op="c", **more):
    return {"before": None, "after": after, "updateDescription": None, "source": {"ts_ms": 1}, "op": op} | more


@pytest.mark.parametrize("document", DOCUMENTS, ids=["strict", "relaxed", "canonical"])
def test_a_document_is_read_as_plain_values(document):
    features = {
        "small": 7,
        "long": "9007199254740993",
        "real": 2.5,
        "price": 12.5,
        "old": -315_619_200_000,
        "stamp": 1_704_067_200,
        "key": "3b241101-e2bb-4255-8caf-4136c566a962",
        "blob": "AQI=",
        "pattern": "a+",
        "ref.$ref": "users",
        "ref.$id": 4,
        "items.0.n": 2,
    }
    wrapped = {"schema": {"fields": [{"field": "after", "name": "io.debezium.data.Json"}]}, "payload": change(document)}
    assert rows_of(decode(CONFIG, [change(document), wrapped])) == [(ID, features, 0, 1_704_067_200_123)] * 2


def test_an_update_gives_its_label_and_a_delete_gives_nothing():
    unlabelled, labelled = (json.dumps({"_id": {"$oid": ID}} | more) for more in ({}, {"label": True}))
    decoded = decode(CONFIG, [change(unlabelled), change(labelled, "u"), change(None, "d", before=labelled)], LABELS)
    assert (rows_of(decoded), decoded.tombstones) == ([(ID, None, True, 0)], 2)


def test_paths_lead_into_the_document_before_the_change_too():
    config = config_with(records={"events": {"envelope": "debezium", "features": "before"}})
    update = change('{"id": 1, "label": 1}', "u", before='{"x": {"$numberLong": "5"}}')
    assert rows_of(decode(config, [update])) == [(1, {"x": 5}, 1, 1000)]


@pytest.mark.parametrize("source", [EVENTS, LABELS])
@pytest.mark.parametrize("more", [{"updateDescription": {"updatedFields": '{"label": 1}'}}, {"patch": "{}"}])
def test_an_update_without_its_document_names_the_connectors_setting(source, more):
    (letter,) = decode(CONFIG, [change(None, "u", **more)], source).dead_letters
    assert letter.reason == "invalid_record"
    assert "capture.mode" in letter.detail


@pytest.mark.parametrize(
    ("after", "detail"),
    [
        ("{cut", "`after` is text, and no document: the JSON is malformed"),
        ("[1]", "`after` is text, and no document: it is not an object"),
        ('{"x": {"$numberLong": "many"}}', "is not a valid $numberLong"),
        ('{"x": {"$binary": {"subType": "04"}}}', "is not a valid $binary"),
        ('{"x": {"$date": "soon"}}', "is not a valid $date"),
        ('{"x": {"$timestamp": 5}}', "is not a valid $timestamp"),
    ],
    ids=ascii,
)
def test_a_document_that_cannot_be_read_is_refused_with_the_cause_by_the_worker_and_by_serve(after, detail):
    (letter,) = decode(CONFIG, [json.dumps(change(after)).encode()]).dead_letters
    with pytest.raises(InputError) as refusal:
        InstanceReader(CONFIG).instances(read_request(json.dumps({"instances": [change(after)]}).encode()), 1)
    assert detail in letter.detail
    assert detail in str(refusal.value)
