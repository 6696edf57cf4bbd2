"""One run of `evaluate`: settle the settings, replay the file, write the outputs."""

import dataclasses
from collections.abc import Collection, Iterator
from contextlib import ExitStack, nullcontext
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

from msgspec.structs import replace

from streamlearn.commands.evaluate.fields import field_notes, field_warnings, likely_cause
from streamlearn.commands.evaluate.label_findings import label_notes, label_warnings
from streamlearn.commands.evaluate.outputs import Outputs, writing
from streamlearn.commands.output.progress import FileProgress, counted
from streamlearn.commands.output.scores import Scores, scores_of
from streamlearn.config.document import read_document
from streamlearn.config.load import configured_task, load_shard_settings
from streamlearn.config.settings import MAX_DURATION_S, LateLabelsConfig, ShardSettings, TaskName
from streamlearn.datafiles import EventFile, FileOptions, open_events
from streamlearn.datafiles.replay import MAX_PENDING_LABELS
from streamlearn.errors import InputError
from streamlearn.shard.report import Report

if TYPE_CHECKING:
    from streamlearn.commands.evaluate.compile_watch import CompileWatch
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
    options = options.under(configured, None if inferred else configured.model.task)
    started = perf_counter()
    with FileProgress("Reading the labels") as progress, open_events(path, options) as file, ExitStack() as stack:
        settings = load_shard_settings(config, file.infer_task() if inferred else task, file.categorical)
        opening_s = perf_counter() - started
        progress.show("Loading the model")
        # Numba loads only now, so that a file that can't be read is refused at once.
        from streamlearn.commands.evaluate.compile_watch import watching

        feed = _feed_for(file, options, settings, config, outputs, stack.enter_context(watching(settings, progress)))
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
    settings, scores = feed.shard.settings, scores_of(feed.shard)
    file.findings.warnings += label_warnings(settings, report, file)
    file.findings.warnings += [*_warnings(report, feed), *field_warnings(feed.sample, feed.shard.model)]
    file.findings.notes += [*label_notes(settings, report), *field_notes(feed.shard.model), *feed.packed_fields]
    _write_model_and_plot(feed, file, scores, outputs)
    return Evaluation(
        file=file,
        settings=settings,
        task_inferred=inferred,
        report=report,
        scores=scores,
        total_s=total_s,
        model_s=feed.model_s,
    )


def _feed_for(
    file: EventFile,
    options: FileOptions,
    settings: ShardSettings,
    config: Path | None,
    outputs: Outputs,
    watch: "CompileWatch",
) -> "Feed":
    from streamlearn.commands.evaluate.feed import Feed

    # Offsets are those that `produce` would give under this configuration, or else with a labels topic.
    one_topic = bool(config and settings.late_labels.enabled and not _names_labels_topic(config))
    if file.late_labels and not settings.late_labels.enabled:
        given = (read_document(config).get("late_labels") or {}) if config else {}
        settings = replace(settings, late_labels=_with_room_for(options, settings.late_labels, given))
    return Feed(settings, file.findings, watch, one_topic=one_topic, keeps_curve=outputs.plot is not None)


def _with_room_for(options: FileOptions, late: LateLabelsConfig, given: Collection[str]) -> LateLabelsConfig:
    """Late labels for a file that needs them, with the limits that aren't `given` raised to fit its replay."""
    delay_s = MAX_DURATION_S if options.label_time else options.label_delay_s or 0
    return replace(
        late,
        enabled=True,
        ttl_s=late.ttl_s if "ttl" in given else min(max(late.ttl_s, 2 * delay_s), MAX_DURATION_S),
        max_waiting=MAX_PENDING_LABELS if options.label_delay_s and "max_waiting" not in given else late.max_waiting,
    )


def _names_labels_topic(config: Path) -> bool:
    return bool((read_document(config).get("topics") or {}).get("labels"))


def _write_model_and_plot(feed: "Feed", file: EventFile, scores: Scores, outputs: Outputs) -> None:
    if outputs.save:
        from streamlearn.state.checkpoint import Checkpoint, Header, encode_checkpoint

        with writing(outputs.save) as out:
            out.writelines(encode_checkpoint(Checkpoint(Header(), feed.shard)))
    if outputs.plot:
        from streamlearn.commands.evaluate.plot import draw_curves

        with writing(outputs.plot) as out:
            cuts = None if scores.get("roc_auc") is None else feed.shard.scores.curve(feed.shard.model.positive)
            draw_curves(feed.curve(), scores, cuts, Path(file.name).name, out, outputs.plot.suffix[1:].lower())


def _warnings(report: Report, feed: "Feed") -> Iterator[str]:
    from streamlearn.commands.evaluate.class_findings import class_warnings
    from streamlearn.shard.no_skill import no_skill_warning

    totals = report.totals
    yield from class_warnings(feed.shard.model, report, feed.unknown_labels)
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
