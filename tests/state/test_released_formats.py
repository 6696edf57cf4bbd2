"""What any release stored opens whole in this one."""

import pickle

import msgspec
import numpy as np
import pytest

import streamlearn
from streamlearn.kafka.reader import Committed
from streamlearn.kafka.state_topic import mark_of
from streamlearn.shard.shard import Shard
from streamlearn.state.checkpoint import decode_checkpoint, read_checkpoint
from streamlearn.state.chunks import Assembler
from streamlearn.state.journal import decode_journal, replay
from streamlearn.state.migrations import current_version
from streamlearn.worker.pipeline import Pipeline
from tests.state.samples import MODELS, ROWS, TASKS, TASKS_AND_LEARNERS, go_on, read_samples
from tests.state.topic_samples import go_on_from, load_topics
from tests.support.events import messages_of
from tests.support.shop import shop_events
from tests.support.worker_thread import worker_thread

# Another kind of CPU rounds differently.
ROUNDING = {"rel": 1e-3, "abs": 1e-4}
# Totals that don't depend on what was predicted.
COUNTS = ("predictions", "labels", "learned", "received_labels", "missing_values", "duplicate_labels", "expired_events")


@pytest.fixture(scope="module", params=range(1, current_version() + 1))
def version(request):
    return request.param


def assert_same(predictions, expected):
    for prediction, stored in zip(predictions, expected, strict=True):
        for key, value in stored.items():
            assert prediction[key] == (pytest.approx(value, **ROUNDING) if isinstance(value, float | dict) else value)


def assert_learned_on(predictions, expected, version, learner="auto"):
    """`auto` opens as it was stored, and then learns by today's rules. So only its steps are an earlier release's."""
    predictions = list(predictions)
    if learner == "auto" and version < current_version():
        assert all(np.isfinite(prediction["score"]) for prediction in predictions)
        expected = [{key: stored[key] for key in ("id", "offset", "step")} for stored in expected]
    assert_same(predictions, expected)


@pytest.mark.parametrize(("task", "learner"), TASKS_AND_LEARNERS)
def test_a_checkpoint_scores_and_goes_on_learning_as_it_did(version, task, learner, tmp_path):
    sample, path = read_samples(version, "checkpoints")[f"{task} {learner}"], tmp_path / "file.ckpt"
    path.write_bytes(sample["file"])
    values = Pipeline(read_checkpoint(path).shard).process(messages_of(sample["probe"])).values
    assert_same(map(msgspec.json.decode, values[:1]), sample["predictions"][:1])
    assert_learned_on(map(msgspec.json.decode, values), sample["predictions"], version, learner)
    (score,) = streamlearn.load(path).scores([sample["probe"][0]["features"]])
    assert score == pytest.approx(sample["predictions"][0]["score"], **ROUNDING)


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_snapshot_and_journal_go_on_as_the_shard_that_wrote_them_did(version, name, tmp_path):
    sample, assembler = read_samples(version, "journals")["partitions"][name], Assembler()
    snapshot, journal = filter(None, map(assembler.add, range(len(sample["records"])), sample["records"]))
    (tmp_path / "file.ckpt").write_bytes(snapshot.data)
    checkpoint, entry = read_checkpoint(tmp_path / "file.ckpt"), decode_journal(journal.data, 0)
    assert (checkpoint.header.name, checkpoint.header.inputs[0].offset, entry.offsets) == ("sample", 32, (64,))
    assert mark_of(Committed(64, sample["mark"])).sequence == entry.sequence

    for batch in entry.batches:
        replay(checkpoint.shard, batch)
    served = map(msgspec.json.decode, Pipeline(checkpoint.shard).process(messages_of(sample["probe"])).values)
    assert_learned_on(served, sample["predictions"], version, MODELS[name].learner)
    report = checkpoint.shard.report()
    # What earlier formats judged of untrained predictions stays in their scores.
    for key, total in (sample["report"]["totals"] | ({"untrained_labels": 0} if version < 3 else {})).items():
        if version == current_version() or MODELS[name].learner != "auto" or key in COUNTS:
            assert getattr(report.totals, key) == pytest.approx(total, **ROUNDING)
    assert (report.waiting_events, report.waiting_labels) == (17, 1)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("since_2", range(2, current_version() + 1))
def test_stored_tokens_and_history_go_on_as_they_did(since_2, task):
    sample = read_samples(since_2, "tokens")[task]
    shard = decode_checkpoint(sample["snapshot"]).shard
    for batch in decode_journal(sample["journal"], 0).batches:
        replay(shard, batch)
    served = map(msgspec.json.decode, Pipeline(shard).process(messages_of(sample["probe"])).values)
    assert_learned_on(served, sample["predictions"], since_2)


def test_a_stored_interval_keeps_its_totals_and_its_waiting_events_are_still_judged():
    sample = read_samples(2, "tokens")["regression"]
    shard = decode_checkpoint(sample["snapshot"]).shard
    stored = shard.report()
    for batch in decode_journal(sample["journal"], 0).batches:
        replay(shard, batch)
    totals = shard.report().totals
    assert totals.intervals - stored.totals.intervals == totals.labels - stored.totals.labels > stored.waiting_events
    assert 0.7 * stored.totals.intervals < stored.totals.interval_hits < totals.interval_hits <= totals.intervals


