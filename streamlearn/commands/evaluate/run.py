"""One run of `evaluate`: settle the settings, replay the file, write the outputs."""

import dataclasses
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

from msgspec.structs import replace

from streamlearn.commands.evaluate.fields import field_notes, field_warnings
from streamlearn.commands.evaluate.outputs import Outputs, writing
from streamlearn.commands.output.progress import FileProgress, counted
from streamlearn.config.document import read_document
from streamlearn.config.load import configured_task, load_shard_settings
from streamlearn.config.settings import ShardSettings, TaskName
from streamlearn.datafiles import EventFile, FileOptions, open_events
from streamlearn.errors import InputError
from streamlearn.shard.report import Report

if TYPE_CHECKING:
    from streamlearn.commands.evaluate.feed import Feed


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evaluation:
    file: EventFile
    settings: ShardSettings
    task_inferred: bool
    report: Report
    probabilities: bool
    # From opening the file to its last prediction, without loading and compiling the model's code.
    total_s: float
    model_s: float


def run_evaluation(
    path: str, options: FileOptions, config: Path | None, task: TaskName | None, outputs: Outputs
) -> Evaluation:
    inferred = task is None and configured_task(config) is None
    # A fault in the configuration shows before a long look at the labels.
    configured = load_shard_settings(config, "multiclass" if inferred else task)
    options = dataclasses.replace(options, declared=configured.features.categories)
    started = perf_counter()
    with FileProgress("Reading the labels") as progress, open_events(path, options) as file:
        settings = load_shard_settings(config, file.infer_task() if inferred else task, file.categorical)
        opening_s = perf_counter() - started
        progress.show("Loading the model", detail="(the first run compiles it)")
        feed = _feed_for(file, settings, config, outputs)
        with writing(outputs.predictions) if outputs.predictions else nullcontext() as predictions:
            for chunk in file:
                values = feed.process(chunk)
                if predictions and values:
                    predictions.write(b"\n".join(values) + b"\n")
                progress.show("Evaluating", chunk.progress, feed.status())
            total_s = opening_s + feed.running_s()
            report = feed.shard.report()
            if not report.totals.predictions:
                reasons = [f": line {line:,}: {why}" for line, why in file.findings.first_bad_rows[:1]]
                raise InputError(f"{file.name}: no row fits a {settings.model.task} task" + "".join(reasons))
    file.findings.warnings += [*_warnings(report, feed), *field_warnings(feed.sample, feed.shard.model)]
    file.findings.notes += field_notes(feed.shard.model)
    _write_model_and_plot(feed, file, outputs)
    return Evaluation(
        file=file,
        settings=feed.shard.settings,
        task_inferred=inferred,
        report=report,
        probabilities=feed.shard.model.learner.gives_probabilities,
        total_s=total_s,
        model_s=feed.model_s,
    )


def _feed_for(file: EventFile, settings: ShardSettings, config: Path | None, outputs: Outputs) -> "Feed":
    # Numba loads only now, so that a file that can't be read is refused at once.
    from streamlearn.commands.evaluate.feed import Feed

    # Offsets are those that `produce` would give under this configuration, or else with a labels topic.
    one_topic = bool(config and settings.late_labels.enabled and not _names_labels_topic(config))
    if file.late_labels:
        settings = replace(settings, late_labels=replace(settings.late_labels, enabled=True))
    return Feed(settings, file.findings, one_topic=one_topic, keeps_curve=outputs.plot is not None)


def _names_labels_topic(config: Path) -> bool:
    return bool((read_document(config).get("topics") or {}).get("labels"))


def _write_model_and_plot(feed: "Feed", file: EventFile, outputs: Outputs) -> None:
    if outputs.save:
        from streamlearn.state.checkpoint import Checkpoint, Header, encode_checkpoint

        with writing(outputs.save) as out:
            out.writelines(encode_checkpoint(Checkpoint(Header(), feed.shard)))
    if outputs.plot:
        from streamlearn.commands.evaluate.plot import draw_curve

        with writing(outputs.plot) as out:
            regression = feed.shard.settings.model.task == "regression"
            draw_curve(feed.curve(), regression, Path(file.name).name, out, outputs.plot.suffix[1:].lower())


def _warnings(report: Report, feed: "Feed") -> Iterator[str]:
    totals = report.totals
    if not totals.labels:
        yield "No label was found, so the rows were only scored. Name the label column with --label."
    if feed.met_unknown_class and feed.shard.settings.model.task == "binary":
        yield "There are more than two labels. Pass --task multiclass or --task regression."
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
    if totals.expired_events or totals.overflowed_events:
        yield (
            f"{counted(totals.expired_events + totals.overflowed_events, 'event')} stopped waiting before a "
            "label came. Raise late_labels.ttl or late_labels.max_waiting in a --config file."
        )
    if totals.repeated_events:
        yield f"{counted(totals.repeated_events, 'event')} repeated an id, and labels are matched by id."
