"""Real records, decoded as the worker would: what it would make of them, and the features in them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from streamlearn.codecs.decoder import Decoded
from streamlearn.codecs.messages import Messages
from streamlearn.commands.check.features import report_features
from streamlearn.commands.check.pairing import Places, check_pairing
from streamlearn.commands.check.report import CheckReport
from streamlearn.commands.output.plain_text import counted, name_of
from streamlearn.config.settings import Config, FeaturesConfig
from streamlearn.datafiles.labels import binary_classes, classes_advice
from streamlearn.errors import quoted
from streamlearn.kafka.cluster import Cluster, Topic
from streamlearn.kafka.record_formats import RecordFormats
from streamlearn.kafka.sampling import sample
from streamlearn.model.model import Model
from streamlearn.quality.monitor import read_incumbent
from streamlearn.records import EVENTS, LABELS, LEARN, Batch, Reason, Rejection
from streamlearn.shard.class_warnings import one_class_warning, threshold_warning
from streamlearn.values.labels import canonical, voids_among

_REGISTRY_PATIENCE_S = 6.0
_MAX_CLASSES_SHOWN = 10
_LEAST_ALIKE = 5
_UNEXPECTED = "it has a label and no features, and late_labels is off"


@dataclass(slots=True)
class _Sample:
    count: int
    # Its dead letters include what a shard would refuse.
    decoded: Decoded
    batches: list[Batch]
    places: Places


def check_samples(cluster: Cluster, readable: dict[str, Topic], stored: Model | None, report: CheckReport) -> None:
    """`stored` is the model that the worker would go on with, which has its classes."""
    config = cluster.config
    model = stored or Model(config.shard_settings)
    # With every feature, so that the report can say what `include` and `exclude` match.
    formats = RecordFormats(replace(config, features=FeaturesConfig()))

    def read(source: int, *, newest: bool) -> _Sample:
        name = config.topics.inputs[source]
        fetched = sample(cluster, name, readable[name].partitions, newest=newest)
        return _decoded(config, model, formats, fetched)

    samples = {
        source: read(source, newest=True) for source, name in enumerate(config.topics.inputs) if name in readable
    }
    for source, found in samples.items():
        _report_records(config, source, found, report)
        if source == EVENTS and any((batch.kinds != LEARN).any() for batch in found.batches):
            labelled = [batch for at, other in samples.items() if at != EVENTS for batch in other.batches]
            report_features(config.shard_settings, found.batches, labelled, report)
            _report_stakes(config, found.batches, report)
        elif source == EVENTS and found.batches and config.late_labels.enabled:
            # On a topic that is meant to hold both, labels may just have come in a burst.
            (report.fail if config.topics.labels else report.warn)(
                "features", f"none at {quoted(config.records.events.features)}, so every record reads as a label"
            )
    _report_classes(config, model, samples.values(), report)
    if path := config.records.events.compare or config.records.labels.compare:
        _report_incumbent(path, [batch for found in samples.values() for batch in found.batches], model, report)
    for source, name in enumerate(config.topics.labels, LABELS):
        if config.late_labels.window_s and not (source in samples and samples[source].count):
            report.warn(
                "windows", f"none closes, and so nothing is learned, until the labels topic {name} has had a record"
            )
    if len(samples) < 2 or EVENTS not in samples:
        return
    if config.model.shards == 1:
        report.ok("pairing", "one model reads every partition, so labels may have any keys")
    elif readable[config.topics.events].partitions > 1:
        # Labels lag their events, so the oldest records may share ids where the newest don't.
        events, *labels = (read(source, newest=False).places | found.places for source, found in samples.items())
        for source, places in zip(list(samples)[1:], labels, strict=True):
            check_pairing(config, readable, config.topics.inputs[source], events, places, report)


def _decoded(config: Config, model: Model, formats: RecordFormats, messages: Messages) -> _Sample:
    decoded = formats.decoder.decode_each(formats.parse_all(messages, _REGISTRY_PATIENCE_S))
    places: Places = {}
    for part, batch in decoded.parts:
        decoded.dead_letters += [part.dead_letter(*rejection) for rejection in _rejections(config, model, batch)]
        rows = zip(batch.ids, part.partitions.tolist(), part.keys, strict=True)
        places |= {str(id_): (number, key) for id_, number, key in rows if id_ is not None}
    return _Sample(len(messages), decoded, [batch for _, batch in decoded.parts], places)


def _rejections(config: Config, model: Model, batch: Batch) -> list[Rejection]:
    """What a shard would refuse. Applying the batch would compile the learner, which takes too long here."""
    rejections = {found.row: found for found in model.read_labels(batch.labels)[1]}
    for row in np.flatnonzero(batch.kinds == LEARN).tolist():
        if not config.late_labels.enabled:
            rejections[row] = Rejection(row, Reason.UNEXPECTED_LABEL, _UNEXPECTED)
        elif batch.ids[row] is None:
            rejections[row] = Rejection(row, Reason.MISSING_ID, "a label has no id and no key")
    return list(rejections.values())


def _report_records(config: Config, source: int, found: _Sample, report: CheckReport) -> None:
    topic = config.topics.inputs[source]
    if not found.count:
        report.ok("sample", f"{topic} has no records to look at")
        return
    letters, tombstones, time_faults = found.decoded.dead_letters, found.decoded.tombstones, found.decoded.time_faults
    usable = found.count - tombstones - len(letters)
    skipped = f", and {tombstones:,} are tombstones or hold no row" if tombstones else ""
    lines = [f"{usable:,} of the newest {counted(found.count, 'record')} of {topic} can be used{skipped}"]
    for reason, count in Counter(letter.reason for letter in letters).most_common():
        letter = next(letter for letter in letters if letter.reason == reason)
        place = f"partition {letter.partition}, offset {letter.offset}"
        lines.append(
            f"{count:,} would be dead-lettered as {reason}, such as {place}: {letter.detail}".replace("\n", " ")
        )
    is_mostly_bad = len(letters) > usable
    if is_mostly_bad and {letter.reason for letter in letters} & {Reason.INVALID_RECORD, Reason.UNEXPECTED_LABEL}:
        lines.append("If the records have a layout of their own, say where their parts are under `records`.")
    (report.fail if is_mostly_bad else report.warn if letters else report.ok)("sample", "\n".join(lines))
    if time_faults:
        lacking = f"{counted(len(time_faults), 'record')} would get the Kafka timestamp in place of a time"
        report.warn("times", f"{lacking}: {time_faults[0]}")
    if usable:
        _report_labels(config, source, found, report)


def _report_stakes(config: Config, batches: list[Batch], report: CheckReport) -> None:
    """A path that leads nowhere would leave every event with the weight 1, or without a value."""
    is_event, layout = np.concatenate([batch.kinds != LEARN for batch in batches]), config.records.events
    if layout.weight:
        weights = np.concatenate([batch.weights for batch in batches if batch.weights is not None])[is_event]
        if (weights == 1).all():
            report.warn("weights", f"all are 1, or there are none at {quoted(layout.weight)}")
        else:
            report.ok("weights", f"from {weights.min():g} to {weights.max():g}, and {weights.mean():.4g} on average")
    if layout.value:
        values = np.concatenate([batch.values for batch in batches if batch.values is not None])[is_event]
        lacking = int(np.isnan(values).sum())
        say = report.fail if lacking == len(values) else report.warn if lacking else report.ok
        say(
            "values",
            f"{len(values) - lacking:,} of {counted(len(values), 'event')} have a number at {quoted(layout.value)}",
        )


def _report_incumbent(path: str, batches: list[Batch], model: Model, report: CheckReport) -> None:
    numbers = read_incumbent([answer for batch in batches for answer in batch.compared or ()], model)
    if usable := np.count_nonzero(~np.isnan(numbers)):
        only_ranks = model.settings.model.task == "binary" and not 0 <= np.nanmin(numbers) <= np.nanmax(numbers) <= 1
        ranks = ". It is no probability, so only the ranking is compared" * only_ranks
        report.ok(
            "incumbent", f"{usable:,} of {counted(len(numbers), 'record')} have its answer at {quoted(path)}{ranks}"
        )
    elif batches:
        report.warn("incumbent", f"no sampled record has a usable answer at {quoted(path)}, so nothing is compared")


def _report_classes(config: Config, model: Model, samples: Iterable[_Sample], report: CheckReport) -> None:
    labels = [label for found in samples for batch in found.batches for label in batch.labels if label is not None]
    voids = voids_among(labels, config.late_labels.void)
    labels = [label for label in labels if label not in voids]
    names = {canonical(label): name_of(label) for label in labels}
    counts = Counter(names[canonical(label)] for label in labels)
    if not config.model.frozen and (lone := one_class_warning(config.shard_settings, counts, _LEAST_ALIKE)):
        report.warn("labels", lone)
    lacks_classes = config.model.task == "binary" and model.classes.pair == (None, None) and not model.learned
    if lacks_classes and (needed := binary_classes(Counter(labels), config.late_labels.default)):
        report.fail("classes", f"the labels don't say which of them is positive. {classes_advice(needed)}")
    positive = None if model.positive is None else name_of(model.classes.labels[model.positive])
    # With a default, the labels that come say nothing of which class is the usual one.
    if warning := threshold_warning(
        config.shard_settings, positive, counts if config.late_labels.default is None else {}
    ):
        report.warn("threshold", warning)


def _report_labels(config: Config, source: int, found: _Sample, report: CheckReport) -> None:
    labels = Counter(name_of(label) for batch in found.batches for label in batch.labels if label is not None)
    if labels:
        classes = ", ".join(f"{name} ({count:,})" for name, count in labels.most_common(_MAX_CLASSES_SHOWN))
        more = ", ..." if len(labels) > _MAX_CLASSES_SHOWN else ""
        listed = "" if config.model.task == "regression" else f": {classes}{more}"
        report.ok("labels", f"{labels.total():,} in {config.topics.inputs[source]}{listed}")
    elif not (config.topics.labels or config.model.frozen):
        path = quoted(config.records.events.label)
        report.warn("labels", f"none at {path}, so nothing would be learned: set records.events.label or topics.labels")
    if source == EVENTS and config.late_labels.enabled and any(None in batch.ids for batch in found.batches):
        report.warn("sample", "some events have no id and no key, so no label can find them: set records.events.id")
