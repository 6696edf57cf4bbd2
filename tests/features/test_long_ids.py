"""A string of many digits is an id, of which only a hash is stored. Amounts, counts and times stay numbers."""

import pickle
import struct

import numpy as np
import pytest

from streamlearn.codecs.decoder import Decoder
from streamlearn.config.settings import FeaturesConfig, LateLabelsConfig, ModelConfig, ShardSettings
from streamlearn.estimators.inputs import table_of
from streamlearn.estimators.river import Classifier
from streamlearn.features.reading import Reader, Reading
from streamlearn.model.model import Model
from streamlearn.shard.shard import Shard
from streamlearn.state.checkpoint import Checkpoint, Header, encode_checkpoint
from streamlearn.state.journal import JournalEntry, encode_journal
from streamlearn.values.table import table_from_flat_rows
from streamlearn.worker.pipeline import Pipeline
from tests.support.data_files import read
from tests.support.events import messages_of

IDS = {"card": "4242424242424242", "phone": "+15551234567", "account": "0078051120", "long": "6011000990139424123"}


def found_in(stored):
    """The names of the ids that the bytes hold as text, as a float or as an integer."""

    def forms(text):
        number = int(text)
        return [str(number).encode(), *(struct.pack(order + kind, number) for order in "<>" for kind in "dfq")]

    return [name for name, text in IDS.items() if any(form in stored for form in forms(text))]


def stored_by(settings, events):
    pipeline = Pipeline(Shard(settings))
    batches = pipeline.process(messages_of(events)).batches
    return b"".join(
        [*encode_journal(JournalEntry(1, (0,), batches)), *encode_checkpoint(Checkpoint(Header(), pipeline.shard))]
    )


@pytest.mark.parametrize(
    ("name", "text", "number"),
    [
        *[(name, text, None) for name, text in IDS.items()],
        ("tax_number", " 123456789 ", None),
        ("phone", "2125551234", None),
        ("phone", "+48 555 123 456", None),
        ("updated_phone", "+1700000000", None),
        ("amount", "1234.50", 1234.5),
        ("amount", "1500000000.00", 1.5e9),
        ("count", "99999999", 99_999_999),
        ("count", "+007", 7),
        ("created_at", "1700000000", 1.7e9),
        ("eventTime", "1700000000000000", 1.7e15),
        ("date", "20240131120000", 20240131120000),
    ],
)
def test_every_way_in_reads_a_string_of_digits_alike(tmp_path, name, text, number):
    def decoded(decode, features):
        return decode(messages_of([{"features": features}])).parts[0][1].features

    decoder, (cells,) = Decoder(), read(tmp_path, f"{name},label\n{text},1\n", header=True).features
    tables = [decoded(decode, row) for decode in (decoder.decode, decoder.decode_each) for row in ({name: text}, cells)]
    for table in [*tables, table_of([{name: text}])[0]]:
        ((table, _),) = Reader(FeaturesConfig(), Reading(), gives_terms=True).resolve(table)
        if number is None:
            assert (np.isnan(table.numbers.item()), table.words) == (True, {0: [text.strip()]})
        else:
            assert table.numbers.item() == number


@pytest.mark.parametrize("learner", ["auto", "dualsgd", "fogd"])
@pytest.mark.parametrize("categorical", [(), tuple(IDS)], ids=["undeclared", "declared"])
def test_neither_journal_nor_checkpoint_holds_an_id(tmp_path, learner, categorical):
    settings = ShardSettings(
        model=ModelConfig(task="binary", learner=learner),
        features=FeaturesConfig(categorical=categorical),
        late_labels=LateLabelsConfig(enabled=True),
    )
    events = [{"id": row, "features": IDS, "label": row % 2 if row < 20 else None} for row in range(30)]
    content = ",".join([*IDS, "label"]) + "\n" + (",".join(IDS.values()) + ",1\n") * 3
    events += read(tmp_path, content, categorical=categorical, header=True).records
    assert found_in(stored_by(settings, events)) == []


@pytest.mark.parametrize("learner", ["auto", "dualsgd"])
def test_neither_journal_nor_checkpoint_holds_an_address_or_its_network(learner):
    settings = ShardSettings(model=ModelConfig(task="binary", learner=learner))
    stored = stored_by(settings, [{"features": {"ip": "203.0.113.7", "ip6": "2001:db8::7"}, "label": 1}] * 20)
    assert [text in stored for text in (b"ip.network", b"203.0", b"db8")] == [True, False, False]


def test_a_csv_column_of_epoch_times_is_sent_as_numbers_and_one_that_only_resembles_it_as_ids(tmp_path):
    result = read(tmp_path, "created_at,candidate_id,label\n1700000000,1700000000,1\n")
    assert result.features == [{"created_at": 1_700_000_000, "candidate_id": "1700000000"}]


def test_the_search_finds_numbers_which_are_stored_as_they_are():
    events = [{"features": {name: int(text) for name, text in IDS.items()}, "label": 1}]
    assert found_in(stored_by(ShardSettings(model=ModelConfig(task="binary")), events)) == list(IDS)


def test_an_estimator_learns_ids_one_by_one_and_keeps_none():
    model, cards = Classifier(task="binary"), [str(int(IDS["card"]) + step) for step in range(6)]
    for row in range(300):
        model.learn_one({"card": cards[row % 6]}, row % 2)
    assert [model.predict_one({"card": card}) for card in cards] == [0, 1] * 3
    assert found_in(pickle.dumps(model)) == []


@pytest.mark.parametrize("learner", ["auto", "dualsgd"])
def test_a_declared_id_is_one_category_as_a_string_and_as_a_number(learner):
    features = FeaturesConfig(categorical=("card",))
    model = Model(ShardSettings(model=ModelConfig(task="binary", learner=learner), features=features))
    rows = [{"card": own} for own in (IDS["card"], int(IDS["card"]), float(IDS["card"]), "4242424242424243")]
    first, *others = model.read(table_from_flat_rows(rows)).values.tolist()
    assert [own == first for own in others] == [True, True, False]


def test_a_declared_id_keeps_the_hash_by_which_stored_models_know_it():
    model = Model(ShardSettings(model=ModelConfig(task="binary"), features=FeaturesConfig(entities=("card",))))
    assert model.read(table_from_flat_rows([{"card": IDS["card"]}])).values.tolist() == [9221359808601610525]


def test_a_csv_column_of_quantities_keeps_its_long_ones_and_one_of_ids_survives_a_placeholder(tmp_path):
    rows = [(12, 0), (3500, IDS["card"]), (1_500_000_000, IDS["phone"])]
    result = read(tmp_path, "price,payer,label\n" + "".join(f"{price},{payer},1\n" for price, payer in rows))
    assert [tuple(row.values()) for row in result.features] == rows
    assert ["'payer', long digits are read as ids" in note for note in result.file.findings.notes] == [True]


def test_a_csv_column_that_starts_empty_still_holds_ids(tmp_path):
    result = read(tmp_path, "x,card,label\n" + "1,,0\n" * 60_000 + f"1,{IDS['card']},1\n")
    assert result.features[-1]["card"] == IDS["card"]
