"""One run of `evaluate`: settle the settings, replay the file, write the outputs."""

import dataclasses
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

from msgspec.structs import replace

from streamlearn.commands.evaluate.fields import field_notes, field_warnings, likely_cause
from streamlearn.commands.evaluate.label_findings import label_notes, label_warnings
from streamlearn.commands.evaluate.outputs import Outputs, writing
from streamlearn.commands.output.progress import FileProgress, counted
from streamlearn.commands.output.scores import Scores, scores_of
from streamlearn.config.document import Document, read_document
from streamlearn.config.load import configured_task, load_shard_settings
from streamlearn.config.sections import read_section
from streamlearn.config.settings import Config, PredictionLayout, RecordsConfig, ShardSettings, TaskName, TopicsConfig
from streamlearn.datafiles import EventFile, FileOptions, open_events
from streamlearn.errors import InputError
from streamlearn.records import Reason
from streamlearn.shard.report import Report

if TYPE_CHECKING:
    from streamlearn.commands.evaluate.feed import Feed


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evaluation:
    file: EventFile
    settings: ShardSettings
    task_inferred: bool
    report: Report
    scores: Scores
    # From opening the file to its last prediction, without loading and compiling the model's code.
    total_s: float
    model_s: float


def run_evaluation(
    path: str, options: FileOptions, config: Path | None, task: TaskName | None, outputs: Outputs
) -> Evaluation:
    inferred = task is None and configured_task(config) is None
    # A fault in the configuration shows before a long look at the labels.
    configured = load_shard_settings(config, "multiclass" if inferred else task)
    document = read_section(read_document(config) if config else {})
    copied = tuple(document.get("records", {}).get("predictions", {}).get("copy_fields", ()))
    options = options.under(configured, None if inferred else configured.model.task, copied)
    started = perf_counter()
    with FileProgress("Reading the labels") as progress, open_events(path, options) as file, ExitStack() as stack:
        settings = load_shard_settings(config, file.infer_task() if inferred else task, file.categorical)
        settings = file.with_classes(settings)
        opening_s = perf_counter() - started
        progress.show("Loading the model")
        # Numba loads only now, so that a file that can't be read is refused at once.
        from streamlearn.commands.evaluate.compile_watch import watching
        from streamlearn.commands.evaluate.feed import Feed

        watch = stack.enter_context(watching(settings, progress))
        deployment = _deployment(settings, document, copied, file)
        feed = Feed(deployment, file.findings, watch, keeps_curve=outputs.plot is not None)
        predictions = stack.enter_context(writing(outputs.predictions)) if outputs.predictions else None
        for chunk in file:
            values = feed.process(chunk)
            if predictions and values:
                predictions.write(b"\n".join(values) + b"\n")
            progress.show("Evaluating", chunk.progress, feed.status())
        total_s = opening_s + feed.running_s()
        _check_fit(feed, file)
        scores = _finish(feed, file, outputs.save)
    settings, report = feed.shard.settings, feed.shard.report()
    file.findings.warnings += label_warnings(settings, report, file)
    file.findings.warnings += [*_warnings(report, feed), *field_warnings(feed.sample, feed.shard.model)]
    file.findings.notes += [*label_notes(settings, report), *field_notes(feed.shard.model), *feed.packed_fields]
    if outputs.plot:
        _draw(feed, file, scores, outputs.plot)
    return Evaluation(
        file=file,
        settings=settings,
        task_inferred=inferred,
        report=report,
        scores=scores,
        total_s=total_s,
        model_s=feed.model_s,
    )


def _deployment(settings: ShardSettings, document: Document, copied: tuple[str, ...], file: EventFile) -> Config:
    """The worker that `produce` would feed, with late labels and a topic for them if the file needs that."""
    late, labels_topic = settings.late_labels, document.get("topics", {}).get("labels")
    if file.late_labels and not late.enabled:
        late, labels_topic = replace(late, enabled=True), "labels"
    extras = settings.predictions
    predictions = PredictionLayout(interval=extras.interval, reasons=extras.reasons, copy_fields=copied)
    return Config(
        name="evaluate",
        kafka={},
        model=settings.model,
        features=settings.features,
        late_labels=late,
        topics=TopicsConfig(labels=labels_topic),
        records=RecordsConfig(predictions=predictions),
    )


def _check_fit(feed: "Feed", file: EventFile) -> None:
    totals = feed.shard.report().totals
    refused = feed.rejected[Reason.INVALID_LABEL] + feed.rejected[Reason.UNKNOWN_CLASS]
    if not totals.predictions or (refused and not totals.received_labels):
        reasons = [f": line {line:,}: {why}" for line, why in file.findings.first_bad_rows[:1]]
        raise InputError(f"{file.name}: no row fits a {feed.shard.settings.model.task} task" + "".join(reasons))


def _finish(feed: "Feed", file: EventFile, save: Path | None) -> Scores:
    """Save the model, and only then judge the labels that came after the last event."""
    if save:
        from streamlearn.state.checkpoint import Checkpoint, Header, encode_checkpoint

        with writing(save) as out:
            out.writelines(encode_checkpoint(Checkpoint(Header(), feed.shard)))
        if file.outstanding_labels:
            outstanding = counted(file.outstanding_labels, "label")
            file.findings.note(f"The saved model is as of the last event, and still waits for {outstanding}.")
    # Those are the slowest labels, so they belong in the totals, and are no fair sample of the latest.
    recent = scores_of(feed.shard)["recent"]
    for chunk in file.last_labels():
        feed.process(chunk)
    return scores_of(feed.shard) | {"recent": recent}


def _draw(feed: "Feed", file: EventFile, scores: Scores, path: Path) -> None:
    from streamlearn.commands.evaluate.plot import draw_curves

    with writing(path) as out:
        cuts = None if scores.get("roc_auc") is None else feed.shard.scores.curve(feed.shard.model.positive)
        draw_curves(feed.curve(), scores, cuts, Path(file.name).name, out, path.suffix[1:].lower())


def _warnings(report: Report, feed: "Feed") -> Iterator[str]:
    from streamlearn.commands.evaluate.class_findings import class_warnings
    from streamlearn.shard.no_skill import no_skill_warning

    totals = report.totals
    yield from class_warnings(feed.shard.settings.model, report, feed.rejected[Reason.UNKNOWN_CLASS])
    if warning := no_skill_warning(feed.shard, report):
        yield f"{warning} {likely_cause(feed.sample, feed.shard.model, feed.packed_fields)}"
    if totals.type_changes:
        yield (
            f"{counted(totals.type_changes, 'value')} didn't have the type of their column, such as a word "
            "among numbers."
        )
    # Early on, any new category is ignored once or twice. A column of ids is ignored on every row.
    if feed.shard.settings.model.learner != "auto" and totals.ignored_values > max(totals.predictions / 2, 1000):
        yield (
            f"{totals.ignored_values:,} values were of categories too rare for this learner, as ids, dates and "
            "free text are. The learner auto takes them, and --ignore leaves such columns out."
        )
