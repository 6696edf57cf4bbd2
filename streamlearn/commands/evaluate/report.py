"""What `evaluate` prints."""

import json

from streamlearn.commands.evaluate.run import Evaluation
from streamlearn.commands.output.plain_text import facts, name_of, percent
from streamlearn.commands.output.progress import counted
from streamlearn.commands.output.scores import score_tables


def report_json(evaluation: Evaluation) -> str:
    file, totals = evaluation.file, evaluation.report.totals
    report = {
        "file": file.name,
        "format": file.format,
        "label_column": file.label_column,
        "task": evaluation.settings.model.task,
        "task_inferred": evaluation.task_inferred,
        "learner": evaluation.settings.model.learner,
        "late_labels": evaluation.settings.late_labels.enabled,
        "records": totals.predictions,
        "rejected": file.findings.bad_rows,
        "labels": totals.labels,
        "learned": totals.learned,
        "default_labels": totals.default_labels,
        "too_late_labels": totals.too_late_labels,
        "waiting_events": evaluation.report.waiting_events,
        **evaluation.scores,
        "seconds": evaluation.total_s,
        "model_seconds": evaluation.model_s,
        "records_per_second": totals.predictions / evaluation.total_s,
        "bad_rows": [row._asdict() for row in file.findings.first_bad_rows],
        "notes": file.findings.notes,
        "warnings": file.findings.warnings,
    }
    return json.dumps(report)


def report_text(evaluation: Evaluation) -> str:
    file, model = evaluation.file, evaluation.settings.model
    late = ", arriving late" if evaluation.settings.late_labels.enabled else ""
    inferred = " (inferred from the labels; --task overrides)" if evaluation.task_inferred else ""
    head = [
        ("File", f"{file.name} ({file.format})"),
        ("Label", f"column '{name_of(file.label_column)}'{late}"),
        ("Task", f"{model.task}{inferred}"),
        ("Learner", model.learner),
        ("Rows", _rows(evaluation)),
        ("Speed", _speed(evaluation)),
    ]
    if positive := evaluation.report.positive_class:
        head.insert(
            3, ("Positive", f"{name_of(positive)}, {percent(evaluation.scores['positive_rate'])} of the labels")
        )
    tables = score_tables(evaluation.scores) if evaluation.report.totals.labels else []
    return "\n\n".join([facts(head), *tables])


def _rows(evaluation: Evaluation) -> str:
    totals = evaluation.report.totals
    unlabelled = totals.predictions - totals.labels
    why = "not learned" if evaluation.settings.late_labels.window_s else "without a label"
    only_scored = f" ({unlabelled:,} {why}, only scored)" if unlabelled > 0 else ""
    return f"{totals.predictions:,} used{only_scored}, {evaluation.file.findings.bad_rows:,} rejected"


def _speed(evaluation: Evaluation) -> str:
    rows = evaluation.report.totals.predictions
    return (
        f"{counted(round(rows / evaluation.total_s), 'row')} a second with reading "
        f"({evaluation.total_s:.2f} s), {rows / evaluation.model_s:,.0f} in the model alone"
    )