@pytest.mark.parametrize("task", TASKS)
def test_a_model_with_trees_tokens_and_history_scores_as_it_did_and_gains_todays_trees(task):
    sample = read_samples(2, "shops")[task]
    opened = decode_checkpoint(sample["file"]).shard
    pipeline = Pipeline(Shard.from_state(opened.to_state()))
    assert_same(map(msgspec.json.decode, pipeline.process(messages_of(sample["probe"])).values), sample["predictions"])
    weights = [{own.description: own.weight for own in pipeline.shard.model.describe().learners}]
    pipeline.process(messages_of(shop_events(task, 3000, 1, 1000)))
    weights.append({own.description: own.weight for own in pipeline.shard.model.describe().learners})
    assert weights[0]["boosted trees"] == 0 < weights[1]["boosted trees"]
    new = Pipeline(Shard(opened.settings))
    new.process(messages_of(shop_events(task, 3000, 1, 1000)))
    figure = "rmse" if task == "regression" else "log_loss"
    assert getattr(pipeline.shard.report().recent, figure) < 1.2 * getattr(new.shard.report().recent, figure)


@pytest.mark.parametrize("name", read_samples(2, "words"))
def test_classes_that_were_never_listed_are_kept_with_all_that_waits(name):
    sample = read_samples(2, "words")[name]
    shard = decode_checkpoint(sample["snapshot"]).shard
    for batch in decode_journal(sample["journal"], 0).batches:
        replay(shard, batch)
    assert (shard.report().positive_class, shard.report().totals.predictions) == (
        sample["stored"]["positive_class"],
        sample["stored"]["totals"]["predictions"],
    )
    processed = Pipeline(shard).process(messages_of(sample["probe"]))
    report, expected = shard.report(), sample["report"]
    assert (processed.dead_letters, report.totals.expired_events) == ([], expected["totals"]["expired_events"])
    # Windows now wait for the labels too, so an event may be learned a little later than it was.
    assert report.totals.learned + report.waiting_events == expected["totals"]["learned"] + expected["waiting_events"]
    assert report.waiting_events <= expected["waiting_events"] + 5
    served = list(map(msgspec.json.decode, processed.values))
    if not shard.settings.late_labels.window_s:
        assert_learned_on(served, sample["predictions"], 2, shard.settings.model.learner)
    assert all(0 <= old["step"] - own["step"] < 10 for own, old in zip(served, sample["predictions"], strict=True))
    assert report.classes.keys() == expected["classes"].keys()
    for name, old in expected["classes"].items():
        assert 0 <= old["labels"] - report.classes[name].labels <= 5


def test_a_regression_model_keeps_its_calibration():
    sample = read_samples(2, "calibrated")
    values = Pipeline(decode_checkpoint(sample["file"]).shard).process(messages_of(sample["probe"][:1])).values
    assert_same(map(msgspec.json.decode, values), sample["predictions"][:1])


def test_a_model_of_format_1_goes_on_to_learn_any_number_of_ids():
    pipeline = Pipeline(decode_checkpoint(read_samples(1, "checkpoints")["binary auto"]["file"]).shard)
    shops = np.random.default_rng(0).integers(1000, size=12_000).tolist()
    events = [{"features": {"shop": f"s{shop}"}, "label": ("no", "yes")[shop % 2]} for shop in shops]
    pipeline.process(messages_of(events))
    assert pipeline.shard.report().recent.mistake_rate < 0.02


@pytest.mark.parametrize(
    ("file", "name", "kind"),
    [("journals", "library", "DualSGD"), ("estimators", "DualSGD", "DualSGD"), ("estimators", "FOGD", "FOGD")],
)
def test_a_saved_library_model_scores_as_it_did(version, file, name, kind, tmp_path):
    sample = read_samples(version, file)[name]
    (tmp_path / "model").write_bytes(sample["file"])
    scores = getattr(streamlearn, kind).load(tmp_path / "model").predict(ROWS)
    assert scores.tolist() == pytest.approx(sample["scores"], **ROUNDING)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ["sklearn classifier", "sklearn regressor", "river classifier", "river regressor"])
def test_a_pickled_estimator_goes_on_learning_as_it_did(version, name):
    sample = read_samples(version, "estimators")[name]
    answers = go_on(pickle.loads(sample["pickle"]), sample["labels"])
    is_exact = version == current_version() or name in ("sklearn regressor", "river classifier")
    assert answers == [pytest.approx(answer, **ROUNDING if is_exact else {"rel": 0.3}) for answer in sample["answers"]]


def test_a_worker_goes_on_from_the_topics_of_one_that_was_killed(version, deploy):
    sample = read_samples(version, "topics")
    deployment = deploy(**sample["sections"])
    with worker_thread(deployment.config, load_topics(deployment, sample)) as wait_for:
        predictions = go_on_from(deployment, wait_for)
    assert_learned_on(predictions, sample["predictions"], version)
